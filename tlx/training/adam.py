"""AdamW, with weight decay chosen by the one selector."""

import functools
from collections.abc import Callable
from typing import Any

import optax

from tlx.core import selectors
from tlx.core.checks import checked


@checked
def adamw(
  learning_rate: float | Callable[[Any], Any],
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
