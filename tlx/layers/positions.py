"""How a model learns where tokens are."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from tlx.layers.basic import normal


class Rotation(NamedTuple):
  cos_BLK: jax.Array
  sin_BLK: jax.Array

  def apply(self, x_BHLK: jax.Array) -> jax.Array:
    """Turns each pair of a value in the first half and its twin in the second."""
    first, second = jnp.split(x_BHLK, 2, axis=-1)
    cos, sin = self.cos_BLK[:, None], self.sin_BLK[:, None]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Positions(nn.Module):
  """A scheme acts in any of three ways. `places` count from the start of each example.

  A learnt prompt lies before that, at places below 0.
  """

  def add(self, x_BLD: jax.Array, places_BL: jax.Array) -> jax.Array:
    return x_BLD

  def rotation(self, places_BL: jax.Array) -> Rotation | None:
    return None

  def bias(self, length: int, position: jax.Array | None = None) -> jax.Array | None:
    """[H, L, L] between all positions of a row, or [H, 1, L] from one `position`."""
    return None


class Learnt(Positions):
  """A vector for each place, after `offset` unused ones."""

  size: int
  offset: int = 0
  deviation: float = 0.02

  @nn.compact
  def add(self, x_BLD: jax.Array, places_BL: jax.Array) -> jax.Array:
    init = normal(self.deviation, "places", "embed")
    table = self.param("table", init, (self.size, x_BLD.shape[-1]))
    vectors_BLD = jnp.take(table, places_BL + self.offset, axis=0, mode="fill")  # NaN beyond it
    return x_BLD + jnp.where(places_BL[..., None] < 0, 0, vectors_BLD)


class Rotary(Positions):
  """Turns queries and keys by angles that grow with their place. Su et al., arXiv:2104.09864."""

  frequencies: tuple[float, ...]

  def rotation(self, places_BL: jax.Array) -> Rotation:
    angles_BLK = places_BL[..., None] * np.array(self.frequencies, np.float32)
    return Rotation(jnp.cos(angles_BLK), jnp.sin(angles_BLK))


class RelativeBias(Positions):
  """A learnt attention bias for each head and bucket of distance, as in T5.

  Only distances count, so one table serves packed and padded rows alike.
  """

  heads: int
  bidirectional: bool
  buckets: int = 32
  max_distance: int = 128
  deviation: float = 1.0

  @nn.compact
  def bias(self, length: int, position: jax.Array | None = None) -> jax.Array:
    init = normal(self.deviation, "buckets", "heads")
    table = self.param("table", init, (self.buckets, self.heads))
    by_offset = table.T[:, self.bucket(np.arange(1 - length, length))]
    if position is not None:
      return jax.lax.dynamic_slice_in_dim(by_offset, length - 1 - position, length, 1)[:, None]
    # Repeating the offsets in rows one shorter than their period shifts each row by one. A gather
    # would do the same, but its gradient is a slow scatter of L² values.
    period = jnp.pad(by_offset, ((0, 0), (0, 1)))
    shifted = jnp.tile(period, (1, length))[:, : length * (2 * length - 1)]
    return shifted.reshape(self.heads, length, 2 * length - 1)[:, :, length - 1 :]

  @nn.nowrap
  def bucket(self, offset: np.ndarray) -> np.ndarray:
    """The bucket of key position minus query position: exact when near, logarithmic when far."""
    buckets = self.buckets // 2 if self.bidirectional else self.buckets
    distance = np.abs(offset) if self.bidirectional else np.maximum(-offset, 0)
    exact = buckets // 2
    growth = np.log(np.maximum(distance, exact) / exact) / np.log(self.max_distance / exact)
    far = np.minimum(exact + (growth * (buckets - exact) + 1e-6).astype(int), buckets - 1)
    return np.where(distance < exact, distance, far) + buckets * (self.bidirectional & (offset > 0))
