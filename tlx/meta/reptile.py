"""Reptile. Nichol et al. 2018, arXiv:1803.02999."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

from tlx.core.episodes import Episode
from tlx.core.errors import UserError
from tlx.core.types import Context, LossOutput, Mean, Params
from tlx.meta.base import Base
from tlx.meta.differentiation import Differentiation, FirstOrder
from tlx.meta.maml import MAML
from tlx.meta.method import model_part


@dataclass(frozen=True)
class Reptile(MAML):
  """Moves θ towards φ, which is θ trained on the support and then on the query.

  Its gradient, θ − φ, is that of ½‖θ − φ‖² with φ held still. The loss that it reports is the
  query's after the support alone. Outer SGD gives the paper's update.
  """

  differentiation: Differentiation = FirstOrder()  # noqa: RUF009

  def __post_init__(self) -> None:
    super().__post_init__()
    if not isinstance(self.differentiation, FirstOrder):
      raise UserError("Reptile does not differentiate its inner loop. Drop its differentiation.")
    if self.adapted != "*":
      raise UserError("Reptile learns only what adapts. Choose that with Run.trainable.")

  def loss(self, base: Base, params: Params, episode: Episode, context: Context) -> LossOutput:
    start = jax.lax.stop_gradient(params)
    fast = self.adapt(base, start, episode["support"], context.fold(0))
    output = self.score(base, start, fast, episode, context.fold(1))
    end = self.adapt(base, fast, episode["query"], context.fold(2))
    pull = optax.tree.norm(optax.tree.sub(model_part(params), end), squared=True) / 2
    weight = jnp.sum(output.loss.weight)
    total = jnp.sum(output.loss.total) + weight * (pull - jax.lax.stop_gradient(pull))
    return output._replace(loss=Mean(total, weight))
