"""Prefix tuning. Li and Liang 2021, arXiv:2101.00190."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from tlx.core import selectors
from tlx.core.checks import require_at_least, require_positive
from tlx.core.errors import UserError
from tlx.core.precision import matmul
from tlx.core.selectors import Selector
from tlx.core.types import Params
from tlx.tuning.gates import Gateable
from tlx.tuning.tuner import Tuner, key_for, rewritten, sublayers, uniform, without

_SOURCE = "prefix_source"


class KeysAndValues(Gateable):
  keys_PD: jax.Array
  values_PD: jax.Array

  def offer(self, x_BLD: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    return self.keys_PD, self.values_PD, self.opening(x_BLD) * jnp.ones_like(x_BLD[..., :1])


@dataclass(frozen=True)
class Prefix(Tuner):
  """`length` more keys and values for each attention in `targets`, which every token sees.

  They have no position, so they move no token from its own. They are `gain` times their
  parameters, which lets them learn at the rate that suits a matrix. With `hidden`, they are the
  paper's tanh MLP of one shared table.
  """

  length: int = 20
  targets: Selector = "*attention"
  hidden: int | None = None
  gain: float = 10.0

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, length=self.length, hidden=self.hidden, targets=len(self.targets))
    require_positive(gain=self.gain)

  def init(self, params: Params, key: jax.Array) -> Params:
    chosen, added = sublayers(params, self.targets), {}
    _, width, dtype = next(iter(chosen.values()))
    for path, (own, _, _) in chosen.items():
      if "key" not in own:
        raise UserError(f"Prefix.targets must select only attentions, and selects {path}.")
      shape = (2, self.hidden or self.length, own["key"]["kernel"].shape[1])
      keys, values = 0.01 * jax.random.normal(key_for(key, path), shape, dtype)
      added[f"{path}/prefix"] = {"keys": keys, "values": values}
    if self.hidden:
      first, second = jax.random.split(key)
      added[_SOURCE] = {
        "table": jax.random.normal(first, (self.length, width), dtype),
        "weight": uniform(second, (width, self.hidden), dtype),
        "bias": jnp.zeros(self.hidden, dtype),
      }
    return selectors.unflatten(added)

  def weights(self, params: Params) -> Params:
    if source := params.get(_SOURCE):
      hidden_PD = jnp.tanh(matmul(source["table"], source["weight"], "float32") + source["bias"])

    def vectors(own: jax.Array) -> jax.Array:
      return matmul(hidden_PD, own, "float32") if source else self.gain * own

    def build(attention: Params) -> Params:
      keys_PD, values_PD = (vectors(attention["prefix"][name]) for name in ("keys", "values"))
      return attention | {"prefix": KeysAndValues(keys_PD, values_PD)}

    return rewritten(without(params, _SOURCE), "prefix", build)
