"""A classifier that answers from its nearest memory. Kaiser et al. 2017, arXiv:1703.03129."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import struct

from tlx.continual.strategy import CLASSES, Lesson, Outputs, Problem, Strategy
from tlx.core.checks import require_at_least, require_positive
from tlx.core.precision import matmul
from tlx.core.types import LossOutput, Mean, Params
from tlx.models.backbones import unit

_EMPTY, _SHARPNESS = -1, 40.0


class Nearest(struct.PyTreeNode):
  """In place of a classifier's kernel: each class's logit is from its nearest key."""

  keys_MD: jax.Array
  values_M: jax.Array
  classes: int = struct.field(pytree_node=False)

  def project(self, x_ND: jax.Array, dtype: str) -> jax.Array:
    cosines_MN = matmul(self.keys_MD, unit(x_ND), "float32", transpose_b=True)
    best_CN = jax.ops.segment_max(cosines_MN, self.values_M, self.classes)
    return _SHARPNESS * jnp.maximum(best_CN, -1).T


@dataclass(frozen=True)
class KeyValueMemory(Strategy):
  """`size` pairs of features and a class. The features learn by a `margin` between neighbours.

  An example whose nearest key has its class is averaged into that. Any other takes the oldest slot.
  """

  size: int = 8192
  margin: float = 0.1

  needs = CLASSES

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, size=self.size)
    require_positive(margin=self.margin)

  def init(self, problem: Problem, trainable: Params) -> Params:
    return {
      "keys": jnp.zeros((self.size, problem.width), jnp.float32),
      "values": jnp.full(self.size, _EMPTY, jnp.int32),
      "ages": jnp.ones(self.size, jnp.int32),
    }

  def own_loss(self, lesson: Lesson, state: Params) -> tuple[LossOutput, Params]:
    features, _, targets, weights = lesson.outputs
    queries_ND, targets_N = unit(features).reshape(targets.size, -1), targets.ravel()
    cosines_NM = matmul(queries_ND, state["keys"], "float32", transpose_b=True)
    is_right_NM, is_filled_M = state["values"] == targets_N[:, None], state["values"] != _EMPTY

    def nearest(among_NM: jax.Array) -> jax.Array:  # 0 if there is none
      return jnp.where(among_NM.any(axis=1), jnp.where(among_NM, cosines_NM, -2).max(axis=1), 0)

    gaps_N = nearest(is_filled_M & ~is_right_NM) - nearest(is_right_NM)
    losses = jax.nn.relu(gaps_N + self.margin).reshape(targets.shape)
    slots_N = jnp.where(is_filled_M, cosines_NM, -2).argmax(axis=1)
    hits_N = state["values"][slots_N] == targets_N
    accuracy = Mean(weights * hits_N.reshape(targets.shape), weights)
    seen = (jax.lax.stop_gradient(queries_ND), targets_N, weights.ravel() > 0)
    output = LossOutput(Mean(weights * losses, weights), {"accuracy": accuracy})
    return output, self._written(state, *seen, slots_N, hits_N)

  def logits(self, outputs: Outputs, state: Params) -> jax.Array:
    memory = Nearest(state["keys"], state["values"], outputs.logits.shape[-1])
    rows_ND = outputs.features.reshape(outputs.targets.size, -1)
    return memory.project(rows_ND, "float32").reshape(outputs.logits.shape)

  def _written(
    self,
    state: Params,
    queries_ND: jax.Array,
    targets_N: jax.Array,
    is_real_N: jax.Array,
    nearest_N: jax.Array,
    hits_N: jax.Array,
  ) -> Params:
    """A slot beyond the last stands for none."""
    kept_N = jnp.where(is_real_N & hits_N, nearest_N, self.size)
    ages_M = (state["ages"] + 1).at[kept_N].set(0, mode="drop")
    is_new_N = is_real_N & ~hits_N
    oldest = jax.lax.top_k(ages_M, min(len(targets_N), self.size))[1]
    free_N = oldest.at[jnp.cumsum(is_new_N) - 1].get(mode="fill", fill_value=self.size)
    new_N = jnp.where(is_new_N, free_N, self.size)
    keys_MD = state["keys"].at[kept_N].add(queries_ND, mode="drop")
    keys_MD = keys_MD.at[kept_N].set(unit(keys_MD[kept_N]), mode="drop")
    return {
      "keys": keys_MD.at[new_N].set(queries_ND, mode="drop"),
      "values": state["values"].at[new_N].set(targets_N, mode="drop"),
      "ages": ages_M.at[new_N].set(0, mode="drop"),
    }
