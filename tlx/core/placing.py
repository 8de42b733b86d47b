"""Moves arrays from a host to its own devices, reading only the parts that they hold."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tlx.core import sharding
from tlx.core.types import Batch

Index = tuple[slice, ...]


def from_parts(like: Any, read: Callable[[Index], np.ndarray]) -> jax.Array:
  """An array with the shape, dtype and sharding of `like`. Each distinct part is read once."""
  devices_by_part: dict[str, tuple[Index, list[Any]]] = {}
  for device, index in like.sharding.addressable_devices_indices_map(like.shape).items():
    devices_by_part.setdefault(repr(index), (index, []))[1].append(device)
  parts = []
  for index, devices in devices_by_part.values():
    part = np.asarray(read(index), like.dtype, order="C")
    # A copy, since training writes over its weights.
    parts += [jax.device_put(part, device, may_alias=False) for device in devices]
  return jax.make_array_from_single_device_arrays(like.shape, like.sharding, parts)


def padded_rows(mesh: Mesh, rows: int, multiple: int = 1) -> int:
  """Enough for each device to have the same `multiple` of rows."""
  return rows + -rows % (sharding.row_shards(mesh) * multiple)


def own_rows(mesh: Mesh, rows: int, multiple: int = 1) -> np.ndarray:
  """The rows of a batch that this host's devices hold. Those from `rows` on are padding."""
  each = padded_rows(mesh, rows, multiple) // sharding.row_shards(mesh)
  return (each * _own_shards(mesh)[:, None] + np.arange(each)).ravel()


def place_own_rows(mesh: Mesh, batch: Batch, axis: int = 0) -> Batch:
  """The global batch, from each host's `own_rows` of it."""
  by_rows = NamedSharding(mesh, PartitionSpec(*[None] * axis, sharding.RULES["rows"]))

  def place(array: np.ndarray) -> jax.Array:
    shape = list(array.shape)
    shape[axis] = shape[axis] // len(_own_shards(mesh)) * sharding.row_shards(mesh)
    return jax.make_array_from_process_local_data(by_rows, array, tuple(shape))

  return jax.tree.map(place, batch)


def place_rows(mesh: Mesh, batch: Batch, axis: int = 0) -> Batch:
  """The global batch, from all of it on every host."""

  def own(array: np.ndarray) -> np.ndarray:
    rows = own_rows(mesh, array.shape[axis])
    return pad_to(
      array.take(rows[rows < array.shape[axis]], axis), (*array.shape[:axis], len(rows))
    )

  return place_own_rows(mesh, jax.tree.map(own, batch), axis)


def pad_to(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
  """With zeros at the ends of its first `len(shape)` axes."""
  if array.shape[: len(shape)] == shape:
    return array
  wanted = shape + array.shape[len(shape) :]
  return np.pad(array, [(0, new - old) for old, new in zip(array.shape, wanted, strict=True)])


@functools.cache
def _own_shards(mesh: Mesh) -> np.ndarray:
  by_rows = NamedSharding(mesh, PartitionSpec(sharding.RULES["rows"]))
  indices = by_rows.addressable_devices_indices_map((sharding.row_shards(mesh),)).values()
  return np.unique([index[0].start or 0 for index in indices if index])
