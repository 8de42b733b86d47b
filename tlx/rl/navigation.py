"""A point that must find a goal which it cannot see."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from tlx.core.checks import require_positive
from tlx.rl.environment import Episodic
from tlx.rl.spaces import Box


@dataclass(frozen=True)
class Navigation(Episodic):
  """The reward is minus the distance to the goal. A task is the goal, a pair of numbers.

  The defaults are those of the code of Finn et al. 2017, arXiv:1703.03400.
  """

  extent: float = 0.5  # goals are uniform within ± this, around the start
  speed: float = 0.1  # at most, along each axis
  tolerance: float = 0.01  # along each axis, within which the episode ends

  def __post_init__(self) -> None:
    super().__post_init__()
    require_positive(extent=self.extent, speed=self.speed, tolerance=self.tolerance)

  @property
  def default_params(self) -> jax.Array:
    return jnp.full(2, self.extent, jnp.float32)

  def draw(self, key: jax.Array) -> jax.Array:
    return jax.random.uniform(key, (2,), minval=-self.extent, maxval=self.extent)

  def action_space(self, params: Any) -> Box:
    return Box(-self.speed, self.speed, (2,))

  def begin(self, key: jax.Array, params: jax.Array) -> jax.Array:
    return jnp.zeros(2)

  def advance(
    self, key: jax.Array, state: jax.Array, action: jax.Array, params: jax.Array
  ) -> tuple[jax.Array, jax.Array, jax.Array, dict[str, Any]]:
    place = state + jnp.clip(action, -self.speed, self.speed)
    has_arrived = (jnp.abs(place - params) < self.tolerance).all()
    return place, -jnp.linalg.norm(place - params), has_arrived, {}
