"""The loss that actor-critics share, and the recurrent one that learns to learn."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from tlx.core.checks import require_at_least, require_positive, require_unit
from tlx.core.types import Context, LossOutput, Mean, Params
from tlx.rl import rollouts
from tlx.rl.agent import Agent
from tlx.rl.environment import Environment
from tlx.rl.policy import Policy
from tlx.rl.returns import Targets, vtrace
from tlx.rl.rollouts import Rollout, Task


@dataclass(frozen=True)
class ActorCritic(Agent):
  trace_decay: float = 1.0  # λ
  value_weight: float = 0.5
  entropy_weight: float = 0.01
  entropy_steps: int | None = None  # over which that weight falls to 0. By default it stays

  def __post_init__(self) -> None:
    super().__post_init__()
    require_unit(trace_decay=self.trace_decay)
    require_positive(value_weight=self.value_weight)
    require_at_least(0, entropy_weight=self.entropy_weight)  # type: ignore[arg-type]
    require_at_least(1, entropy_steps=self.entropy_steps)

  def criterion(self, rollout: Rollout, targets: Targets, step: jax.Array | int) -> LossOutput:
    """−advantage · log π, plus half the critic's squared error, less the entropy, each weighted."""
    share = jnp.maximum(1 - step / self.entropy_steps, 0) if self.entropy_steps else 1
    errors_T, weights_T = (targets.values - rollout.values) ** 2, rollout.weights
    losses_T = -targets.advantages * rollout.log_densities + self.value_weight / 2 * errors_T
    losses_T -= share * self.entropy_weight * rollout.entropies
    loss, entropy, error = (
      Mean(weights_T @ each, weights_T.sum()) for each in (losses_T, rollout.entropies, errors_T)
    )
    return LossOutput(loss, {"entropy": entropy, "value_error": error})


@dataclass(frozen=True)
class RecurrentActorCritic(ActorCritic):
  """An LSTM that is told its last action and reward, and so learns a task in its state.

  Wang et al. 2017, arXiv:1611.05763. The state lasts for `episodes` of one task, whose rewards
  count as one return, as in RL² (Duan et al. 2016, arXiv:1611.02779).
  """

  width: int = 48
  episodes: int = 1

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, width=self.width, episodes=self.episodes)

  @property
  def memory_width(self) -> int:
    return self.width

  def frames(self, environment: Environment) -> int:
    return self.episodes * environment.longest

  def play(self, policy: Policy, params: Params, task: Task, key: jax.Array) -> Rollout:
    return rollouts.play(policy, params, task, key, self.episodes)

  def loss(self, policy: Policy, params: Params, task: Task, context: Context) -> LossOutput:
    assert context.key is not None
    rollout = self.play(policy, params, task, context.key)
    values_T, rewards_T = rollout.weights * rollout.values, rollout.weights * rollout.rewards
    next_values_T = jnp.append(values_T[1:], 0)
    targets = vtrace(
      values_T, next_values_T, rewards_T, discounts=self.discount, decay=self.trace_decay
    )
    loss, metrics, _ = self.criterion(rollout, targets, context.step)
    totals = {name: Mean(total, jnp.ones(())) for name, total in rollout.totals().items()}
    return LossOutput(loss, {**metrics, **totals})
