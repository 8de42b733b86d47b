"""MAML with policy gradients."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from tlx.core import selectors
from tlx.core.checks import require_at_least, require_positive, require_unit
from tlx.core.errors import UserError, suggest
from tlx.core.selectors import Selector
from tlx.core.types import Context, LossOutput, Mean, Params
from tlx.meta import InnerLoop, curvature, replay
from tlx.meta.descent import Descent, State
from tlx.rl.agent import Agent
from tlx.rl.baselines import BASELINES
from tlx.rl.environment import Environment
from tlx.rl.estimators import DiCE, Estimator
from tlx.rl.policy import Policy
from tlx.rl.returns import discounted_sums
from tlx.rl.rollouts import Rollout, Task

Collect = Callable[[Params, Any], Rollout]
"""From a policy's parameters, and the number of updates that led to them, to its rollouts."""


@dataclass(frozen=True)
class PolicyMAML(Agent):
  """The return after `inner.steps` policy-gradient updates, each from fresh `rollouts`.

  Finn et al. 2017, arXiv:1703.03400, with the run's optimiser in place of TRPO. Each step's
  advantage is weighted by discountᵗ, so that gradients are those of the discounted return. An
  update is a mean over the steps that were played.
  """

  has_critic: ClassVar[bool] = False
  copies_weights: ClassVar[bool] = True

  inner: InnerLoop = InnerLoop(rate=0.1)  # noqa: RUF009
  rollouts: int = 20
  estimator: Estimator = DiCE()  # noqa: RUF009
  baseline: str = "linear"
  inner_discount: float | None = None  # if given, the update uses it, and weighs all steps alike
  normalised: bool = True  # the inner advantages, to a mean square of 1
  adapted: Selector = "*"
  later_rate_share: float = 1.0  # of the inner rate, for updates after the first

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(2, rollouts=self.rollouts)
    require_unit(inner_discount=self.inner_discount or 0)
    require_positive(later_rate_share=self.later_rate_share)
    if self.baseline not in BASELINES:
      raise UserError(f"Unknown baseline {self.baseline!r}. {suggest(self.baseline, BASELINES)}")
    if self.inner.microbatches != 1:
      raise UserError("PolicyMAML does not split an update. Set Run.microbatches instead.")

  def frames(self, environment: Environment) -> int:
    return self.estimator.trials * (self.inner.steps + 1) * self.rollouts * environment.longest

  def loss(self, policy: Policy, params: Params, task: Task, context: Context) -> LossOutput:
    def collector(trial: jax.Array) -> Collect:
      return functools.partial(self._collect, policy, task, context.fold(trial).key)

    return self.objective(policy, params, collector)

  def objective(
    self, policy: Policy, params: Params, collector: Callable[[jax.Array], Collect]
  ) -> LossOutput:
    """Minus the discounted return after adapting, with the estimator's gradient."""

    def trial(number: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, dict[str, jax.Array]]:
      collect, steps = collector(number), self.inner.steps
      fast, (scores_S, earlier) = self._descend(policy, params, collect, steps)
      query = collect(fast, steps)
      gain = (_scores(policy, fast, query) * self._advantages(query)).sum(axis=1).mean()
      metrics = _means(query) | ({"step_0/return": earlier["return"][0]} if steps else {})
      return gain, scores_S.sum(), _returns(query, self.discount)[:, 0].mean(), metrics

    gains_K, scores_K, returns_K, metrics = jax.vmap(trial)(jnp.arange(self.estimator.trials))
    total = jnp.mean(returns_K + gains_K) + self.estimator.for_sampling(scores_K, returns_K)
    one = jnp.ones(())
    return LossOutput(Mean(-total, one), {name: Mean(x.mean(), one) for name, x in metrics.items()})

  def adapt(self, policy: Policy, params: Params, task: Task, key: jax.Array) -> Params:
    collect = functools.partial(self._collect, policy, task, key)
    return self._descend(policy, params, collect, self._steps_in_use)[0]

  def scores(
    self, policy: Policy, params: Params, task: Task, key: jax.Array
  ) -> dict[str, jax.Array]:
    collect = functools.partial(self._collect, policy, task, key)
    # An update's rollouts score the one before it, so there is one more than is used.
    return self._descend(policy, params, collect, self._steps_in_use + 1)[1][1]

  @property
  def _steps_in_use(self) -> int:
    return self.inner.steps if self.inner.eval_steps is None else self.inner.eval_steps

  def _collect(
    self, policy: Policy, task: Task, key: Any, params: Params, number: jax.Array | int
  ) -> Rollout:
    keys = jax.random.split(jax.random.fold_in(key, number), self.rollouts)
    return jax.vmap(lambda key: self.play(policy, jax.lax.stop_gradient(params), task, key))(keys)

  def _descend(
    self, policy: Policy, params: Params, collect: Collect, steps: int
  ) -> tuple[Params, Any]:
    """The last parameters, and for each update its rollouts' summed score and mean totals."""
    selectors.select(params, list(self.inner.rate_factors or ()))  # refuses a misspelt one
    fast, rest = selectors.split(params, self.adapted)

    def rates(number: jax.Array) -> Params:
      rate = self.inner.rate * jnp.where(number > 0, self.later_rate_share, 1)
      return jax.tree.map(lambda _: rate, fast)

    def update(state: State, number: jax.Array) -> tuple[State, Any]:
      before = selectors.merge(state.params, rest)
      support = collect(before, number)
      advantages_NT = self._advantages(support, self.inner_discount)
      scores_NT = _scores(policy, before, support)
      shares_NT = self.estimator.shares(scores_NT) * support.weights
      if self.normalised:
        advantages_NT *= jax.lax.rsqrt(jnp.average(advantages_NT**2, weights=shares_NT) + 1e-12)
      credited_NT = (
        self.estimator.credited(advantages_NT, scores_NT, still_to_apply) / shares_NT.sum()
      )

      def sums(fast: Params, *_: jax.Array) -> Mean:
        gains_NT = _scores(policy, selectors.merge(fast, rest), support) * credited_NT
        return Mean(-gains_NT.sum(), jnp.ones(()))

      step = Descent(sums, optimizer, 1, 1, lambda _: None).step(curvature.plain)
      return step(state, number)[0], (scores_NT.sum(), _means(support))

    optimizer = self.inner.with_rates(rates)
    # Advantages that are weighted by time already hold the discount between two steps.
    still_to_apply = 1.0 if self.inner_discount is None else self.inner_discount
    last, seen = replay.scan(update, State(fast, optimizer.init(fast)), range(steps))
    return selectors.merge(last.params, rest), seen

  def _advantages(self, rollouts: Rollout, discount: float | None = None) -> jax.Array:
    """Under this `discount`, or else under the agent's and weighted by time."""
    returns_NT = _returns(rollouts, self.discount if discount is None else discount)
    by_time = self.discount ** jnp.arange(returns_NT.shape[1]) if discount is None else 1
    baselines_NT = BASELINES[self.baseline](rollouts, returns_NT)
    return by_time * rollouts.weights * (returns_NT - baselines_NT)


def _returns(rollouts: Rollout, discount: float) -> jax.Array:
  return discounted_sums((rollouts.weights * rollouts.rewards).T, discount).T


def _scores(policy: Policy, params: Params, rollouts: Rollout) -> jax.Array:
  outputs = policy(params, rollouts.observations).outputs
  log_densities_NT = rollouts.weights * policy.actions.log_density(outputs, rollouts.actions)
  return log_densities_NT - jax.lax.stop_gradient(log_densities_NT)


def _means(rollouts: Rollout) -> dict[str, jax.Array]:
  return jax.tree.map(jnp.mean, rollouts.totals())
