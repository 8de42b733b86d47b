"""The types that pass between the seams.

Array names end in their axes: B rows of a batch, L positions, M positions attended to, D model
width, H heads, K head width, V vocabulary, N examples, C candidates, W beams.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

Place = str | os.PathLike[str]

Params = dict[str, Any]
"""Nested plain dicts of arrays."""

Batch = Mapping[str, Any]
"""Arrays that share their first axis. A row of zeros is padding and must weigh nothing."""


class Mean(NamedTuple):
  """A mean kept as its two sums, so that shards and micro-batches add up before it is divided."""

  total: jax.Array
  weight: jax.Array


class Context(NamedTuple):
  """What a loss may need besides its parameters and batch."""

  key: jax.Array | None = None  # None in evaluation, which turns dropout off
  step: jax.Array | int = 0
  frozen: Params | None = None  # an argument, since a closure would bake them into the program
  state: Any = None  # mutable model state, such as batch statistics


class LossOutput(NamedTuple):
  """A loss for each example, metrics to log, and the model state after this batch."""

  loss: Mean
  metrics: Mapping[str, Mean] = {}
  state: Any = None


Loss = Callable[[Params, Batch, Context], LossOutput]
