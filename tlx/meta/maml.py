"""MAML, and the methods that differ from it only in how its inner loop is differentiated."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import optax

from tlx.core import selectors
from tlx.core.episodes import Episode
from tlx.core.errors import UserError
from tlx.core.selectors import Selector
from tlx.core.types import Batch, Context, LossOutput, Params
from tlx.meta.base import Base
from tlx.meta.differentiation import Differentiation, Exact, FirstOrder, Implicit
from tlx.meta.inner_loop import Adapted, InnerLoop
from tlx.meta.method import Method, model_part, prepend


@dataclass(frozen=True)
class MAML(Method):
  """The query's loss after descending the support's, from a start that is learnt.

  Finn et al. 2017, arXiv:1703.03400. A variant overrides `start` or `optimizer`.
  """

  inner: InnerLoop = InnerLoop()  # noqa: RUF009
  adapted: Selector = "*"
  differentiation: Differentiation = Exact()  # noqa: RUF009

  def start(self, base: Base, params: Params, support: Batch, context: Context) -> Params:
    """Where the inner loop begins."""
    return model_part(params)

  def optimizer(self, params: Params) -> optax.GradientTransformation | None:
    """The inner optimiser, if it has learnt parts."""
    return None

  def adapt(self, base: Base, params: Params, support: Batch, context: Context) -> Params:
    return self.descend(base, params, support, context).params

  def predict(
    self, base: Base, params: Params, state: Params, query: Batch, context: Context
  ) -> jax.Array:
    return base.outputs(state, query, context)

  def curve(self, base: Base, params: Params, episode: Episode, context: Context) -> LossOutput:
    def score(fast: Params) -> LossOutput:
      return self.score(base, params, fast, episode, context)

    before = score(self.start(base, params, episode["support"], context))
    return prepend(before, self.descend(base, params, episode["support"], context, score).observed)

  def descend(
    self,
    base: Base,
    params: Params,
    support: Batch,
    context: Context,
    observe: Callable[[Params], Any] = lambda fast: None,
  ) -> Adapted:
    return self.inner(
      base.loss,
      self.start(base, params, support, context),
      support,
      context,
      adapted=self.adapted,
      differentiation=self.differentiation,
      optimizer=self.optimizer(params),
      observe=observe,
    )

  def refuse(self, kind: type, reason: str) -> None:
    """For a `differentiation` under which something would silently never be learnt."""
    if isinstance(self.differentiation, kind):
      raise UserError(f"{type(self).__name__} cannot use {kind.__name__}, which {reason}.")

  def adapting(self, params: Params) -> Params:
    return selectors.split(model_part(params), self.adapted)[0]


@dataclass(frozen=True)
class FirstOrderMAML(MAML):
  """Applies the query's gradient at the adapted parameters to the initial ones."""

  differentiation: Differentiation = FirstOrder()  # noqa: RUF009


@dataclass(frozen=True)
class ImplicitMAML(MAML):
  """iMAML: memory that does not grow with the inner steps. Rajeswaran et al. 2019."""

  differentiation: Differentiation = Implicit()  # noqa: RUF009
