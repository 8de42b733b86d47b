"""Optimisation as a model for few-shot learning. Ravi and Larochelle, ICLR 2017."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from tlx.core.checks import require_at_least
from tlx.core.types import Params
from tlx.meta.base import Base
from tlx.meta.differentiation import Differentiation, FirstOrder, Implicit
from tlx.meta.maml import MAML
from tlx.meta.method import OWN

_RANGE = 10.0  # of the logarithms that the network tells apart


@dataclass(frozen=True)
class LSTMOptimizer(MAML):
  """θ ← f ∘ θ + 2i ∘ u, where u is the inner optimiser's update, such as −rate · ∇L.

  One small LSTM, shared by all elements of θ, reads each one's gradient and the loss, and gives its
  gates f and i. They start near 1 and ½, so it starts as the inner optimiser. As in the paper,
  gradients are taken for constants unless another `differentiation` is given.
  """

  differentiation: Differentiation = FirstOrder()  # noqa: RUF009
  hidden: int = 20

  def __post_init__(self) -> None:
    super().__post_init__()
    self.refuse(Implicit, "gives the inner optimiser no gradient")
    require_at_least(1, hidden=self.hidden)

  def init(self, base: Base, params: Params, key: jax.Array) -> Params:
    gates, one = _Gates(self.hidden), jnp.zeros(1)
    return {"gates": gates.init(key, gates.blank(one), one, one, one)["params"]}

  def optimizer(self, params: Params) -> optax.GradientTransformation:
    gates, plain = _Gates(self.hidden), self.inner.at_rate(self.inner.rate)

    def init(fast: Any) -> Any:
      return gates.blank(ravel_pytree(fast)[0]), plain.init(fast)

    def update(grads: Any, state: Any, fast: Any = None, *, value: jax.Array) -> tuple[Any, Any]:
      steps, plain_state = plain.update(grads, state[1], fast)
      (weights_P, unravel), grads_P = ravel_pytree(fast), ravel_pytree(grads)[0]
      memory: Any = gates.apply(
        {"params": params[OWN]["gates"]}, state[0], weights_P, grads_P, value
      )
      forget_P, admit_P = memory[1].T
      updates_P = (forget_P - 1) * weights_P + 2 * admit_P * ravel_pytree(steps)[0]
      return unravel(updates_P), (memory, plain_state)

    return optax.GradientTransformationExtraArgs(init, update)  # type: ignore[arg-type]


class _Gates(nn.Module):
  hidden: int

  @nn.compact
  def __call__(self, memory: Any, weights_P: jax.Array, grads_P: jax.Array, loss: jax.Array) -> Any:
    signals = [*_log_and_sign(grads_P), *_log_and_sign(jnp.broadcast_to(loss, grads_P.shape))]
    cell, hidden_PH = nn.OptimizedLSTMCell(self.hidden)(memory[0], jnp.stack(signals, axis=1))
    inputs = jnp.concatenate([hidden_PH, weights_P[:, None], memory[1]], axis=1)
    logits_P2 = nn.Dense(2, kernel_init=nn.initializers.normal(0.01))(inputs)
    return cell, jax.nn.sigmoid(logits_P2 + jnp.array([6.0, 0.0], logits_P2.dtype))

  @nn.nowrap
  def blank(self, weights_P: jax.Array) -> Any:
    zeros = jnp.zeros((len(weights_P), self.hidden), weights_P.dtype)
    return (zeros, zeros), jnp.zeros((len(weights_P), 2), weights_P.dtype)


def _log_and_sign(x: jax.Array) -> tuple[jax.Array, jax.Array]:
  """Brings many magnitudes into one range. Andrychowicz et al. 2016, arXiv:1606.04474."""
  least = jnp.exp(-_RANGE).astype(x.dtype)
  return jnp.log(jnp.maximum(jnp.abs(x), least)) / _RANGE, jnp.clip(x / least, -1, 1)
