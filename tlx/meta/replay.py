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
  return _replayed(numbers, stride, closures.hoist(step, state, indices[0]), state)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _replayed(numbers: range, stride: int, step: Step, state: Any) -> tuple[Any, Any]:
  return scan(step, state, numbers)


def _forward(numbers: range, stride: int, step: Any, first: Any) -> tuple[tuple[Any, Any], Any]:
  moving, fixed = closures.perturbed(step)
  step, first = closures.combine(moving, fixed), closures.combine(*closures.perturbed(first))
  slots = (len(numbers) - 1) // stride  # the first state is an input, and needs none

  def advance(carry: tuple[Any, Any], number: jax.Array) -> tuple[Any, Any]:
    state, seen = step(carry[0], number)
    slot = (number - numbers.start) // stride  # its last write is the one that counts
    kept = carry[1]
    if slots:
      kept = jax.tree.map(lambda rows, new: rows.at[slot].set(new, mode="drop"), kept, state)
    return (state, kept), seen

  empty = jax.tree.map(lambda leaf: jnp.zeros((slots, *leaf.shape), leaf.dtype), first)
  (last, kept), seen = scan(advance, (first, empty), numbers)
  return (last, seen), (moving, fixed, first, kept)


def _backward(numbers: range, stride: int, residuals: Any, cotangents: Any) -> tuple[Any, Any]:
  moving, fixed, first, kept = residuals
  state_bar, seen_bar = closures.dense(cotangents)
  step = closures.combine(moving, fixed)

  def state_before(number: jax.Array) -> Any:
    stretch, state = (number - numbers.start) // stride, first
    if len(numbers) > stride:
      state = jax.tree.map(lambda a, rows: jnp.where(stretch, rows[stretch - 1], a), first, kept)
    start = numbers.start + stretch * stride
    return jax.lax.fori_loop(start, number, lambda n, state: step(state, n)[0], state)

  def retreat(bars: tuple[Any, Any], place: tuple[jax.Array, Any]) -> tuple[Any, None]:
    number, own_seen_bar = place
    floats, others = closures.floating(state_before(number))

    def smooth_step(moving: Any, floats: Any) -> Any:
      outputs = closures.combine(moving, fixed)(closures.combine(floats, others), number)
      return closures.floating(outputs)[0]

    moving_bar, state_bar = jax.vjp(smooth_step, moving, floats)[1]((bars[1], own_seen_bar))
    return (optax.tree.add(bars[0], moving_bar), state_bar), None

  places = (jnp.arange(numbers.start, numbers.stop), seen_bar)
  return jax.lax.scan(retreat, (optax.tree.zeros_like(moving), state_bar), places, reverse=True)[0]


_replayed.defvjp(_forward, _backward, symbolic_zeros=True)
