"""Where things are in packed rows. Segments number a row's examples from 1, and 0 is padding."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.errors import UserError, suggest

POOLINGS = ("mean", "first", "last", "max")


def segment_mask(queries_BL: jax.Array, keys_BM: jax.Array) -> jax.Array:
  """Lets tokens see their own example only."""
  return queries_BL[:, :, None] == keys_BM[:, None, :]


def within(lengths_N: Any, rows: Any) -> Any:
  """Which columns of padded `rows` are real. It runs on the host too."""
  return lengths_N[:, None] > np.arange(rows.shape[1])


def places(segments_BL: jax.Array) -> jax.Array:
  """How many tokens of its own example come before each token. For padding, none."""
  earlier_BLL = segment_mask(segments_BL, segments_BL) & jnp.tri(
    segments_BL.shape[1], k=-1, dtype=bool
  )
  return jnp.where(segments_BL > 0, earlier_BLL.sum(axis=-1), 0)


def first_columns(wanted_BS: jax.Array, segments_BL: jax.Array) -> jax.Array:
  """The column in which each of the `wanted` segments begins."""
  return segment_mask(wanted_BS, segments_BL).argmax(axis=-1)


def last_columns(wanted_BS: jax.Array, segments_BL: jax.Array) -> jax.Array:
  return segments_BL.shape[1] - 1 - first_columns(wanted_BS, segments_BL[:, ::-1])


def take_columns(x_BLD: jax.Array, columns_BS: jax.Array) -> jax.Array:
  return jax.vmap(lambda row, columns: jnp.take(row, columns, axis=0, mode="clip"))(
    x_BLD, columns_BS
  )


def means(x_BLD: jax.Array, wanted_BS: jax.Array, segments_BL: jax.Array) -> jax.Array:
  """Of each of the `wanted` segments."""
  owns_BSL = segment_mask(wanted_BS, segments_BL).astype(x_BLD.dtype)
  shares_BSL = owns_BSL / jnp.maximum(owns_BSL.sum(axis=-1, keepdims=True), 1)
  return jnp.matmul(shares_BSL, x_BLD, precision="highest")


def require_pooling(how: str, *also: str) -> None:
  if how not in (known := (*POOLINGS, *also)):
    raise UserError(f"Unknown pooling {how!r}. {suggest(how, known)}")


def pooled(x_BLD: jax.Array, wanted_BS: jax.Array, segments_BL: jax.Array, how: str) -> jax.Array:
  """A state for each of the `wanted` segments, in one of the `POOLINGS`."""
  if how == "mean":
    return means(x_BLD, wanted_BS, segments_BL)
  if how == "max":
    peaks = jax.vmap(lambda x, own: jax.ops.segment_max(x, own, len(own) + 1))(x_BLD, segments_BL)
    return take_columns(jnp.where(peaks == -jnp.inf, 0, peaks), wanted_BS)
  find = first_columns if how == "first" else last_columns
  return take_columns(x_BLD, find(wanted_BS, segments_BL))


def shifted(x_BLD: jax.Array, segments_BL: jax.Array, by: int) -> jax.Array:
  """What lies `by` columns before each token, or zeros if that is not in its own segment."""
  source_L = jnp.arange(segments_BL.shape[1]) - by
  is_own_BL = (jnp.roll(segments_BL, by, axis=1) == segments_BL) & (source_L >= 0)
  is_own_BL &= source_L < len(source_L)
  is_own = is_own_BL.reshape(is_own_BL.shape + (1,) * (x_BLD.ndim - 2))
  return jnp.where(is_own, jnp.roll(x_BLD, by, axis=1), 0)


def previous_tokens(
  tokens_BL: jax.Array, segments_BL: jax.Array, first: jax.Array | int
) -> jax.Array:
  """What a decoder reads before each token: the one before it, or `first`."""
  return jnp.where(segments_BL == _shift_right(segments_BL), _shift_right(tokens_BL), first)


def _shift_right(x_BL: jax.Array) -> jax.Array:
  return jnp.pad(x_BL[:, :-1], ((0, 0), (1, 0)))
