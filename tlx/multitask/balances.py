"""A step's gradient is Σ weight · gradient over its tasks. A balance chooses the weights."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tlx.core.checks import check_fields, require_positive

_LEAST = -4.6  # of log σ², so a weight is at most a hundred times its share


class Tasks(NamedTuple):
  """What one step knows of its tasks. Products that no balance reads are never computed."""

  weights_T: jax.Array  # so far: at first, the mixture's shares
  losses_T: jax.Array
  products_TT: jax.Array  # of their gradients
  key: jax.Array


@dataclass(frozen=True)
class Balance:
  def __post_init__(self) -> None:
    check_fields(self)

  def init(self, tasks: int) -> Any:
    """Its state, which is checkpointed."""
    return None

  def __call__(self, tasks: Tasks, state: Any) -> tuple[jax.Array, Any]:
    """The weights, and the next state."""
    raise NotImplementedError


@dataclass(frozen=True)
class Shares(Balance):
  """The mixture's own."""

  def __call__(self, tasks: Tasks, state: Any) -> tuple[jax.Array, Any]:
    return tasks.weights_T, state


@dataclass(frozen=True)
class Uncertainty(Balance):
  """Each loss L counts as L / σ² + log σ, with σ learnt. Kendall, Gal and Cipolla 2018.

  log σ² descends at its own `rate`, since a model's is too low to move it. A step moves it by at
  most that.
  """

  rate: float = 0.025

  def __post_init__(self) -> None:
    super().__post_init__()
    require_positive(rate=self.rate)

  def init(self, tasks: int) -> jax.Array:
    return jnp.zeros(tasks, jnp.float32)

  def __call__(self, tasks: Tasks, state: Any) -> tuple[jax.Array, Any]:
    precisions_T = jnp.exp(-state)
    slopes_T = jnp.clip(0.5 - precisions_T * tasks.losses_T, -1, 1)
    # A task that is learnt by heart has no loss, and its weight must not grow without end.
    return tasks.weights_T * precisions_T, jnp.maximum(state - self.rate * slopes_T, _LEAST)


@dataclass(frozen=True)
class PCGrad(Balance):
  """Each gradient loses its part against each other's, in a random order. Yu et al. 2020.

  What is left is a sum of the tasks' gradients, so their products are all that it needs.
  """

  def __call__(self, tasks: Tasks, state: Any) -> tuple[jax.Array, Any]:
    count, products_TT = len(tasks.weights_T), tasks.products_TT

    def projected(task: jax.Array, key: jax.Array) -> jax.Array:
      def against(parts_T: jax.Array, other: jax.Array) -> tuple[jax.Array, None]:
        conflict = jnp.minimum(jnp.sum(parts_T * products_TT[other]), 0) * (other != task)
        return parts_T.at[other].add(-conflict / (products_TT[other, other] + 1e-30)), None

      own_T = tasks.weights_T * (jnp.arange(count) == task)
      return jax.lax.scan(against, own_T, jax.random.permutation(key, count))[0]

    keys = jax.random.split(tasks.key, count)
    return jax.vmap(projected)(jnp.arange(count), keys).sum(axis=0), state
