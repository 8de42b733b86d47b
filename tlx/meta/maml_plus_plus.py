"""MAML++. Antoniou et al. 2019, arXiv:1810.09502."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

from tlx.core.checks import require_at_least
from tlx.core.episodes import Episode
from tlx.core.types import Context, LossOutput, Mean, Params
from tlx.meta.base import Base
from tlx.meta.differentiation import Implicit
from tlx.meta.maml import MAML
from tlx.meta.method import OWN


@dataclass(frozen=True)
class MAMLPlusPlus(MAML):
  """MAML with a learnt rate for each parameter array and inner step, and a multi-step loss.

  The query's loss after every inner step counts, equally at first. Over `anneal_steps` outer steps
  all but 3% of the weight moves to the last. The paper's per-step batch norm and its first-order
  opening are left out.
  """

  anneal_steps: int = 1000

  def __post_init__(self) -> None:
    super().__post_init__()
    self.refuse(Implicit, "gives the inner optimiser no gradient")
    require_at_least(1, anneal_steps=self.anneal_steps, steps=self.inner.steps)

  def init(self, base: Base, params: Params, key: jax.Array) -> Params:
    rates_S = jnp.full(self.inner.steps, self.inner.rate, jnp.float32)
    return {"rates": jax.tree.map(lambda _: rates_S, self.adapting(params))}

  def optimizer(self, params: Params) -> optax.GradientTransformation:
    def rates(step: jax.Array) -> Params:  # steps beyond those of training repeat the last rate
      return jax.tree.map(lambda each: jnp.take(each, step, mode="clip"), params[OWN]["rates"])

    return self.inner.with_rates(rates)

  def loss(self, base: Base, params: Params, episode: Episode, context: Context) -> LossOutput:
    def score(fast: Params) -> LossOutput:
      return self.score(base, params, fast, episode, context.fold(1))

    scores = self.descend(base, params, episode["support"], context.fold(0), score).observed
    last = jax.tree.map(lambda leaf: leaf[-1], scores)
    early = jnp.maximum(1 - context.step / self.anneal_steps, 0.03)
    total = early * scores.loss.total.mean(axis=0) + (1 - early) * last.loss.total
    return last._replace(loss=Mean(total, last.loss.weight))
