"""Schedules give the share of the peak learning rate at `step`, counted from 0, of `steps`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

Schedule = Callable[[jax.Array, int], jax.Array]


def constant(step: jax.Array, steps: int, *, warmup_steps: int = 0) -> jax.Array:
  return jnp.minimum((step + 1) / max(warmup_steps, 1), 1)


def linear_decay(step: jax.Array, steps: int, *, warmup_share: float = 0.05) -> jax.Array:
  warmup = round(warmup_share * steps)
  falling = (steps - step) / max(steps - warmup, 1)
  return jnp.minimum(constant(step, steps, warmup_steps=warmup), falling)


def cosine_decay(
  step: jax.Array, steps: int, *, warmup_share: float = 0.05, floor: float = 0.0
) -> jax.Array:
  warmup = round(warmup_share * steps)
  done = jnp.clip((step - warmup) / max(steps - warmup, 1), 0, 1)
  falling = floor + (1 - floor) * (1 + jnp.cos(jnp.pi * done)) / 2
  return constant(step, steps, warmup_steps=warmup) * falling


def slanted_triangular(
  step: jax.Array, steps: int, *, rising_share: float = 0.1, ratio: float = 32.0
) -> jax.Array:
  """Up from 1 / `ratio` and back down to it. Howard and Ruder 2018, arXiv:1801.06146."""
  cut = max(int(rising_share * steps), 1)
  height = jnp.where(step < cut, step / cut, 1 - (step - cut) / max(steps - cut, 1))
  return (1 + height * (ratio - 1)) / ratio


def inverse_sqrt(step: jax.Array, steps: int, *, flat_steps: int = 10_000) -> jax.Array:
  """With a peak of 0.01, this is T5's 1 / √max(step, 10⁴)."""
  return jnp.sqrt(flat_steps / jnp.maximum(step, flat_steps))
