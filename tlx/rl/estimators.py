"""Ways to estimate the gradient of a return that follows a policy-gradient update.

All make the same update. They differ in how they credit the first policy for having drawn the
rollouts that the update was made from. Their arguments are `scores`: log-densities less their own
values, which are zero but have the log-densities' derivatives.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from tlx.core.checks import check_fields, require_unit
from tlx.rl.returns import discounted_sums


@dataclass(frozen=True)
class Estimator:
  trials: ClassVar[int] = 1  # independent adaptations to each task

  def credited(self, advantages_NT: jax.Array, scores_NT: jax.Array, discount: float) -> jax.Array:
    """The inner advantages, with a derivative in the weights that drew their rollouts."""
    return advantages_NT

  def shares(self, scores_NT: jax.Array) -> jax.Array:
    """A weight of 1 for each rollout, with such a derivative, for the sums that scale an update."""
    return jnp.ones((len(scores_NT), 1))

  def for_sampling(self, scores_K: jax.Array, returns_K: jax.Array) -> jax.Array:
    """A further outer term, from each trial's score of all its inner rollouts and its return."""
    return jnp.zeros(())


@dataclass(frozen=True)
class Naive(Estimator):
  """Differentiates the update with its rollouts held fixed, as Finn et al. 2017 did.

  It gives no such credit, and stays biased however many rollouts there are.
  """


@dataclass(frozen=True)
class Unbiased(Estimator):
  """Adds ∇log p(inner rollouts) · return. Al-Shedivat et al. 2018, arXiv:1710.03641.

  This is unbiased for any inner update and any number of rollouts. Each task is adapted to twice,
  so that one trial's return is a baseline for the other's.
  """

  trials: ClassVar[int] = 2

  def for_sampling(self, scores_K: jax.Array, returns_K: jax.Array) -> jax.Array:
    return jnp.mean(scores_K * (returns_K - returns_K[::-1]))


@dataclass(frozen=True)
class DiCE(Estimator):
  """Estimates the mean update's Jacobian without bias. Foerster et al. 2018, arXiv:1802.05098.

  It is written out to first order, which unlike their operator holds for any inner discount too.
  The meta-gradient's bias then vanishes as the rollouts grow in number. A `decay` below 1 forgets
  distant actions, for less variance and some bias (Farquhar et al. 2019, arXiv:1909.10549), and 0
  is ProMP's LVC (Rothfuss et al. 2019, arXiv:1810.06784).
  """

  decay: float = 1.0

  def __post_init__(self) -> None:
    check_fields(self)
    require_unit(decay=self.decay)

  def credited(self, advantages_NT: jax.Array, scores_NT: jax.Array, discount: float) -> jax.Array:
    # Earlier actions decide whether a step is reached, and later ones what follows it.
    earlier_NT = discounted_sums(scores_NT.T[::-1], self.decay)[::-1].T - scores_NT
    own_and_later_NT = discounted_sums((scores_NT * advantages_NT).T, discount * self.decay).T
    return advantages_NT * (1 + earlier_NT) + own_and_later_NT

  def shares(self, scores_NT: jax.Array) -> jax.Array:
    scores_N1 = scores_NT.sum(axis=1, keepdims=True)
    return 1 + self.decay * (scores_N1 - scores_N1.mean())  # uncentred, they would add only noise
