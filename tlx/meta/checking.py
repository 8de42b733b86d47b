"""Compares a meta-gradient with finite differences."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tlx.core.types import LossOutput, Params

_STEPS = (1e-5, 1e-6, 1e-7)


def check_meta_gradient(
  objective: Callable[..., jax.Array | LossOutput],
  params: Any,
  *args: Any,
  directions: int = 3,
  tolerance: float = 1e-5,
  seed: int = 0,
) -> float:
  """The largest relative error of the gradient of `objective(params, *args)`, in float64.

  Along each random direction the gradient is compared with a central difference, at the best of
  three step sizes, since a step that crosses a ReLU's kink measures the kink. Directions take
  turns to move all parameters and each top-level part alone, so a small part is not drowned out.

  Raises:
    AssertionError: if the error is above `tolerance`, as it is for a first-order method.
  """

  def scalar(params: Params, args: Any) -> jax.Array:
    output = objective(params, *args)
    return output.loss.value if isinstance(output, LossOutput) else output

  with jax.enable_x64(True):
    params, args = jax.tree.map(_widen, (params, args))
    value_and_grad, rng = jax.jit(jax.value_and_grad(scalar)), np.random.default_rng(seed)
    value, grads = value_and_grad(params, args)
    worst = 0.0
    for part in [None] * directions + (list(params) if isinstance(params, dict) else []):
      direction = _direction(params, part, rng)
      claimed = float(optax.tree.vdot(grads, direction))
      errors = {}
      for step in _STEPS:
        ahead, behind = (
          value_and_grad(optax.tree.add_scale(params, sign * step, direction), args)[0]
          for sign in (1, -1)
        )
        measured = float(ahead - behind) / (2 * step)
        noise = 1e-15 * abs(float(value)) / step
        errors[measured] = max(abs(claimed - measured) - noise, 0) / (abs(measured) or 1)
      measured = min(errors, key=errors.__getitem__)
      if not errors[measured] <= tolerance:
        raise AssertionError(
          f"Along a random direction in {part or 'all parameters'}, the gradient gives "
          f"{claimed:.8g} and finite differences give {measured:.8g}. Look for a stop_gradient, a "
          "first-order or implicit inner loop, or bfloat16."
        )
      worst = max(worst, errors[measured])
  return worst


def _widen(leaf: Any) -> Any:
  is_float = jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating)
  return jnp.asarray(leaf, jnp.float64) if is_float else leaf


def _direction(params: Any, part: str | None, rng: np.random.Generator) -> Any:
  """Of length 1."""
  moves = jax.tree.map(lambda leaf: rng.normal(size=np.shape(leaf)), params)
  if part is not None:
    moves = optax.tree.zeros_like(moves) | {part: moves[part]}
  return optax.tree.scale(1 / optax.tree.norm(moves), moves)
