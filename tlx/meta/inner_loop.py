"""The one inner loop."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from tlx.core import selectors
from tlx.core.checks import check_fields, require_at_least, require_positive
from tlx.core.selectors import Selector
from tlx.core.types import Batch, Context, Loss, Mean, Params
from tlx.meta.descent import Descent
from tlx.meta.differentiation import Differentiation, Exact


class Adapted(NamedTuple):
  params: Params
  observed: Any  # stacked, with a row for the parameters after each step


@dataclass(frozen=True)
class InnerLoop:
  """`steps` of an optax optimiser, as a differentiable function.

  The outer gradient reaches the starting parameters, and whatever the loss, the batch or the
  optimiser closes over.

  >>> fast = InnerLoop(steps=5, rate=0.1)(loss, params, support, context).params
  """

  steps: int = 1
  rate: float = 0.01
  optimizer: Callable[..., optax.GradientTransformation] = optax.sgd
  rate_factors: Mapping[str, float] | None = None  # by selector, such as {"readout/*": 100}
  microbatches: int = 1
  eval_steps: int | None = None  # in place of `steps`, when a method is evaluated or used

  def __post_init__(self) -> None:
    check_fields(self)
    require_positive(rate=self.rate)
    require_at_least(0, steps=self.steps, eval_steps=self.eval_steps)
    require_at_least(1, microbatches=self.microbatches)

  def __call__(
    self,
    loss: Loss,
    params: Params,
    batch: Batch | Callable[[jax.Array], Batch],
    context: Context = Context(),  # noqa: B008
    *,
    adapted: Selector = "*",
    differentiation: Differentiation = Exact(),  # noqa: B008
    optimizer: optax.GradientTransformation | None = None,
    observe: Callable[[Params], Any] = lambda params: None,
  ) -> Adapted:
    """All of `params`, after descending `loss` in those that `adapted` selects.

    Args:
      batch: one for every step, or a function of the step's number.
      optimizer: takes the place of the loop's own, for one that has learnt parts. It gets the
        adapting parameters, and the loss as `value`.
      observe: is called with all the parameters after each step.
    """
    selectors.select(params, list(self.rate_factors or ()))  # refuses a misspelt one
    fast, rest = selectors.split(jax.tree.map(jnp.asarray, params), adapted)

    def sums(fast: Params, number: jax.Array, part: jax.Array) -> Mean:
      rows = self._part(batch(number) if callable(batch) else batch, part)
      own = context.fold(number * self.microbatches + part)
      total, weight = map(jnp.sum, loss(selectors.merge(fast, rest), rows, own).loss)
      return Mean(total, weight.astype(total.dtype))

    descent = Descent(
      sums,
      optimizer or self.at_rate(self.rate),
      self.steps,
      self.microbatches,
      lambda fast: observe(selectors.merge(fast, rest)),
    )
    fast, observed = differentiation(descent, fast)
    return Adapted(selectors.merge(fast, rest), observed)

  def at_rate(self, rate: float) -> optax.GradientTransformation:
    """The loop's optimiser, with its `rate_factors`."""
    factors = [
      optax.masked(optax.scale(factor), functools.partial(selectors.matches, selector=selector))
      for selector, factor in (self.rate_factors or {}).items()
    ]
    return optax.chain(self.optimizer(learning_rate=rate), *factors)

  def with_rates(self, rates: Callable[[jax.Array], Params]) -> optax.GradientTransformation:
    """The loop's optimiser with a rate for each leaf or element, given the step's number."""

    def update(updates: Any, number: Any, params: Any = None) -> tuple[Any, Any]:
      return jax.tree.map(jnp.multiply, updates, rates(number)), number + 1

    scale = optax.GradientTransformation(lambda params: jnp.int32(0), update)
    return optax.chain(self.at_rate(1.0), scale)

  def _part(self, batch: Batch, part: jax.Array) -> Batch:
    def rows_of(array: jax.Array) -> jax.Array:
      padding = [(0, -len(array) % self.microbatches)] + [(0, 0)] * (array.ndim - 1)
      return jnp.pad(array, padding).reshape(self.microbatches, -1, *array.shape[1:])[part]

    return batch if self.microbatches == 1 else jax.tree.map(rows_of, batch)
