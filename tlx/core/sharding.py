"""The mesh, and the one table that maps the layers' logical axes onto it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tlx.core.errors import UserError, suggest
from tlx.core.types import Batch

MESH_AXES = ("data", "fsdp", "model")
BATCH_AXES = ("data", "fsdp")
RULES = {"embed": "fsdp", "vocab": "model", "heads": "model", "mlp": "model"}
"""Logical axis to mesh axis. An axis that is not here, or does not divide, is replicated."""


def make_mesh(sizes: Mapping[str, int] | None = None) -> Mesh:
  """A mesh over all devices. Those that `sizes` leaves over go to the data axis."""
  sizes, devices = dict(sizes or {}), jax.device_count()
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
  return jax.make_mesh(shape, MESH_AXES, axis_types=(AxisType.Auto,) * len(MESH_AXES))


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
