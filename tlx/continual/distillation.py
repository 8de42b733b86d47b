"""Losses that keep a model near the one that the last task ended with, on the present inputs."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from tlx.continual.strategy import OUTPUTS, Lesson, Problem, Strategy, masked
from tlx.core.checks import require_positive
from tlx.core.copies import copied
from tlx.core.types import Params
from tlx.models.backbones import unit


@dataclass(frozen=True)
class _Distilled(Strategy):
  strength: float

  needs = OUTPUTS

  def __post_init__(self) -> None:
    super().__post_init__()
    require_positive(**vars(self))

  def init(self, problem: Problem, trainable: Params) -> Params:
    return copied(trainable)

  def after_task(self, lesson: Lesson, state: Params) -> tuple[Params, Params]:
    return copied(lesson.trainable), lesson.trainable


@dataclass(frozen=True)
class LwF(_Distilled):
  """T² · KL(earlier ‖ present) over the earlier classes, at temperature T. Li and Hoiem 2016.

  Where the task is told, it is the mean over the earlier tasks, each among its own classes.
  """

  strength: float = 1.0
  temperature: float = 2.0

  reads_logits = True

  def added_loss(self, lesson: Lesson, state: Params) -> jax.Array:
    problem, task = lesson.problem, lesson.task
    if problem.classes_TC is None:
      groups_GC = (task > 0).reshape(1, 1)
    else:
      groups_GC = problem.classes_TC & (jnp.arange(problem.tasks)[:, None] < task)
      groups_GC = groups_GC if problem.is_told else groups_GC.any(axis=0, keepdims=True)
    now, before = (
      jax.nn.log_softmax(masked(each.outputs.logits[..., None, :] / self.temperature, groups_GC))
      for each in (lesson, _earlier(lesson, state))
    )
    nats = jnp.sum(jnp.exp(before) * (before - now), axis=(-2, -1))
    groups = jnp.maximum(groups_GC.any(axis=1).sum(), 1)
    return self.strength * self.temperature**2 * nats / groups


@dataclass(frozen=True)
class LUCIR(_Distilled):
  """The less-forget term: 1 − cos(earlier features, present features). Hou et al. 2019."""

  strength: float = 5.0

  def added_loss(self, lesson: Lesson, state: Params) -> jax.Array:
    now, before = (unit(each.outputs.features) for each in (lesson, _earlier(lesson, state)))
    return self.strength * _growth(lesson, of_all=False) * (1 - jnp.sum(now * before, axis=-1))


@dataclass(frozen=True)
class PODNet(_Distilled):
  """Distances between the two models' pooled layers, and between their features.

  Douillard et al. 2020, arXiv:2004.13513. A layer's squares are pooled over an example's tokens.
  """

  strength: float = 3.0
  flat: float = 1.0  # the weight of the features, which is LUCIR's term

  def added_loss(self, lesson: Lesson, state: Params) -> jax.Array:
    earlier, layers = _earlier(lesson, state), lesson.problem.layers
    assert layers
    pooled = (layers(each.trainable, lesson.batch, earlier.context) for each in (lesson, earlier))
    distances = [
      jnp.sqrt(jnp.sum((unit(now) - unit(before)) ** 2, axis=-1) + 1e-12)
      for now, before in zip(*pooled, strict=True)
    ]
    cosines = jnp.sum(unit(lesson.outputs.features) * unit(earlier.outputs.features), axis=-1)
    spatial = jnp.stack(distances).mean(axis=0)
    return _growth(lesson, of_all=True) * (self.strength * spatial + self.flat * (1 - cosines))


def _earlier(lesson: Lesson, trainable: Params) -> Lesson:
  """It has no dropout."""
  return dataclasses.replace(lesson, trainable=trainable, context=lesson.context._replace(key=None))


def _growth(lesson: Lesson, of_all: bool) -> jax.Array:
  """√(earlier classes / new ones), or all so far in place of the earlier. It is 0 at first.

  Tasks stand in for classes where there are none, or where all tasks have the same.
  """
  classes_TC, task = lesson.problem.classes_TC, lesson.task
  ratio = task + of_all
  if classes_TC is not None and not classes_TC.all():
    known_C = (classes_TC & (jnp.arange(len(classes_TC))[:, None] < task + of_all)).any(axis=0)
    ratio = known_C.sum() / jnp.asarray(classes_TC)[task].sum()
  return (task > 0) * jnp.sqrt(ratio)
