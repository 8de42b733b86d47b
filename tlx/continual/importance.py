"""Penalties that hold each parameter where the last task left it, by how much it mattered."""

import abc
import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

from tlx.continual.strategy import ANY, OUTPUTS, Lesson, Problem, Strategy, masked
from tlx.core.checks import require_at_least, require_positive
from tlx.core.copies import copied
from tlx.core.errors import UserError
from tlx.core.types import Batch, Context, Params


@dataclass(frozen=True)
class _Anchored(Strategy, abc.ABC):
  """(strength / 2) · Σ importance · (θ − anchor)², with one anchor however many tasks there are.

  A task's importance is a mean over `examples`, each with a gradient of its own. It is added to
  `decay` times that of the earlier tasks. Huszár 2018, arXiv:1712.03847.
  """

  strength: float
  examples: int = 512
  decay: float = 1.0

  reads_logits = True

  def __post_init__(self) -> None:
    super().__post_init__()
    require_positive(strength=self.strength, decay=self.decay)
    require_at_least(1, examples=self.examples)
    if self.decay > 1:
      raise UserError(f"decay multiplies earlier importances, so it is at most 1: {self.decay}.")

  @abc.abstractmethod
  def importance(self, one: Lesson, key: jax.Array) -> Params:
    """For a batch of one example."""

  def init(self, problem: Problem, trainable: Params) -> Params:
    return {"anchor": copied(trainable), "importance": optax.tree.zeros_like(trainable)}

  def penalty(self, trainable: Params, state: Params) -> jax.Array:
    def own(now: jax.Array, anchor: jax.Array, importance: jax.Array) -> jax.Array:
      return jnp.vdot(now - anchor, importance * (now - anchor), precision="highest")

    costs = jax.tree.map(own, trainable, state["anchor"], state["importance"])
    return self.strength / 2 * jnp.stack(jax.tree.leaves(costs)).sum()

  def after_task(self, lesson: Lesson, state: Params) -> tuple[Params, Params]:
    count, context = len(jax.tree.leaves(lesson.batch)[0]), lesson.context

    def add(index: int, total: Params) -> Params:
      row: Batch = jax.tree.map(lambda rows: rows[index][None], lesson.batch)
      one = dataclasses.replace(lesson, batch=row, context=context._replace(key=None))
      return optax.tree.add(total, self.importance(one, Context.fold(context, index).key))  # type: ignore[arg-type]

    total = jax.lax.fori_loop(0, count, add, optax.tree.zeros_like(lesson.trainable))
    importance = optax.tree.add_scale(
      optax.tree.scale(self.decay, state["importance"]), 1 / count, total
    )
    return {"anchor": copied(lesson.trainable), "importance": importance}, lesson.trainable


@dataclass(frozen=True)
class EWC(_Anchored):
  """Importance is the diagonal of the Fisher information. Kirkpatrick et al. 2017.

  It is taken under the model's own predictions, by one random projection for each example, which
  is unbiased. The `empirical` one squares the loss's gradient, and is the only one for episodes.
  """

  strength: float = 1000.0
  empirical: bool = False

  needs = ANY

  def importance(self, one: Lesson, key: jax.Array) -> Params:
    def value(trainable: Params) -> jax.Array:
      lesson = dataclasses.replace(one, trainable=trainable)
      if self.empirical or not one.problem.outputs:
        return lesson.plain_loss().loss.total.sum()
      logits = masked(lesson.outputs.logits, lesson.allowed)
      roots = jax.lax.stop_gradient(jnp.sqrt(jax.nn.softmax(logits)))
      signs = jax.random.rademacher(key, logits.shape, logits.dtype)
      terms = roots * signs * jax.nn.log_softmax(logits)
      return jnp.sum(lesson.outputs.weights * terms.sum(axis=-1))

    return jax.tree.map(jnp.square, jax.grad(value)(one.trainable))


@dataclass(frozen=True)
class MAS(_Anchored):
  """Importance is |∂‖logits‖² / ∂θ|. Aljundi et al. 2018, arXiv:1711.09601."""

  strength: float = 1.0

  needs = OUTPUTS

  def importance(self, one: Lesson, key: jax.Array) -> Params:
    def value(trainable: Params) -> jax.Array:
      lesson = dataclasses.replace(one, trainable=trainable)
      squares = jnp.where(lesson.allowed, lesson.outputs.logits, 0) ** 2
      return jnp.sum(lesson.outputs.weights * squares.sum(axis=-1))

    return jax.tree.map(jnp.abs, jax.grad(value)(one.trainable))
