"""The mesh: real devices on one slice or several, or imagined ones to plan for."""

import contextlib
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

import jax
import joblib
from jax.experimental import mesh_utils
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, Mesh

from tlx.core import hosts
from tlx.core.errors import UserError, suggest

AXES = ("data", "fsdp", "model")
"""From the axis with the least traffic to the one with the most."""

_AUTO = (AxisType.Auto,) * len(AXES)  # so that users' models and losses need no annotations
_MOST_CORES = 32
_cores_are_devices = False


def make_mesh(sizes: Mapping[str, int] | None = None) -> Mesh:
  """A mesh over all devices. Those that `sizes` leaves over go to the data axis."""
  is_one_cpu = _cores_are_devices and jax.default_backend() == "cpu"
  return _mesh_over(jax.devices()[: 1 if is_one_cpu else None], sizes or {})


def mesh_of_cores(rows: int) -> Mesh:
  """For small products, which XLA cannot share among a CPU's cores: each core becomes a device.

  That is possible only before JAX has started, and `make_mesh` still sees one CPU.
  """
  global _cores_are_devices
  is_chosen = jax.config.jax_num_cpu_devices > 0  # type: ignore[attr-defined]
  if not (is_chosen or "device_count" in os.environ.get("XLA_FLAGS", "") or hosts.count() > 1):
    with contextlib.suppress(RuntimeError):
      jax.config.update("jax_num_cpu_devices", min(joblib.cpu_count(), _MOST_CORES))
      _cores_are_devices = True
  if not (_cores_are_devices and jax.default_backend() == "cpu"):
    return make_mesh()
  count = max(n for n in range(1, jax.device_count() + 1) if rows % n == 0)
  return _mesh_over(jax.devices()[:count], {})


def imagined(
  sizes: Mapping[str, int] | None = None,
  devices: int | None = None,
  kind: str = "cpu",
  platform: str = "cpu",
) -> Mesh:
  """A mesh with no devices, on which programs can be traced and lowered but not run."""
  shape = _shape(devices or math.prod((sizes or {}).values()), sizes or {})
  return cast(
    Mesh, AbstractMesh(shape, AXES, _AUTO, abstract_device=AbstractDevice(kind, None, platform))
  )


def is_imagined(mesh: Mesh) -> bool:
  return isinstance(mesh, AbstractMesh)


def device_of(mesh: Mesh) -> Any:
  """It has a `platform` and a `device_kind`."""
  return mesh.abstract_mesh.abstract_device


def describe(sizes: Mapping[str, int]) -> str:
  """As `--mesh` takes it."""
  return ",".join(f"{axis}={size}" for axis, size in sizes.items() if size > 1) or "data=1"


def across_slices(shape: Sequence[int], slices: int) -> list[int]:
  """How much of each axis spans the slow links between slices. Quiet axes take them first."""
  spans: list[int] = []
  for size in shape:
    spans.append(math.gcd(size, slices // math.prod(spans)))
  return spans


def _mesh_over(devices: Sequence[Any], sizes: Mapping[str, int]) -> Mesh:
  shape = _shape(len(devices), sizes)
  spans = across_slices(shape, len({getattr(device, "slice_index", 0) for device in devices}))
  if math.prod(spans) == 1:
    grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
  else:
    within = [size // span for size, span in zip(shape, spans, strict=True)]
    grid = mesh_utils.create_hybrid_device_mesh(
      within, spans, devices, allow_split_physical_axes=True
    )
  return Mesh(grid, AXES, axis_types=_AUTO)


def _shape(devices: int, sizes: Mapping[str, int]) -> tuple[int, ...]:
  for axis, size in sizes.items():
    if axis not in AXES or size < 1:
      raise UserError(f"The mesh cannot have {axis}={size}. {suggest('', AXES)}")
  sizes = {"data": max(devices // math.prod(sizes.values()), 1), **sizes}
  shape = tuple(sizes.get(axis, 1) for axis in AXES)
  if math.prod(shape) != devices:
    raise UserError(
      f"The mesh {sizes} covers {math.prod(shape)} devices and there are {devices}. "
      f"Give sizes whose product is {devices}."
    )
  return shape
