"""A scan whose backward pass keeps few of its states, and computes the others again."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from tlx.core import closures

Step = Callable[[Any, jax.Array], tuple[Any, Any]]
"""From a state and a step's number to the next state and what was observed."""


def scan(step: Step, state: Any, numbers: range, stride: int | None = None) -> tuple[Any, Any]:
  """`lax.scan` over `numbers`, which keeps for the backward pass only every `stride`th state.

  With no stride it keeps all that JAX would, activations too.
  """
  indices = jnp.arange(numbers.start, numbers.stop)
  if len(numbers) == 1:  # with no loop in between, XLA shares the forward and backward passes' work
    state, seen = step(state, jnp.asarray(numbers.start, indices.dtype))
    return state, jax.tree.map(lambda leaf: leaf[None], seen)
  if stride is None:
    return jax.lax.scan(step, state, indices)
  if stride == 1 or not numbers:
    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), state, indices)
  # The last stretch is filled up with steps that do nothing, so that one program serves all.
  idle = -len(numbers) % stride
  stretches = jnp.arange(numbers.start, numbers.stop + idle).reshape(-1, stride)
  step = closures.hoist(step, state, indices[0])
  state, seen = jax.lax.scan(functools.partial(_stretch, numbers.stop, step), state, stretches)
  return state, jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[: len(numbers)], seen)


def _advance(stop: int, step: Step, state: Any, indices: jax.Array) -> tuple[Any, Any]:
  def advance(place: jax.Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
    state, seen = step(carry[0], indices[place])
    return state, jax.tree.map(lambda each, new: each.at[place].set(new), carry[1], seen)

  shapes = jax.eval_shape(step, state, indices[0])[1]
  empty = jax.tree.map(lambda leaf: jnp.zeros((len(indices), *leaf.shape), leaf.dtype), shapes)
  return jax.lax.fori_loop(0, jnp.sum(indices < stop), advance, (state, empty))


_stretch = jax.custom_vjp(_advance, nondiff_argnums=(0,))


def _forward(stop: int, step: Any, state: Any, indices: Any) -> tuple[tuple[Any, Any], Any]:
  moving, fixed = closures.perturbed(step)
  state, indices = closures.combine(*closures.perturbed((state, indices)))
  outputs = _advance(stop, closures.combine(moving, fixed), state, indices)
  return outputs, (moving, fixed, state, indices)


def _backward(stop: int, residuals: Any, cotangents: Any) -> tuple[Any, Any, None]:
  moving, fixed, first, indices = residuals
  state_bar, seen_bar = closures.dense(cotangents)
  step, count = closures.combine(moving, fixed), jnp.sum(indices < stop)

  def retreat(done: jax.Array, bars: tuple[Any, Any]) -> tuple[Any, Any]:
    place = count - 1 - done
    state = jax.lax.fori_loop(0, place, lambda i, state: step(state, indices[i])[0], first)
    floats, others = closures.floating(state)

    def smooth_step(moving: Any, floats: Any) -> Any:
      outputs = closures.combine(moving, fixed)(closures.combine(floats, others), indices[place])
      return closures.floating(outputs)[0]

    pull_back = jax.vjp(smooth_step, moving, floats)[1]
    moving_bar, state_bar = pull_back((bars[1], jax.tree.map(lambda each: each[place], seen_bar)))
    return optax.tree.add(bars[0], moving_bar), state_bar

  bars = jax.lax.fori_loop(0, count, retreat, (optax.tree.zeros_like(moving), state_bar))
  return bars[0], bars[1], None


_stretch.defvjp(_forward, _backward, symbolic_zeros=True)
