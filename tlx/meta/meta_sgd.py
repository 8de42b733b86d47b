"""Meta-SGD. Li et al. 2017, arXiv:1707.09835."""

from dataclasses import dataclass

import jax
import optax

from tlx.core.types import Params
from tlx.meta.base import Base
from tlx.meta.differentiation import Implicit
from tlx.meta.maml import MAML
from tlx.meta.method import OWN


@dataclass(frozen=True)
class MetaSGD(MAML):
  """θ ← θ − α ∘ ∇L, with a learnt rate α, of either sign, for every element of θ."""

  def __post_init__(self) -> None:
    super().__post_init__()
    self.refuse(Implicit, "gives the inner optimiser no gradient")

  def init(self, base: Base, params: Params, key: jax.Array) -> Params:
    return {"rates": optax.tree.full_like(self.adapting(params), self.inner.rate)}

  def optimizer(self, params: Params) -> optax.GradientTransformation:
    return self.inner.with_rates(lambda step: params[OWN]["rates"])
