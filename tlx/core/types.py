"""The types that pass between the seams.

Array names end in their axes: B rows of a batch, L positions, M positions attended to, D model
width, H heads, K head width, V vocabulary, N examples, C candidates, W beams.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

Place = str | os.PathLike[str]

Params = dict[str, Any]
"""Nested plain dicts of arrays."""

Batch = Mapping[str, Any]
"""Arrays that share their first axis. A row of zeros is padding and must weigh nothing."""


class Mean(NamedTuple):
  """A mean kept as its two sums, so that shards and micro-batches add up before it is divided."""

  total: jax.Array
  weight: jax.Array

  @property
  def value(self) -> jax.Array:
    """Over every example; 0 if all are padding."""
    weight = jnp.sum(self.weight)
    return jnp.sum(self.total) / jnp.where(weight > 0, weight, 1)


class Context(NamedTuple):
  """What a loss may need besides its parameters and batch."""

  key: jax.Array | None = None  # None in evaluation, which turns dropout off
  step: jax.Array | int = 0
  frozen: Params | None = None  # an argument, since a closure would bake them into the program
  state: Any = None  # mutable model state, such as batch statistics

  def fold(self, number: jax.Array | int) -> "Context":
    """The same, with an unrelated key for each `number`."""
    return self if self.key is None else self._replace(key=jax.random.fold_in(self.key, number))


class LossOutput(NamedTuple):
  """A loss for each example, metrics to log, and the model state after this batch."""

  loss: Mean
  metrics: Mapping[str, Mean] = {}
  state: Any = None


Loss = Callable[[Params, Batch, Context], LossOutput]
