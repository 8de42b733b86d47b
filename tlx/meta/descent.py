"""One inner optimisation, apart from how it is differentiated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from tlx.core.types import Mean, Params
from tlx.meta import curvature, replay


class State(NamedTuple):
  params: Params
  optimizer: optax.OptState


@dataclass(frozen=True)
class Descent:
  sums: Callable[[Params, jax.Array, jax.Array], Mean]  # of parameters, a step and a micro-batch
  optimizer: optax.GradientTransformation
  steps: int
  microbatches: int
  observe: Callable[[Params], Any]

  def start(self, params: Params) -> State:
    return State(params, self.optimizer.init(params))

  def step(self, gradient: curvature.Gradient) -> replay.Step:
    optimizer = optax.with_extra_args_support(self.optimizer)

    def step(state: State, number: jax.Array) -> tuple[State, Any]:
      value, grads = self.value_and_grad(state.params, number, gradient)
      updates, moments = _finite_at_zero(
        lambda grads: optimizer.update(grads, state.optimizer, state.params, value=value), grads
      )
      params = cast(Params, optax.apply_updates(state.params, updates))
      return State(params, moments), self.observe(params)

    return step

  def value_and_grad(
    self, params: Params, number: jax.Array, gradient: curvature.Gradient
  ) -> tuple[jax.Array, Params]:
    """Of the mean loss. Micro-batches add their sums, which are divided once."""

    def sums_for(part: jax.Array) -> tuple[Mean, Params]:
      return gradient(lambda params: self.sums(params, number, part), params)

    def add(sums: Any, part: jax.Array) -> tuple[Any, None]:
      return optax.tree.add(sums, sums_for(part)), None

    if self.microbatches == 1:
      (total, weight), grads = sums_for(jnp.int32(0))
    else:
      zeros = optax.tree.zeros_like(jax.eval_shape(sums_for, jnp.int32(0)))
      parts = jnp.arange(self.microbatches, dtype=jnp.int32)
      ((total, weight), grads), _ = jax.lax.scan(add, zeros, parts)
    share = 1 / jnp.where(weight > 0, weight, 1)
    return total * share, optax.tree.scale(share, grads)


def _finite_at_zero(update: Callable[[Params], Any], grads: Params) -> Any:
  """`update(grads)`, with its derivative taken just beside any gradient that is zero.

  Adam's √v and a clipped norm have no derivative there, and unused rows, dead units and LoRA's
  first step all give exact zeros.
  """

  def nudge(grad: jax.Array) -> jax.Array:
    least = float(jnp.finfo(grad.dtype).tiny) ** 0.3  # its cube is still a normal number
    return grad + jnp.where(jnp.abs(grad) < least, 2 * least, 0).astype(grad.dtype)

  def graft(value: jax.Array, smooth: jax.Array) -> jax.Array:
    if not jnp.issubdtype(value.dtype, jnp.inexact):
      return value
    return jax.lax.stop_gradient(value) + (smooth - jax.lax.stop_gradient(smooth))

  return jax.tree.map(graft, update(grads), update(jax.tree.map(nudge, grads)))
