"""The agent seam."""

import abc
from dataclasses import dataclass, field
from typing import ClassVar

import jax

from tlx.core.checks import check_fields, require_positive, require_unit
from tlx.core.errors import UserError
from tlx.core.types import Context, LossOutput, Params
from tlx.rl import rollouts
from tlx.rl.environment import Environment
from tlx.rl.policy import Policy
from tlx.rl.rollouts import Rollout, Task


@dataclass(frozen=True)
class Agent(abc.ABC):
  """A way to learn from reward, written for one task. tlx batches, shards and checkpoints it.

  A subclass is a frozen dataclass, whose fields are its settings.
  """

  has_critic: ClassVar[bool] = True
  copies_weights: ClassVar[bool] = False  # for each task, which limits how many run side by side

  discount: float = 0.99
  first_deviation: float = field(default=1.0, kw_only=True)  # of continuous actions; it is learnt

  def __post_init__(self) -> None:
    check_fields(self)
    require_unit(discount=self.discount)
    require_positive(first_deviation=self.first_deviation)

  @abc.abstractmethod
  def loss(self, policy: Policy, params: Params, task: Task, context: Context) -> LossOutput:
    """Plays, and gives a loss whose gradient improves the policy. The context has a key."""

  def frames(self, environment: Environment) -> int:
    """The steps that `loss` simulates."""
    return environment.longest

  @property
  def memory_width(self) -> int:
    return 0

  def play(self, policy: Policy, params: Params, task: Task, key: jax.Array) -> Rollout:
    return rollouts.play(policy, params, task, key)

  def scores(
    self, policy: Policy, params: Params, task: Task, key: jax.Array
  ) -> dict[str, jax.Array]:
    """For evaluation, stacked: after 0, 1, ... updates, or just once."""
    return jax.tree.map(lambda total: total[None], self.play(policy, params, task, key).totals())

  def adapt(self, policy: Policy, params: Params, task: Task, key: jax.Array) -> Params:
    raise UserError(
      f"{type(self).__name__} has no inner update. Call play or act, in which a recurrent agent "
      "adapts by its memory, or train further with this run as Run.model."
    )
