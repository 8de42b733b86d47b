"""Adafactor with T5's settings. Shazeer and Stern 2018, arXiv:1804.04235.

optax's gives the same updates, but writes each one out to measure its size. Here that size follows
from the row and column statistics, which saves a tenth of a small model's step.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from tlx.core.checks import checked
from tlx.core.precision import sum_of_squares

_FACTOR_FROM, _SQUARE_FLOOR, _SCALE_FLOOR = 128, 1e-30, 1e-3
_Moments = tuple[jax.Array, ...]  # mean squares by row and by column, or else by element


class AdafactorState(NamedTuple):
  steps: jax.Array
  moments: Any


@checked
def adafactor(
  learning_rate: float | Callable[[Any], Any],
  *,
  decay_exponent: float = 0.8,
  clip_rms: float = 1.0,
  scale_by_parameters: bool = True,
) -> optax.GradientTransformation:
  """Δθ = −rate · RMS(θ) · u / max(1, RMS(u) / clip_rms), where u = g / √v.

  There is no momentum. For a matrix with both sides of 128 or more, v is kept as its row and
  column means.
  """

  def init(params: Any) -> AdafactorState:
    return AdafactorState(jnp.int32(0), jax.tree.map(_empty_moments, params))

  def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, AdafactorState]:
    decay = 1 - (state.steps + 1.0) ** -decay_exponent
    rate = learning_rate(state.steps) if callable(learning_rate) else learning_rate
    step = functools.partial(_step, decay, rate, clip_rms, scale_by_parameters)
    pairs = jax.tree.map(step, updates, params, state.moments)
    changes = jax.tree.map(lambda _, pair: pair[0], updates, pairs)
    moments = jax.tree.map(lambda _, pair: pair[1], updates, pairs)
    return changes, AdafactorState(state.steps + 1, moments)

  return optax.GradientTransformation(init, update)


def _empty_moments(param: jax.Array) -> _Moments:
  factored = param.ndim == 2 and min(param.shape) >= _FACTOR_FROM
  shapes = param.shape if factored else [param.shape]
  return tuple(jnp.zeros(shape, param.dtype) for shape in shapes)


@functools.partial(jax.jit, static_argnums=3)  # so that each shape is traced once
def _step(
  decay: jax.Array,
  rate: jax.Array,
  clip_rms: float,
  scale_by_parameters: bool,
  grad: jax.Array,
  param: jax.Array,
  moments: _Moments,
) -> tuple[jax.Array, _Moments]:
  squares, factored = grad * grad, len(moments) == 2
  seen = (squares.mean(axis=1), squares.mean(axis=0)) if factored else (squares,)
  moments = tuple(
    decay * old + (1 - decay) * (new + _SQUARE_FLOOR)
    for old, new in zip(moments, seen, strict=True)
  )
  if factored:  # v = rows · columnsᵀ / mean(rows)
    rows, columns = moments
    by_row = (squares * _reciprocal(columns)).sum(axis=1) * _reciprocal(rows)
    mean_square = jnp.mean(by_row) * rows.mean() / len(columns)
    size = jnp.sqrt(rows.mean()) * jax.lax.rsqrt(rows)[:, None]
  else:
    mean_square, size = jnp.mean(squares * _reciprocal(moments[0])), jnp.ones(())
  size *= rate / jnp.maximum(1, jnp.sqrt(mean_square) / clip_rms)
  if scale_by_parameters:
    size *= jnp.sqrt(jnp.maximum(sum_of_squares(param) / param.size, _SCALE_FLOOR**2))
  return grad * jax.lax.rsqrt(moments[-1]) * -size, moments


def _reciprocal(x: jax.Array) -> jax.Array:
  """1 / x, by a route whose derivative does not overflow for a tiny x, as in an inner loop."""
  return jnp.square(jax.lax.rsqrt(x))
