"""The mesh, and the one table that maps the layers' logical axes onto it."""

import contextlib
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import joblib
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tlx.core.errors import UserError, suggest
from tlx.core.types import Batch

MESH_AXES = ("data", "fsdp", "model")
BATCH_AXES = ("data", "fsdp")
RULES = {"embed": "fsdp", "vocab": "model", "heads": "model", "mlp": "model"}
"""Logical axis to mesh axis. An axis that is not here, or does not divide, is replicated."""

_MOST_CORES = 32
_cores_are_devices = False


def make_mesh(sizes: Mapping[str, int] | None = None) -> Mesh:
  """A mesh over all devices. Those that `sizes` leaves over go to the data axis."""
  is_one_cpu = _cores_are_devices and jax.default_backend() == "cpu"
  return _mesh_over(1 if is_one_cpu else jax.device_count(), dict(sizes or {}))


def mesh_of_cores(rows: int) -> Mesh:
  """For small products, which XLA cannot share among a CPU's cores: each core becomes a device.

  That is possible only before JAX has started, and `make_mesh` still sees one CPU.
  """
  global _cores_are_devices
  is_chosen = (
    "device_count" in os.environ.get("XLA_FLAGS", "") or jax.config.jax_num_cpu_devices > 0
  )  # type: ignore[attr-defined]
  if not is_chosen:
    with contextlib.suppress(RuntimeError):
      jax.config.update("jax_num_cpu_devices", min(joblib.cpu_count(), _MOST_CORES))
      _cores_are_devices = True
  if not (_cores_are_devices and jax.default_backend() == "cpu"):
    return make_mesh()
  return _mesh_over(max(n for n in range(1, jax.device_count() + 1) if rows % n == 0), {})


def _mesh_over(devices: int, sizes: dict[str, int]) -> Mesh:
  for axis, size in sizes.items():
    if axis not in MESH_AXES or size < 1:
      raise UserError(f"The mesh cannot have {axis}={size}. {suggest('', MESH_AXES)}")
  sizes.setdefault("data", max(devices // math.prod(sizes.values()), 1))
  shape = tuple(sizes.get(axis, 1) for axis in MESH_AXES)
  if math.prod(shape) != devices:
    raise UserError(
      f"The mesh {sizes} covers {math.prod(shape)} devices and there are {devices}. "
      f"Give sizes whose product is {devices}."
    )
  # Auto axes, so that models and users' losses need no sharding annotations.
  axis_types = (AxisType.Auto,) * len(MESH_AXES)
  return jax.make_mesh(shape, MESH_AXES, axis_types=axis_types, devices=jax.devices()[:devices])


def replicated(mesh: Mesh) -> NamedSharding:
  return NamedSharding(mesh, PartitionSpec())


def by_logical_axes(mesh: Mesh, shape: Sequence[int], axes: Sequence[str]) -> NamedSharding:
  def place(size: int, logical: str) -> str | None:
    axis = RULES.get(logical)
    return axis if axis and mesh.shape[axis] > 1 and size % mesh.shape[axis] == 0 else None

  return NamedSharding(mesh, PartitionSpec(*map(place, shape, axes)))


def of(tree: Any) -> Any:
  return jax.tree.map(lambda leaf: leaf.sharding, tree)


def placed_like(mesh: Mesh, tree: Any, params: Any) -> Any:
  """`tree`'s shapes with shardings: a leaf with a parameter's path and shape lies as that does."""
  by_path = dict(jax.tree.leaves_with_path(params))

  def sharding(path: tuple[Any, ...], leaf: Any) -> NamedSharding:
    for start in range(len(path)):
      param = by_path.get(path[start:])
      if param is not None and param.shape == leaf.shape:
        return param.sharding
    return replicated(mesh)

  return jax.tree.map_with_path(
    lambda path, leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding(path, leaf)),
    tree,
  )


def row_shards(mesh: Mesh) -> int:
  return math.prod(mesh.shape[axis] for axis in BATCH_AXES)


def shard_rows(mesh: Mesh, batch: Batch, multiple: int = 1, axis: int = 0) -> Batch:
  """Places a batch, adding rows of padding until each shard has a `multiple` of rows."""
  by_rows = NamedSharding(mesh, PartitionSpec(*[None] * axis, BATCH_AXES))

  def place(array: np.ndarray) -> jax.Array:
    padding = [(0, 0)] * array.ndim
    padding[axis] = (0, -array.shape[axis] % (row_shards(mesh) * multiple))
    return jax.device_put(np.pad(array, padding), by_rows)

  return jax.tree.map(place, batch)
