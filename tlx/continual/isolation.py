"""Strategies that keep tasks from touching what is another's."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from tlx.continual.strategy import CLASSES, Lesson, Problem, Strategy, classification
from tlx.core.copies import copied
from tlx.core.types import LossOutput, Params


@dataclass(frozen=True)
class OwnWeights(Strategy):
  """Each task trains its own copy of all that trains: with a tuner, one adapter a task.

  Nothing is forgotten, and the task must be told.
  """

  def init(self, problem: Problem, trainable: Params) -> Params:
    return {f"task_{task}": copied(trainable) for task in range(problem.tasks)}

  def after_task(self, lesson: Lesson, state: Params) -> tuple[Params, Params]:
    def if_it_is(task: int, own: Params, other: Params) -> Params:
      return jax.tree.map(lambda a, b: jnp.where(lesson.task == task, a, b), own, other)

    last = lesson.problem.tasks - 1  # whose copy is still as it began
    kept = {
      f"task_{task}": if_it_is(task, lesson.trainable, state[f"task_{task}"])
      for task in range(last + 1)
    }
    return kept, if_it_is(last, lesson.trainable, state[f"task_{last}"])

  def in_use(self, trainable: Params, state: Params, task: int, done: int) -> Params:
    return trainable if task == done else state[f"task_{task}"]


@dataclass(frozen=True)
class OwnClasses(Strategy):
  """In training, only the classes of an example's own task compete, as in L2P.

  So new classes do not push the logits of the earlier ones down.
  """

  needs = CLASSES

  def own_loss(self, lesson: Lesson, state: Params) -> tuple[LossOutput, Params]:
    classes_TC, targets = jnp.asarray(lesson.problem.classes_TC), lesson.outputs.targets
    is_present = classes_TC[lesson.task, targets]  # or else it is rehearsed
    tasks = jnp.where(is_present, lesson.task, classes_TC.argmax(axis=0)[targets])
    return classification(lesson.outputs, classes_TC[tasks]), state
