"""Low-rank adaptation. Hu et al. 2021, arXiv:2106.09685."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from tlx.core import selectors
from tlx.core.checks import require_at_least, require_positive
from tlx.core.precision import matmul
from tlx.core.selectors import Selector
from tlx.core.types import Params
from tlx.layers.additions import dense, project
from tlx.models.family import Recipe
from tlx.tuning.gates import Gateable
from tlx.tuning.tuner import (
  LAYER_KERNELS,
  ScaledStart,
  kernels,
  key_for,
  rewritten,
  uniform,
  without,
)


class LowRank(Gateable):
  """W + AB, applied without being formed, so that W needs no gradient."""

  kernel: Any
  a: jax.Array
  b: jax.Array

  def project(self, x: jax.Array, dtype: str) -> jax.Array:
    narrow = matmul(x, self.a, dtype) * self.opening(x)
    return project(self.kernel, x, dtype) + matmul(narrow, self.b, dtype)

  def dense(self) -> jax.Array | None:
    if self.gate is not None or (kernel := dense(self.kernel)) is None:
      return None
    return kernel + matmul(self.a, self.b, "float32")


@dataclass(frozen=True)
class LoRA(ScaledStart):
  """W + (alpha / rank) · AB for each kernel in `targets`, with A and B beside it as `lora_a` and
  `lora_b`. B starts at zero.

  With `scaled_start`, A is uniform within ±RMS(W). Without, within ±1/√fan-in, as in PEFT.
  """

  rank: int = 32
  alpha: float = 64.0
  targets: Selector = LAYER_KERNELS

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, rank=self.rank, targets=len(self.targets))
    require_positive(alpha=self.alpha)

  def init(self, params: Params, key: jax.Array) -> Params:
    added: Params = {}
    for path, kernel in kernels(params, self.targets, self).items():
      a = uniform(key_for(key, f"{path}/kernel"), (len(kernel), self.rank), kernel.dtype)
      a *= self.start_scale(kernel)
      added[path] = {"lora_a": a, "lora_b": jnp.zeros((self.rank, kernel.shape[1]), a.dtype)}
    return selectors.unflatten(added)

  def rate(self, recipe: Recipe) -> float:
    return recipe.new_rate * (1 if self.scaled_start is False else recipe.lora_share)

  def weights(self, params: Params) -> Params:
    return rewritten(params, "lora_a", self._wrapped)

  def merged(self, params: Params) -> Params:
    def fold(own: Params) -> Params:
      wrapped, is_plain = self._wrapped(own), hasattr(own["kernel"], "shape")
      return wrapped | {"kernel": wrapped["kernel"].dense()} if is_plain else wrapped

    return rewritten(params, "lora_a", fold)

  def _wrapped(self, own: Params) -> Params:
    a, b = own["lora_a"], own["lora_b"] * (self.alpha / self.rank)
    return without(own, "lora_a", "lora_b") | {"kernel": LowRank(own["kernel"], a, b)}
