"""The meta-learner seam."""

import abc
import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from tlx.core.checks import check_fields
from tlx.core.episodes import TEXT, Episode
from tlx.core.selectors import Selector
from tlx.core.types import Batch, Context, LossOutput, Params
from tlx.meta.base import Base
from tlx.meta.inner_loop import InnerLoop

OWN = "meta"
"""Where a method's own parameters lie, among the model's."""


@dataclass(frozen=True)
class Method(abc.ABC):
  """A meta-learner. Write `adapt` and `predict` for one episode; training and use both call them.

  A subclass is a frozen dataclass, whose fields are its settings.
  """

  learnt: ClassVar[Selector] = "*"  # which of `params` the outer loop moves

  def __post_init__(self) -> None:
    check_fields(self)

  def init(self, base: Base, params: Params, key: jax.Array) -> Params:
    """Parameters of the method's own, which it then finds in `params["meta"]`."""
    return {}

  @abc.abstractmethod
  def adapt(self, base: Base, params: Params, support: Batch, context: Context) -> Any:
    """The task's state: any pytree of arrays."""

  @abc.abstractmethod
  def predict(
    self, base: Base, params: Params, state: Any, query: Batch, context: Context
  ) -> jax.Array:
    """Outputs like those of `base.outputs`."""

  def loss(self, base: Base, params: Params, episode: Episode, context: Context) -> LossOutput:
    """What the outer loop descends."""
    state = self.adapt(base, params, episode["support"], context.fold(0))
    return self.score(base, params, state, episode, context.fold(1))

  def curve(self, base: Base, params: Params, episode: Episode, context: Context) -> LossOutput:
    """The query's scores for evaluation, stacked: after 0, 1, ... inner steps, or at the end."""
    return jax.tree.map(lambda leaf: leaf[None], Method.loss(self, base, params, episode, context))

  def report(self, base: Base, params: Params) -> dict[str, jax.Array]:
    """Learnt numbers to add to the log and the results."""
    return {}

  def score(
    self, base: Base, params: Params, state: Any, episode: Episode, context: Context
  ) -> LossOutput:
    """The query's loss. `predict` sees neither the answers nor, unasked, the other queries."""
    query = episode["query"]
    hidden = {"targets"} if base.spec.kind != TEXT else set()  # a decoder reads them as it goes
    inputs = {name: array for name, array in query.items() if name not in hidden}
    outputs = self.predict(base.given(episode["support"]), params, state, inputs, context)
    return base.criterion(outputs, query)

  def for_use(self) -> Self:
    """With `eval_steps` in each of its inner loops."""
    changes: dict[str, Any] = {
      name: dataclasses.replace(loop, steps=loop.eval_steps)
      for name, loop in self._inner_loops().items()
      if loop.eval_steps is not None
    }
    return dataclasses.replace(self, **changes)

  @property
  def row_multiple(self) -> int:
    """Packed text must split into its inner loops' micro-batches."""
    return math.lcm(*(loop.microbatches for loop in self._inner_loops().values()))

  def _inner_loops(self) -> dict[str, InnerLoop]:
    return {name: value for name, value in vars(self).items() if isinstance(value, InnerLoop)}


def model_part(params: Params) -> Params:
  """Without the method's own parameters."""
  return {name: part for name, part in params.items() if name != OWN}


def prepend(first: Any, stacked: Any) -> Any:
  return jax.tree.map(lambda one, rest: jnp.concatenate([one[None], rest]), first, stacked)
