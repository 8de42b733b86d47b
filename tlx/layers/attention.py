"""Multi-head attention. Masks are data, and the decode cache is an argument."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.precision import is_cpu, matmul
from tlx.layers import additions, fused
from tlx.layers.basic import Dense
from tlx.layers.dropout import Dropout, Seed, fold
from tlx.layers.positions import Rotation

_CAUSAL_BLOCK, _MOST_BLOCKS = 128, 4


class KeyValues(NamedTuple):
  keys_BHMK: jax.Array
  values_BHMK: jax.Array


class Prefix(NamedTuple):
  """Keys and values that every query sees, at no position, each scaled by the query's gate."""

  keys_BHPK: jax.Array
  values_BHPK: jax.Array
  gate_B1L1: jax.Array


def plain(
  queries_BHLK: jax.Array,
  keys_BHMK: jax.Array,
  values_BHMK: jax.Array,
  mask_BLM: jax.Array,
  bias_HLM: jax.Array | None,
  dtype: str,
  drop: Callable[[jax.Array], jax.Array] = lambda weights: weights,
  prefix: Prefix | None = None,
) -> jax.Array:
  """In ordinary operations, so it has derivatives of every order."""
  scores_BHLM = matmul(queries_BHLK, keys_BHMK, dtype, transpose_b=True)
  if bias_HLM is not None:
    scores_BHLM += bias_HLM
  # Added, so the backward pass has nothing to do; finite, so a row that sees nothing is no NaN.
  scores_BHLM += jnp.where(mask_BLM, 0, -1e30).astype(scores_BHLM.dtype)[:, None]
  if prefix:
    scores_BHLP = matmul(queries_BHLK, prefix.keys_BHPK, dtype, transpose_b=True)
    scores_BHLM = jnp.concatenate([scores_BHLM, prefix.gate_B1L1 * scores_BHLP], axis=-1)
  # The softmax is normalised after the product, on K values a query rather than on M.
  peak_BHL1 = jax.lax.stop_gradient(scores_BHLM).max(axis=-1, keepdims=True)
  weights_BHLM = jnp.exp(scores_BHLM - peak_BHL1)
  kept_BHLM, own = drop(weights_BHLM), keys_BHMK.shape[2]
  mixed_BHLK = matmul(kept_BHLM[..., :own], values_BHMK, dtype)
  if prefix:
    mixed_BHLK += prefix.gate_B1L1 * matmul(kept_BHLM[..., own:], prefix.values_BHPK, dtype)
  return mixed_BHLK * (1 / weights_BHLM.sum(axis=-1, keepdims=True))


_REFERENCE = partial(plain, dtype="float32")


class Attention(nn.Module):
  """softmax(QKᵀ / √K + bias)V. Unless `scaled`, 1/√K is in the queries' initial weights, as in T5.

  With fewer `key_heads`, groups of queries share keys. Ainslie et al. 2023, arXiv:2305.13245.
  """

  width: int
  heads: int
  head_width: int
  dropout: float = 0.0
  dtype: str = "float32"
  fused: bool = False  # allows a kernel that has first derivatives only
  scaled: bool = False
  bias: bool = False
  key_heads: int | None = None
  causal: bool = False  # as its masks are, which lets it skip what they hide
  centred: bool = False  # on the first key, so that what all keys share costs no precision

  def setup(self) -> None:
    dense = partial(Dense, axes=("embed", "heads"), dtype=self.dtype, bias=self.bias)
    gain = 1.0 if self.scaled else self.head_width**-0.5
    self.query = dense(self.heads * self.head_width, gain=gain)
    self.key = dense((self.key_heads or self.heads) * self.head_width)
    self.value = dense((self.key_heads or self.heads) * self.head_width)
    self.out = dense(self.width, axes=("heads", "embed"))
    self.drop = Dropout(self.dropout)

  def project(self, source_BMD: jax.Array, rotation: Rotation | None = None) -> KeyValues:
    """The keys and values of a sequence, which a caller may cache or extend."""
    return KeyValues(
      self._by_head(self.key(source_BMD), rotation), self._by_head(self.value(source_BMD))
    )

  def __call__(
    self,
    x_BLD: jax.Array,
    source: KeyValues,
    mask_BLM: jax.Array,
    bias_HLM: jax.Array | None = None,
    seed: Seed = None,
    rotation: Rotation | None = None,
  ) -> jax.Array:
    queries_BHLK, length = self._queries(x_BLD, rotation), x_BLD.shape[1]
    is_square = self.causal and length == source.keys_BHMK.shape[2] and bias_HLM is None
    parts = max(length // _CAUSAL_BLOCK, 1) if is_square and is_cpu() else 1
    ends = np.linspace(0, length, min(parts, _MOST_BLOCKS) + 1).astype(int).tolist()
    mixed = []
    for start, end in itertools.pairwise(ends):
      seen = slice(end if parts > 1 else None)
      own = KeyValues(*(array[:, :, seen] for array in source))
      own_seed = fold(seed, start) if start and seed is not None else seed
      queries, mask = queries_BHLK[:, :, start:end], mask_BLM[:, start:end, seen]
      prefix = self._prefix(x_BLD[:, start:end])
      mixed.append(self._attend(queries, own, mask, bias_HLM, own_seed, prefix))
    return self.out(jnp.concatenate(mixed, axis=2).swapaxes(1, 2).reshape(*x_BLD.shape[:2], -1))

  def weights(
    self,
    x_BLD: jax.Array,
    source: KeyValues,
    mask_BLM: jax.Array,
    bias_HLM: jax.Array | None = None,
    seed: Seed = None,
    rotation: Rotation | None = None,
  ) -> jax.Array:
    """How much of each value a call would mix in, a prefix's first: [B, H, L, P + M].

    They are what attention gives for one-hot values.
    """
    prefix, (rows, heads, length, _) = self._prefix(x_BLD), source.keys_BHMK.shape
    added = prefix.keys_BHPK.shape[2] if prefix else 0
    one_hot = jnp.tile(jnp.eye(added + length), (rows, heads, 1, 1))
    prefix = prefix and prefix._replace(values_BHPK=one_hot[:, :, :added])
    source = source._replace(values_BHMK=one_hot[:, :, added:])
    return self._attend(self._queries(x_BLD, rotation), source, mask_BLM, bias_HLM, seed, prefix)

  def _queries(self, x_BLD: jax.Array, rotation: Rotation | None) -> jax.Array:
    queries_BHLK = self._by_head(self.query(x_BLD), rotation)
    return queries_BHLK * self.head_width**-0.5 if self.scaled else queries_BHLK

  def _attend(
    self,
    queries_BHLK: jax.Array,
    source: KeyValues,
    mask_BLM: jax.Array,
    bias_HLM: jax.Array | None,
    seed: Seed,
    prefix: Prefix | None,
  ) -> jax.Array:
    shape = queries_BHLK.shape
    if self.centred and not prefix:
      source = source._replace(keys_BHMK=source.keys_BHMK - source.keys_BHMK[:, :, :1])
    if (group := self.heads // source.keys_BHMK.shape[1]) > 1:  # becomes more rows of one head
      queries_BHLK = queries_BHLK.reshape(shape[0], -1, group * shape[2], shape[3])
      mask_BLM = jnp.tile(mask_BLM, (1, group, 1))
      prefix = prefix and prefix._replace(gate_B1L1=jnp.tile(prefix.gate_B1L1, (1, 1, group, 1)))
    kernel, drops = None, seed is not None and self.dropout
    is_by_row = bias_HLM is not None and bias_HLM.ndim == 4
    if self.fused and self.dtype == "bfloat16" and not (drops or prefix or is_by_row):
      kernel = fused.verified_kernel(queries_BHLK.shape, source.keys_BHMK.shape, _REFERENCE)
    drop = partial(self.drop, seed=seed)
    attend = kernel or partial(plain, dtype=self.dtype, drop=drop, prefix=prefix)
    return attend(queries_BHLK, *source, mask_BLM, bias_HLM).reshape(*shape[:3], -1)

  def _prefix(self, x_BLD: jax.Array) -> Prefix | None:
    if (added := additions.found(self, "prefix")) is None:
      return None
    *vectors, gate_BL1 = added.offer(x_BLD)
    keys, values = (self._by_head(jnp.tile(x_PD, (len(x_BLD), 1, 1))) for x_PD in vectors)
    return Prefix(keys, values, gate_BL1[:, None])

  def _by_head(self, x: jax.Array, rotation: Rotation | None = None) -> jax.Array:
    x_BHLK = x.reshape(*x.shape[:2], -1, self.head_width).swapaxes(1, 2)
    return x_BHLK if rotation is None else rotation.apply(x_BHLK)
