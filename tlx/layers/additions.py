"""The places where a tuner's additions enter a layer. Each is a pytree among its parameters.

| Where | What it must have |
|---|---|
| In place of a `kernel` | `project(x, dtype)`, and `dense()` if one matrix can do the same |
| Within `attention`, `cross_attention` or `mlp` | `adjust(x, y, dtype)`: a new output y for x |
| As an attention's `prefix` | `offer(x)`: keys [P, D], values [P, D] and a gate [B, L, 1] |
| As a stack's `prompt` | To be an array [P, D], or have a length and `for_queries(mean states)` |
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from tlx.core.precision import matmul
from tlx.layers.segments import means, segment_mask, take_columns


def found(module: nn.Module, name: str) -> Any:
  """What lies under this name among the module's parameters, or None."""
  return module.get_variable("params", name)


def project(kernel: Any, x_ND: jax.Array, dtype: str) -> jax.Array:
  return kernel.project(x_ND, dtype) if hasattr(kernel, "project") else matmul(x_ND, kernel, dtype)


def dense(leaf: Any) -> Any:
  """A parameter as one array, or None if it cannot be."""
  return leaf if hasattr(leaf, "shape") else leaf.dense() if hasattr(leaf, "dense") else None


def adjusted(block: nn.Module, part: str, x: jax.Array, y: jax.Array, dtype: str) -> jax.Array:
  """The output `y` that a part of the block gave for `x`, after each of its adapters."""
  for _, addition in sorted((found(block, part) or {}).items()):
    if hasattr(addition, "adjust"):
      y = addition.adjust(x, y, dtype)
  return y


class Prompted(NamedTuple):
  x_BMD: jax.Array
  segments_BM: jax.Array
  own_BL: jax.Array  # the columns to which the tokens have moved


def prompted(
  x_BLD: jax.Array, segments_BL: jax.Array, prompt: Any, slots: int, read: Callable[[], jax.Array]
) -> Prompted:
  """With a copy of the prompt just before each of the `slots` examples that a row may hold.

  Examples cannot share one, since in an encoder a prompt's states depend on its example.
  `read` gives the states with no prompt.
  """
  (rows, length), size = segments_BL.shape, len(prompt)
  numbers_BS = jnp.broadcast_to(jnp.arange(1, slots + 1), (rows, slots))
  owns_BSL = segment_mask(numbers_BS, segments_BL)
  starts_BS = jnp.where(owns_BSL.any(axis=-1), owns_BSL.argmax(axis=-1), length)
  columns_BL = jnp.broadcast_to(jnp.arange(length), (rows, length))
  order_BM = jnp.argsort(jnp.hstack([starts_BS.repeat(size, axis=1), columns_BL]), stable=True)
  # An example with no slot must not pass for one that was prompted.
  x_BLD += jnp.where(segments_BL > slots, jnp.nan, 0)[..., None]
  if hasattr(prompt, "for_queries"):
    copies_BMD = jax.lax.collapse(prompt.for_queries(means(read(), numbers_BS, segments_BL)), 1, 3)
  else:
    copies_BMD = jnp.tile(prompt, (rows, slots, 1))
  x_BMD = jnp.hstack([copies_BMD, x_BLD])
  segments_BM = jnp.hstack([numbers_BS.repeat(size, axis=1), segments_BL])
  own_BL = jnp.argsort(order_BM)[:, slots * size :]
  return Prompted(take_columns(x_BMD, order_BM), take_columns(segments_BM, order_BM), own_BL)
