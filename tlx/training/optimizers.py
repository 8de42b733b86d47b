"""Optimisers. Any function from `learning_rate` to an optax transformation will do as one."""

import functools
from collections.abc import Callable
from typing import Any

import optax

from tlx.core import selectors
from tlx.core.checks import checked

Rate = float | Callable[[Any], Any]


@checked
def adamw(
  learning_rate: Rate,
  *,
  b1: float = 0.9,
  b2: float = 0.999,
  eps: float = 1e-8,
  weight_decay: float = 0.0,
  decayed: selectors.Selector = "*/kernel",
) -> optax.GradientTransformation:
  """AdamW (Loshchilov and Hutter 2019), which decays only the parameters in `decayed`."""
  if not weight_decay:
    return optax.adam(learning_rate, b1, b2, eps)
  mask = functools.partial(selectors.select, selector=decayed)
  return optax.adamw(learning_rate, b1, b2, eps, weight_decay=weight_decay, mask=mask)


@checked
def adafactor(
  learning_rate: Rate,
  *,
  decay_exponent: float = 0.8,
  clip_rms: float = 1.0,
  scale_by_parameters: bool = True,
) -> optax.GradientTransformation:
  """Adafactor (Shazeer and Stern 2018) with T5's settings.

  It has no momentum, and factors second moments where both sides are 128 or more. The rate is
  relative to each parameter's root mean square, taken as at least 1e-3.
  """
  return optax.adafactor(
    learning_rate,
    min_dim_size_to_factor=128,
    decay_rate=decay_exponent,
    multiply_by_parameter_scale=scale_by_parameters,
    clipping_threshold=clip_rms,
    eps=1e-30,
  )
