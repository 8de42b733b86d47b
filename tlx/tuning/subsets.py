"""Tuners that train a part of the model itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from tlx.core import selectors
from tlx.core.checks import require_at_least
from tlx.core.depths import depths
from tlx.core.errors import UserError
from tlx.core.types import Params
from tlx.layers.additions import project
from tlx.models.family import Recipe
from tlx.tuning.tuner import LAYER_KERNELS, Tuner, kernels, rewritten, without


@dataclass(frozen=True)
class HeadOnly(Tuner):
  """What comes after the stacks: a task's head, or the layers that give the vocabulary's logits.

  A last layer that is tied to the embedding becomes a copy, so that inputs are read as before.
  """

  adds = False

  def trains(self, params: Params) -> Sequence[str]:
    above = [path for path, depth in depths(params).items() if depth == 0]
    return [path for path in above if not path.startswith(("encoder/", "decoder/"))]

  @property
  def unties_head(self) -> bool:
    return True


@dataclass(frozen=True)
class TopLayers(Tuner):
  """The last `layers` of each stack, and all that is above them."""

  layers: int = 2

  adds = False

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, layers=self.layers)

  def trains(self, params: Params) -> Sequence[str]:
    found = depths(params)
    if self.layers >= max(found.values()):
      most = max(found.values()) - 1
      raise UserError(f"TopLayers.layers is {self.layers}, and this model has {most}. Lower it.")
    return [path for path, depth in found.items() if depth <= self.layers]

  def rate(self, recipe: Recipe) -> float:
    return recipe.rate


class _Biased(struct.PyTreeNode):
  kernel: Any
  bias: jax.Array

  def project(self, x: jax.Array, dtype: str) -> jax.Array:
    return project(self.kernel, x, dtype) + self.bias


@dataclass(frozen=True)
class Biases(Tuner):
  """BitFit: every bias. Ben Zaken et al. 2021, arXiv:2106.10199.

  A layer's projection that has none, as in T5 and Llama, gains one that starts at zero.
  """

  def init(self, params: Params, key: jax.Array) -> Params:
    own = selectors.flatten(params)
    return selectors.unflatten(
      {
        f"{path}/added_bias": jnp.zeros(kernel.shape[1], kernel.dtype)
        for path, kernel in kernels(params, LAYER_KERNELS, self).items()
        if f"{path}/bias" not in own
      }
    )

  def trains(self, params: Params) -> Sequence[str]:
    return [path for path in selectors.flatten(params) if path.endswith("/bias")]

  def weights(self, params: Params) -> Params:
    def wrap(own: Params) -> Params:
      return without(own, "added_bias") | {"kernel": _Biased(own["kernel"], own["added_bias"])}

    return rewritten(params, "added_bias", wrap)
