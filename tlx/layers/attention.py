"""Multi-head attention. Masks are data, and the decode cache is an argument."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from tlx.core.precision import matmul
from tlx.layers import fused
from tlx.layers.basic import Dense
from tlx.layers.dropout import Dropout, Seed


class KeyValues(NamedTuple):
  keys_BHMK: jax.Array
  values_BHMK: jax.Array


def segment_mask(queries_BL: jax.Array, keys_BM: jax.Array) -> jax.Array:
  """Lets tokens see their own example only. Segment 0 is padding."""
  return queries_BL[:, :, None] == keys_BM[:, None, :]


def plain(
  queries_BHLK: jax.Array,
  keys_BHMK: jax.Array,
  values_BHMK: jax.Array,
  mask_BLM: jax.Array,
  bias_HLM: jax.Array | None,
  dtype: str,
  drop: Callable[[jax.Array], jax.Array] = lambda weights: weights,
) -> jax.Array:
  """In ordinary operations, so it has derivatives of every order."""
  scores_BHLM = matmul(queries_BHLK, keys_BHMK, dtype, transpose_b=True)
  if bias_HLM is not None:
    scores_BHLM += bias_HLM
  # Added, so the backward pass has nothing to do; finite, so a row that sees nothing is no NaN.
  scores_BHLM += jnp.where(mask_BLM, 0, -1e30).astype(scores_BHLM.dtype)[:, None]
  # The softmax is normalised after the product, on K values a query rather than on M.
  peak_BHL1 = jax.lax.stop_gradient(scores_BHLM).max(axis=-1, keepdims=True)
  weights_BHLM = jnp.exp(scores_BHLM - peak_BHL1)
  mixed_BHLK = matmul(drop(weights_BHLM), values_BHMK, dtype)
  return mixed_BHLK * (1 / weights_BHLM.sum(axis=-1, keepdims=True))


_REFERENCE = partial(plain, dtype="float32")


class Attention(nn.Module):
  """softmax(QKᵀ + bias)V. As in T5, 1/√K is folded into the queries' initial weights."""

  width: int
  heads: int
  head_width: int
  dropout: float = 0.0
  dtype: str = "float32"
  fused: bool = False  # allows a kernel that has first derivatives only

  def setup(self) -> None:
    inner, axes = self.heads * self.head_width, ("embed", "heads")
    self.query = Dense(inner, axes, self.dtype, gain=self.head_width**-0.5)
    self.key = Dense(inner, axes, self.dtype)
    self.value = Dense(inner, axes, self.dtype)
    self.out = Dense(self.width, ("heads", "embed"), self.dtype)
    self.drop = Dropout(self.dropout)

  def project(self, source_BMD: jax.Array) -> KeyValues:
    """The keys and values of a sequence, which a caller may cache or extend."""
    return KeyValues(self._by_head(self.key(source_BMD)), self._by_head(self.value(source_BMD)))

  def __call__(
    self,
    x_BLD: jax.Array,
    source: KeyValues,
    mask_BLM: jax.Array,
    bias_HLM: jax.Array | None = None,
    seed: Seed = None,
  ) -> jax.Array:
    queries_BHLK = self._by_head(self.query(x_BLD))
    kernel = None
    if self.fused and self.dtype == "bfloat16" and (seed is None or not self.dropout):
      kernel = fused.verified_kernel(queries_BHLK.shape, source.keys_BHMK.shape, _REFERENCE)
    attend = kernel or partial(plain, dtype=self.dtype, drop=partial(self.drop, seed=seed))
    mixed_BHLK = attend(queries_BHLK, *source, mask_BLM, bias_HLM)
    return self.out(mixed_BHLK.swapaxes(1, 2).reshape(*x_BLD.shape[:2], -1))

  def _by_head(self, x: jax.Array) -> jax.Array:
    return x.reshape(*x.shape[:2], self.heads, self.head_width).swapaxes(1, 2)
