"""Low-rank adaptation. Hu et al. 2021, arXiv:2106.09685."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tlx.core import selectors
from tlx.core.checks import check_fields, require_at_least, require_positive
from tlx.core.errors import UserError, listing
from tlx.core.precision import matmul
from tlx.core.selectors import Selector
from tlx.core.types import Params


class _LowRank(NamedTuple):
  """W + AB, applied without being formed, so that W needs no gradient."""

  kernel: jax.Array
  a: jax.Array
  b: jax.Array

  def project(self, x: jax.Array, dtype: str) -> jax.Array:
    return matmul(x, self.kernel, dtype) + matmul(matmul(x, self.a, dtype), self.b, dtype)

  def merged(self) -> jax.Array:
    return self.kernel + matmul(self.a, self.b, "float32")


@dataclass(frozen=True)
class LoRA:
  """W + (alpha / rank) · AB for each kernel in `targets`, with A and B beside it as `lora_a` and
  `lora_b`. B starts at zero, and A as in PEFT: uniform within ±1/√fan-in."""

  rank: int = 8
  alpha: float = 16.0
  targets: Selector = ("*/query/kernel", "*/value/kernel")

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, rank=self.rank, targets=len(self.targets))
    require_positive(alpha=self.alpha)

  def init(self, params: Params, key: jax.Array) -> Params:
    kernels = selectors.flatten(selectors.split(params, self.targets)[0])
    if others := [path for path in kernels if not path.endswith("/kernel")]:
      raise UserError(f"LoRA.targets must select only kernels, and selects {listing(others)}.")
    added: Params = {}
    for path, kernel in kernels.items():
      (fan_in, fan_out), layer = kernel.shape, path.removesuffix("kernel")
      own_key, bound = jax.random.fold_in(key, zlib.crc32(path.encode())), fan_in**-0.5
      a = jax.random.uniform(own_key, (fan_in, self.rank), kernel.dtype, -bound, bound)
      added |= {f"{layer}lora_a": a, f"{layer}lora_b": jnp.zeros((self.rank, fan_out), a.dtype)}
    return selectors.unflatten(added)

  def weights(self, params: Params) -> Params:
    return self._replace_kernels(params, lambda kernel: kernel)

  def merged(self, params: Params) -> Params:
    return self._replace_kernels(params, _LowRank.merged)

  def _replace_kernels(self, params: Params, finish: Callable[[_LowRank], Any]) -> Params:
    leaves = selectors.flatten(params)
    for layer in [path.removesuffix("lora_a") for path in leaves if path.endswith("/lora_a")]:
      a, b = leaves.pop(f"{layer}lora_a"), leaves.pop(f"{layer}lora_b") * (self.alpha / self.rank)
      leaves[f"{layer}kernel"] = finish(_LowRank(leaves[f"{layer}kernel"], a, b))
    return selectors.unflatten(leaves)
