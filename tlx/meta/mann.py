"""A memory-augmented network. Santoro et al. 2016, arXiv:1605.06065."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from tlx.core.checks import require_at_least
from tlx.core.types import Batch, Context, Params
from tlx.meta.base import Base
from tlx.meta.method import OWN, Method
from tlx.models.backbones import unit


class _State(NamedTuple):
  controller: tuple[jax.Array, jax.Array]
  memory_SW: jax.Array
  usage_S: jax.Array
  read_weights_HS: jax.Array
  read_HW: jax.Array
  label_C: jax.Array  # of the example before


@dataclass(frozen=True)
class MANN(Method):
  """An LSTM that reads each example with the label of the one before, and keeps a memory.

  It reads slots by cosine similarity with a key, and adds that key to those last read or least
  used. It sees the base's normalised features rather than pixels, a read has a learnt sharpness,
  and each query goes on from the end of the support, so that queries do not see each other.
  """

  hidden: int = 200
  slots: int = 128
  slot_width: int = 40
  heads: int = 4
  usage_decay: float = 0.99

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, hidden=self.hidden, slot_width=self.slot_width, heads=self.heads)
    require_at_least(self.heads, slots=self.slots)

  def init(self, base: Base, params: Params, key: jax.Array) -> Params:
    features_D = jnp.zeros(base.width)
    return _Cell(self).init(key, self._blank(base, features_D), features_D)["params"]

  def adapt(self, base: Base, params: Params, support: Batch, context: Context) -> _State:
    def read(state: _State, example: tuple[jax.Array, ...]) -> tuple[_State, None]:
      features_D, label_C, weight = example
      after = self._step(params, state, features_D)[0]._replace(label_C=label_C)
      return jax.tree.map(lambda new, old: jnp.where(weight > 0, new, old), after, state), None

    features_ND = base.features(params, support, context)
    examples = (features_ND, base.targets(support).astype(features_ND.dtype), support["weights"])
    return jax.lax.scan(read, self._blank(base, features_ND), examples)[0]

  def predict(
    self, base: Base, params: Params, state: _State, query: Batch, context: Context
  ) -> jax.Array:
    features_QD = base.features(params, query, context)
    return jax.vmap(lambda features_D: self._step(params, state, features_D)[1])(features_QD)

  def _step(self, params: Params, state: _State, features_D: jax.Array) -> tuple[_State, jax.Array]:
    return cast(Any, _Cell(self).apply({"params": params[OWN]}, state, features_D))

  def _blank(self, base: Base, like: jax.Array) -> _State:
    def zeros(*shape: int) -> jax.Array:
      return jnp.zeros(shape, like.dtype)

    return _State(
      (zeros(self.hidden), zeros(self.hidden)),
      zeros(self.slots, self.slot_width),
      zeros(self.slots),
      zeros(self.heads, self.slots),
      zeros(self.heads, self.slot_width),
      zeros(base.spec.outputs),
    )


class _Cell(nn.Module):
  shape: MANN

  @nn.compact
  def __call__(self, state: _State, features_D: jax.Array) -> tuple[_State, jax.Array]:
    heads, slots = state.read_weights_HS.shape
    features_D = nn.LayerNorm()(features_D)
    inputs = jnp.concatenate([features_D, state.label_C, state.read_HW.ravel()])
    controller, hidden = nn.OptimizedLSTMCell(self.shape.hidden)(state.controller, inputs)
    keys_HW = jnp.tanh(nn.DenseGeneral(state.read_HW.shape)(hidden))
    gate_H1 = jax.nn.sigmoid(nn.Dense(heads)(hidden))[:, None]

    least_used_HS = jax.nn.one_hot(
      jax.lax.top_k(-state.usage_S, heads)[1], slots, dtype=hidden.dtype
    )
    write_weights_HS = gate_H1 * state.read_weights_HS + (1 - gate_H1) * least_used_HS
    erased_SW = state.memory_SW * (1 - least_used_HS[0])[:, None]
    memory_SW = erased_SW + write_weights_HS.T @ keys_HW

    sharpness = jnp.exp(self.param("log_sharpness", nn.initializers.constant(2.0), ()))
    read_weights_HS = jax.nn.softmax(sharpness * unit(keys_HW) @ unit(memory_SW).T)
    read_HW = read_weights_HS @ memory_SW
    usage_S = self.shape.usage_decay * state.usage_S + (read_weights_HS + write_weights_HS).sum(0)
    outputs_C = nn.Dense(len(state.label_C))(jnp.concatenate([hidden, read_HW.ravel()]))
    return _State(
      controller, memory_SW, usage_S, read_weights_HS, read_HW, state.label_C
    ), outputs_C
