"""Where things are in packed rows. Segments number a row's examples from 1, and 0 is padding."""

import jax
import jax.numpy as jnp


def segment_mask(queries_BL: jax.Array, keys_BM: jax.Array) -> jax.Array:
  """Lets tokens see their own example only."""
  return queries_BL[:, :, None] == keys_BM[:, None, :]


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


def previous_tokens(
  tokens_BL: jax.Array, segments_BL: jax.Array, first: jax.Array | int
) -> jax.Array:
  """What a decoder reads before each token: the one before it, or `first`."""
  return jnp.where(segments_BL == _shift_right(segments_BL), _shift_right(tokens_BL), first)


def _shift_right(x_BL: jax.Array) -> jax.Array:
  return jnp.pad(x_BL[:, :-1], ((0, 0), (1, 0)))
