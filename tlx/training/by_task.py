"""The learners for several tasks: at once, and one after another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from tlx.continual.strategy import Problem, Strategy
from tlx.core import selectors
from tlx.core.types import Batch, Context, Mean, Params
from tlx.multitask.balances import Balance, Tasks
from tlx.training.learner import GradientLearner, Metrics, TrainState, with_pull

CONTINUAL = "continual"
"""Where a sequence's state lies, among the frozen parameters."""


@dataclass(frozen=True, eq=False, kw_only=True)
class BalancingLearner(GradientLearner):
  """A batch has a part for each task, and the loss takes one of them at a time."""

  shares: Mapping[str, float]
  balances: Sequence[Balance]

  def init(self, params: Params) -> TrainState:
    states = [balance.init(len(self.shares)) for balance in self.balances]
    return super().init(params)._replace(model_state=states)

  def gradients(
    self, state: TrainState, batch: Batch, key: jax.Array | None
  ) -> tuple[Params, Metrics, Any]:
    grads, metrics, one = [], Metrics(), jnp.ones(())
    for number, name in enumerate(self.shares):
      own_key = Context(key).fold(number).key
      own, means, _ = super().gradients(state, {name: batch[name]}, own_key)
      grads.append(own)
      metrics |= {f"{name}/{metric}": mean for metric, mean in means.items()}
    losses_T = jnp.stack([metrics[f"{name}/loss"].value for name in self.shares])
    shares_T = weights_T = jnp.array(list(self.shares.values()), losses_T.dtype)
    products_TT, states = _products(grads), []
    for number, (balance, before) in enumerate(zip(self.balances, state.model_state, strict=True)):
      own_key = jax.random.fold_in(jax.random.key(0) if key is None else key, len(grads) + number)
      weights_T, after = balance(Tasks(weights_T, losses_T, products_TT, own_key), before)
      states.append(after)
    metrics |= {f"{name}/weight": Mean(weights_T[n], one) for n, name in enumerate(self.shares)}
    metrics["loss"] = Mean(jnp.sum(shares_T * losses_T), one)
    total = jax.tree.map(lambda *own: sum(weights_T[n] * g for n, g in enumerate(own)), *grads)
    return total, metrics, states


@dataclass(frozen=True, eq=False, kw_only=True)
class ContinualLearner(GradientLearner):
  """The strategies' states lie among the frozen parameters, since answers may need them.

  Beside them are `done`, the number of tasks that have ended, and the `scores` after each. The loss
  has all that as its model state.
  """

  problem: Problem
  strategies: Mapping[str, Strategy]

  def init(self, params: Params) -> TrainState:
    state, tasks = super().init(params), self.problem.tasks
    own = {name: each.init(self.problem, state.trainable) for name, each in self.strategies.items()}
    scores = jnp.zeros((tasks + 1, tasks), jnp.float32)
    return with_own(state, own | {"done": jnp.int32(0), "scores": scores})

  def step(self, state: TrainState, batch: Batch, key: jax.Array) -> tuple[TrainState, Metrics]:
    frozen, own = own_apart(state.frozen)
    state, metrics = super().step(state._replace(frozen=frozen, model_state=own), batch, key)
    return with_own(state._replace(model_state=None), state.model_state), metrics

  def gradients(
    self, state: TrainState, batch: Batch, key: jax.Array | None
  ) -> tuple[Params, Metrics, Any]:
    grads, metrics, after = super().gradients(state, batch, key)
    for name, strategy in self.strategies.items():
      own = state.model_state.get(name, {})
      if jax.eval_shape(strategy.penalty, state.trainable, own) is not None:
        grads, metrics[name] = with_pull(grads, strategy.penalty, state.trainable, own)
    return grads, metrics, after


def own_apart(params: Params) -> tuple[Params, Params]:
  return {name: part for name, part in params.items() if name != CONTINUAL}, params[CONTINUAL]


def with_own(state: TrainState, own: Params) -> TrainState:
  return state._replace(frozen=selectors.merge(state.frozen, {CONTINUAL: own}))


def _products(grads: Sequence[Params]) -> jax.Array:
  def product(first: int, second: int) -> jax.Array:
    pairs = zip(*(jax.tree.leaves(grads[task]) for task in sorted((first, second))), strict=True)
    return sum(jnp.tensordot(a, b, a.ndim, precision="highest") for a, b in pairs)  # type: ignore[return-value]

  tasks = range(len(grads))
  upper = {(a, b): product(a, b) for a in tasks for b in tasks[a:]}
  return jnp.array([[upper[min(a, b), max(a, b)] for b in tasks] for a in tasks])
