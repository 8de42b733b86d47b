"""Hyperparameters by gradient. Franceschi et al. 2018, arXiv:1806.04910."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.episodes import Episode
from tlx.core.errors import UserError, listing
from tlx.core.selectors import Selector
from tlx.core.types import Batch, Context, LossOutput, Mean, Params
from tlx.meta.base import Base
from tlx.meta.differentiation import FirstOrder, Implicit
from tlx.meta.inner_loop import Adapted
from tlx.meta.maml import MAML
from tlx.meta.method import OWN, model_part

_KINDS = ("rates", "examples", "tasks")


@dataclass(frozen=True)
class Hyperparameters(MAML):
  """Descends the validation loss that a short training run ends with, in that run's settings.

  Every run starts from the model's own weights, which never change. Its episodes are
  `data.Trials`. `learn` names any of:

  - "rates": one for each inner step, learnt as a logarithm;
  - "examples": a weight for each training example, from 0 to 2, which starts at 1;
  - "tasks": each task's share of the loss, a softmax that starts even.
  """

  learn: Sequence[str] = ("rates",)

  learnt: ClassVar[Selector] = f"{OWN}/*"

  def __post_init__(self) -> None:
    super().__post_init__()
    if not self.learn or set(self.learn) - set(_KINDS):
      raise UserError(f"Hyperparameters.learn takes {listing(_KINDS)}, not {list(self.learn)}.")
    if "rates" in self.learn:
      self.refuse(Implicit, "gives rates no gradient")
    if set(self.learn) != {"rates"}:
      self.refuse(FirstOrder, "gives the weights of examples and tasks no gradient")

  def init(self, base: Base, params: Params, key: jax.Array) -> Params:
    if not (sizes := base.spec.task_sizes):
      raise UserError("Hyperparameters learns from episodes of data.Trials.")
    if "tasks" in self.learn and len(sizes) < 2:
      raise UserError("Learning the shares of tasks needs a mixture of at least two.")
    counts = {"rates": self.inner.steps, "examples": sum(sizes.values()), "tasks": len(sizes)}
    return {kind: jnp.zeros(counts[kind], jnp.float32) for kind in self.learn}

  def values(self, params: Params) -> dict[str, jax.Array]:
    """The learnt rates, example weights and task shares."""
    meanings: dict[str, Callable[[jax.Array], jax.Array]] = {
      "rates": lambda x: self.inner.rate * jnp.exp(x),
      "examples": lambda x: 2 * jax.nn.sigmoid(x),
      "tasks": jax.nn.softmax,
    }
    return {kind: meanings[kind](params[OWN][kind]) for kind in self.learn}

  def report(self, base: Base, params: Params) -> dict[str, jax.Array]:
    values = self.values(params)
    rates = {f"rate/{step}": rate for step, rate in enumerate(values.get("rates", ()), start=1)}
    shares = zip(base.spec.task_sizes, values.get("tasks", ()), strict=False)
    return rates | {f"share/{task}": share for task, share in shares}

  def score(
    self, base: Base, params: Params, state: Any, episode: Episode, context: Context
  ) -> LossOutput:
    one_batch = jax.tree.map(lambda batches: batches[0], episode["support"])  # for batch norm
    return super().score(base, params, state, {**episode, "support": one_batch}, context)

  def descend(
    self,
    base: Base,
    params: Params,
    support: Batch,
    context: Context,
    observe: Callable[[Params], Any] = lambda fast: None,
  ) -> Adapted:
    values, ends = self.values(params), np.cumsum(list(base.spec.task_sizes.values()))

    def weighted(fast: Params, batch: Batch, context: Context) -> LossOutput:
      total, weight = base.loss(fast, batch, context).loss
      if "examples" in values:
        total *= values["examples"][batch["numbers"]]
      if "tasks" in values:  # each task gives as many examples as any other
        total *= len(ends) * values["tasks"][jnp.searchsorted(ends, batch["numbers"], "right")]
      return LossOutput(Mean(total, weight))

    def rates(step: jax.Array) -> Params:
      rate = jnp.take(values["rates"], step, mode="clip") if "rates" in values else self.inner.rate
      return jax.tree.map(lambda _: rate, self.adapting(params))

    return self.inner(
      weighted,
      model_part(params),
      lambda step: jax.tree.map(lambda batches: batches[step % len(batches)], support),
      context,
      adapted=self.adapted,
      differentiation=self.differentiation,
      optimizer=self.inner.with_rates(rates),
      observe=observe,
    )
