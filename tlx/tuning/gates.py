"""UniPELT's gates. Mao et al. 2021, arXiv:2110.07577."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from tlx.core import selectors
from tlx.core.errors import UserError
from tlx.core.types import Params
from tlx.tuning.combined import Combined

_GATE = "_gate"


class Gateable(struct.PyTreeNode):
  """An addition whose effect a gate may scale."""

  gate: Params | None = struct.field(default=None, kw_only=True)

  def opening(self, x: jax.Array) -> Any:
    if self.gate is None:
      return 1.0
    return jax.nn.sigmoid((x * self.gate["weight"]).sum(axis=-1, keepdims=True) + self.gate["bias"])


@dataclass(frozen=True)
class Gated(Combined):
  """Scales each LoRA, adapter and prefix of the `tuners` by σ(w · x + b) of what it reads.

  The paper averages a gate over its example. Here each token has its own, since a decoder must
  not see ahead. Gates start half open.
  """

  def init(self, params: Params, key: jax.Array) -> Params:
    added = super().init(params, key)
    weights = selectors.flatten(super().weights(selectors.merge(params, added)))
    own, gates = selectors.flatten(params), {}
    for path in (path for path, addition in weights.items() if isinstance(addition, Gateable)):
      part = path.rpartition("/")[0]
      readers = (path, f"{part}/query/kernel", f"{part}/up/kernel")  # each as wide as its input
      column = jnp.zeros_like(next(own[each] for each in readers if each in own)[:, 0])
      gates[path + _GATE] = {"weight": column, "bias": column[:1]}
    if not gates:
      raise UserError("Gated.tuners has nothing to gate. Give it LoRA, an adapter or a prefix.")
    return selectors.merge(added, selectors.unflatten(gates))

  def weights(self, params: Params) -> Params:
    leaves = selectors.flatten(super().weights(params))
    for path in [path for path in leaves if f"{path}{_GATE}/weight" in leaves]:
      gate = {name: leaves.pop(f"{path}{_GATE}/{name}") for name in ("weight", "bias")}
      leaves[path] = leaves[path].replace(gate=gate)
    return selectors.unflatten(leaves)

  def merged(self, params: Params) -> Params:
    return self.weights(params)
