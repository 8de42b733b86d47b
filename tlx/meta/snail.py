"""The simple neural attentive learner. Mishra et al. 2018, arXiv:1707.03141."""

from dataclasses import dataclass
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from tlx.core.checks import require_at_least
from tlx.core.types import Batch, Context, Params
from tlx.meta.base import Base
from tlx.meta.method import OWN, Method


@dataclass(frozen=True)
class SNAIL(Method):
  """Causal attention and dilated convolutions over the labelled support, followed by one query.

  The default `width` gives the paper's sizes for few-shot classification.
  """

  width: int = 128

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(4, width=self.width)

  def init(self, base: Base, params: Params, key: jax.Array) -> Params:
    one = jnp.zeros((1, base.width + base.spec.outputs))
    return self._network(base).init(key, one, jnp.ones(1), one)["params"]

  def adapt(self, base: Base, params: Params, support: Batch, context: Context) -> Params:
    sequence_ND = jnp.hstack([base.features(params, support, context), base.targets(support)])
    padding_first = jnp.argsort(support["weights"] > 0, stable=True)
    return {"sequence": sequence_ND[padding_first], "real": support["weights"][padding_first]}

  def predict(
    self, base: Base, params: Params, state: Params, query: Batch, context: Context
  ) -> jax.Array:
    queries_QD = jnp.pad(base.features(params, query, context), ((0, 0), (0, base.spec.outputs)))
    own = {"params": params[OWN]}
    return cast(
      jax.Array, self._network(base).apply(own, state["sequence"], state["real"], queries_QD)
    )

  def _network(self, base: Base) -> nn.Module:
    return _Network(self.width, base.spec.support_size.bit_length(), base.spec.outputs)


class _Network(nn.Module):
  """Every block appends its output to its input.

  All queries stand at once in the place after the support, so the support is computed only once.
  """

  width: int
  depth: int  # convolutions in a block, enough to span the support
  outputs: int

  @nn.compact
  def __call__(self, support_ND: jax.Array, real_N: jax.Array, queries_QD: jax.Array) -> jax.Array:
    count, x = len(support_ND), jnp.concatenate([support_ND, queries_QD])
    place = jnp.minimum(jnp.arange(len(x)), count)
    real = jnp.concatenate([real_N > 0, jnp.ones(len(queries_QD), bool)])
    visible = ((place < place[:, None]) & real) | jnp.eye(len(x), dtype=bool)

    def attend(x: jax.Array, key_width: int) -> jax.Array:
      scores = nn.Dense(key_width)(x) @ nn.Dense(key_width)(x).T * key_width**-0.5
      weights = jax.nn.softmax(jnp.where(visible, scores, -1e30))
      return jnp.hstack([x, weights @ nn.Dense(key_width // 2)(x)])

    def convolve(x: jax.Array) -> jax.Array:
      for dilation in (2**level for level in range(self.depth)):
        earlier = jnp.pad(x[:count] * real[:count, None], ((dilation, 0), (0, 0)))[place]
        signal, gate = jnp.split(nn.Dense(2 * self.width)(jnp.hstack([earlier, x])), 2, axis=1)
        x = jnp.hstack([x, jnp.tanh(signal) * jax.nn.sigmoid(gate)])
      return x

    x = convolve(attend(x, self.width // 2))
    x = convolve(attend(x, 2 * self.width))
    return nn.Dense(self.outputs)(attend(x, 4 * self.width)[count:])
