"""Bottleneck adapters: after a sublayer, beside it, and made of Kronecker products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from tlx.core import selectors
from tlx.core.checks import require_at_least, require_positive
from tlx.core.errors import UserError, suggest
from tlx.core.precision import matmul
from tlx.core.selectors import Selector
from tlx.core.sharding import constrain
from tlx.core.types import Params
from tlx.layers.basic import ACTIVATIONS
from tlx.models.family import Recipe
from tlx.tuning.gates import Gateable
from tlx.tuning.tuner import (
  ScaledStart,
  Sublayer,
  Tuner,
  key_for,
  rewritten,
  sublayers,
  uniform,
  without,
)


class Bottleneck(Gateable):
  """y + up(f(down z)), where z is the sublayer's output y, or in `parallel` its input."""

  down: jax.Array
  down_bias: jax.Array
  up: jax.Array
  up_bias: jax.Array
  activation: str = struct.field(pytree_node=False)
  parallel: bool = struct.field(pytree_node=False, default=False)

  def adjust(self, x: jax.Array, y: jax.Array, dtype: str) -> jax.Array:
    z_ND = constrain((x if self.parallel else y).reshape(-1, y.shape[-1]), "rows", "embed")
    narrow = ACTIVATIONS[self.activation](matmul(z_ND, self.down, dtype) + self.down_bias)
    change_ND = (matmul(narrow, self.up, dtype) + self.up_bias) * self.opening(z_ND)
    return y + constrain(change_ND, "rows", "embed").reshape(y.shape)


@dataclass(frozen=True)
class Adapter(Tuner):
  """A bottleneck of `width` after each sublayer in `targets`, before its residual is added.

  Houlsby et al. 2019, arXiv:1902.00751. The model's `norms` train too. Its second matrix starts
  at zero and not near it, so the model starts as it was.
  """

  width: int = 64
  targets: Selector = ("*attention", "*/mlp")
  activation: str = "gelu_new"
  norms: bool = True

  name: ClassVar[str] = "adapter"  # of its parameters, within a sublayer's

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, width=self.width, targets=len(self.targets))
    if self.activation not in ACTIVATIONS:
      hint = suggest(self.activation, ACTIVATIONS)
      raise UserError(f"An adapter has no activation {self.activation!r}. {hint}")

  def init(self, params: Params, key: jax.Array) -> Params:
    added = {}
    for path, sublayer in sublayers(params, self.targets).items():
      added[f"{path}/{self.name}"] = self._matrices(sublayer, key_for(key, path)) | {
        "down_bias": jnp.zeros(self.width, sublayer.dtype),
        "up_bias": jnp.zeros(sublayer.width, sublayer.dtype),
      }
    return selectors.unflatten(added)

  def trains(self, params: Params) -> Sequence[str]:
    return [path for path in selectors.flatten(params) if self.norms and "norm/" in path]

  def weights(self, params: Params) -> Params:
    def build(sublayer: Params) -> Params:
      own = self._fields(sublayer[self.name], params)
      return sublayer | {self.name: Bottleneck(**own, activation=self.activation)}

    return rewritten(params, self.name, build)

  def rate(self, recipe: Recipe) -> float:
    return recipe.adapter_share * recipe.new_rate

  def _matrices(self, sublayer: Sublayer, key: jax.Array) -> Params:
    down = uniform(key, (sublayer.width, self.width), sublayer.dtype)
    return {"down": down, "up": jnp.zeros_like(down.T)}

  def _fields(self, own: Params, params: Params) -> dict[str, Any]:
    return own


@dataclass(frozen=True)
class ParallelAdapter(Adapter, ScaledStart):
  """A bottleneck that reads its sublayer's input, and whose output is multiplied by `scale`.

  He et al. 2022, arXiv:2110.04366.
  """

  targets: Selector = "*/mlp"
  activation: str = "relu"
  norms: bool = False
  scale: float = 4.0

  name: ClassVar[str] = "parallel_adapter"

  def __post_init__(self) -> None:
    super().__post_init__()
    require_positive(scale=self.scale)

  def rate(self, recipe: Recipe) -> float:
    return recipe.new_rate

  def _matrices(self, sublayer: Sublayer, key: jax.Array) -> Params:
    own, last = (
      super()._matrices(sublayer, key),
      sublayer.params.get("out") or sublayer.params["down"],
    )
    return own | {"down": own["down"] * self.start_scale(last["kernel"])}

  def _fields(self, own: Params, params: Params) -> dict[str, Any]:
    return own | {name: own[name] * self.scale for name in ("up", "up_bias")} | {"parallel": True}


@dataclass(frozen=True)
class Compacter(Adapter):
  """An adapter whose matrices are Σᵢ Aᵢ ⊗ sᵢtᵢᵀ over n `terms`, with s and t of `rank` columns.

  Mahabadi et al. 2021, arXiv:2106.04647. All matrices share the n × n rules Aᵢ.
  """

  width: int = 24
  targets: Selector = ("*/attention", "*/mlp")
  terms: int = 4
  rank: int = 1

  name: ClassVar[str] = "compacter"

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, terms=self.terms, rank=self.rank)

  def init(self, params: Params, key: jax.Array) -> Params:
    added = super().init(params, key)
    rules = jax.random.normal(key, (self.terms,) * 3, jax.tree.leaves(added)[0].dtype)
    return added | {"compacter_rules": rules * self.terms**-0.5}

  def weights(self, params: Params) -> Params:
    return without(super().weights(params), "compacter_rules")

  def _matrices(self, sublayer: Sublayer, key: jax.Array) -> Params:
    if sublayer.width % self.terms or self.width % self.terms:
      raise UserError(
        f"Compacter.terms is {self.terms}, and must divide both its width of {self.width} and the "
        f"model's of {sublayer.width}."
      )
    wide, narrow = ((self.terms, n // self.terms, self.rank) for n in (sublayer.width, self.width))
    keys, dtype = jax.random.split(key, 3), sublayer.dtype
    return {
      "down_s": jax.random.normal(keys[0], wide, dtype) * sublayer.width**-0.5,
      "down_t": jax.random.normal(keys[1], narrow, dtype) * self.rank**-0.5,
      "up_s": jax.random.normal(keys[2], narrow, dtype) * self.rank**-0.5,
      "up_t": jnp.zeros(wide, dtype),
    }

  def _fields(self, own: Params, params: Params) -> dict[str, Any]:
    def matrix(name: str) -> jax.Array:
      factors = (params["compacter_rules"], own[f"{name}_s"], own[f"{name}_t"])
      blocks = jnp.einsum("nab,nir,njr->aibj", *factors, precision="highest")
      return blocks.reshape(self.terms * blocks.shape[1], -1)

    biases = {name: own[name] for name in ("down_bias", "up_bias")}
    return biases | {"down": matrix("down"), "up": matrix("up")}
