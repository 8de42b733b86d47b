"""How a model learns where tokens are."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from tlx.layers.basic import normal


class RelativeBias(nn.Module):
  """A learnt attention bias for each head and bucket of distance, as in T5.

  Only distances count, so one table serves packed and padded rows alike.
  """

  heads: int
  bidirectional: bool
  buckets: int = 32
  max_distance: int = 128
  deviation: float = 1.0

  @nn.compact
  def __call__(self, length: int, position: jax.Array | None = None) -> jax.Array:
    """The bias [H, L, L] between all positions of a row, or [H, 1, L] from one `position`."""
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
