"""The seam for continual learning: what a strategy may see, and where it may act."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.checks import check_fields
from tlx.core.types import Batch, Context, Loss, LossOutput, Mean, Params
from tlx.objectives.losses import cross_entropy

ANY, OUTPUTS, CLASSES = range(3)
"""What a strategy needs: only a loss, as episodes have; logits too; or a classifier."""

_NEVER = -1e9


class Outputs(NamedTuple):
  """For each target: an example's class, or a token of its answer."""

  features: jax.Array  # [..., D]
  logits: jax.Array  # [..., C]
  targets: jax.Array
  weights: jax.Array  # 0 for padding


@dataclass(frozen=True, eq=False)
class Problem:
  """Any model, tuner and data. Its functions take the parameters that train."""

  tasks: int
  loss: Loss  # where there are no classes
  outputs: Callable[[Params, Batch, Context], Outputs] | None = None
  layers: Callable[[Params, Batch, Context], list[jax.Array]] | None = None  # pooled, by target
  classes_TC: np.ndarray | None = None  # which each task has
  seen_TC: np.ndarray | None = None  # which have come by then
  is_told: bool = False  # which task an example is from
  width: int = 0  # of the features

  def allowed(self, task: jax.Array | int, targets: jax.Array) -> jax.Array:
    """The classes that compete for these targets while `task` is learnt."""
    if self.classes_TC is None:
      return jnp.array(True)
    if self.is_told:
      return jnp.asarray(self.classes_TC[self.classes_TC.argmax(axis=0)])[targets]
    return jnp.asarray(self.seen_TC)[task]


@dataclass(frozen=True, eq=False)
class Lesson:
  """One batch while `task` is learnt, counted from 0."""

  problem: Problem
  trainable: Params
  batch: Batch
  context: Context
  task: jax.Array

  @functools.cached_property
  def outputs(self) -> Outputs:
    assert self.problem.outputs
    return self.problem.outputs(self.trainable, self.batch, self.context)

  @property
  def allowed(self) -> jax.Array:
    return self.problem.allowed(self.task, self.outputs.targets)

  def plain_loss(self) -> LossOutput:
    if self.problem.classes_TC is None:
      return self.problem.loss(self.trainable, self.batch, self.context)
    return classification(self.outputs, self.allowed)


class Strategy:
  """A frozen dataclass that overrides the hooks it needs. Its state is a dict of arrays."""

  needs: ClassVar[int] = ANY
  reads_logits: ClassVar[bool] = False  # of the model's own last layer
  examples: int = 0  # of a task that has ended, for `after_task` to see

  def __post_init__(self) -> None:
    check_fields(self)

  def init(self, problem: Problem, trainable: Params) -> Params:
    return {}

  def own_loss(self, lesson: Lesson, state: Params) -> tuple[LossOutput, Params] | None:
    """In place of the plain one, with the state after this batch."""
    return None

  def added_loss(self, lesson: Lesson, state: Params) -> jax.Array | None:
    """For each target."""
    return None

  def penalty(self, trainable: Params, state: Params) -> jax.Array | None:
    return None

  def after_task(self, lesson: Lesson, state: Params) -> tuple[Params, Params]:
    """The state and the trained parameters to go on with. The batch has one example a row."""
    return state, lesson.trainable

  def in_use(self, trainable: Params, state: Params, task: int, done: int) -> Params:
    """The trained parameters that answer for `task`, once `done` tasks have ended."""
    return trainable

  def logits(self, outputs: Outputs, state: Params) -> jax.Array:
    """Those that it answers by."""
    return outputs.logits

  def sources(
    self, task: int, classes: Sequence[np.ndarray], seed: int
  ) -> list[tuple[np.ndarray, float]] | None:
    """What to draw from, the task's own examples first, and how much of a batch each gives.

    `classes` has a number for each example of each task. Examples count on from task to task.
    """
    return None


def masked(logits: jax.Array, allowed: jax.Array) -> jax.Array:
  return jnp.where(allowed, logits, _NEVER)


def classification(outputs: Outputs, allowed: jax.Array) -> LossOutput:
  _, logits, targets, weights = outputs
  logits = masked(logits, allowed)
  accuracy = Mean(weights * (logits.argmax(axis=-1) == targets), weights)
  nats, _ = cross_entropy(logits, targets)
  return LossOutput(Mean(weights * nats, weights), {"accuracy": accuracy})
