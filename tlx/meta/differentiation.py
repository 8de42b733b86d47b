"""The ways to differentiate through an inner loop."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import optax
from jax.scipy.sparse.linalg import cg

from tlx.core.checks import check_fields, require_at_least, require_positive
from tlx.core.types import Params
from tlx.meta import curvature, replay
from tlx.meta.descent import Descent, State

_FEW_STEPS, _STATE_BYTES = 3, 2**24


@runtime_checkable
class Differentiation(Protocol):
  def __call__(self, descent: Descent, params: Params) -> tuple[Params, Any]:
    """The last parameters, and what was observed after each step."""
    ...


@dataclass(frozen=True)
class Exact:
  """The true gradient, forward over reverse, with each step computed again in the backward pass.

  It keeps `states` copies of the adapting parameters and their optimiser state, and replays the
  steps between them. By default that is one for each of up to 3 steps. For more steps it is
  √(steps / 3), at least 2, and more if they fit in 16 MiB.
  """

  states: int | None = None

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, states=self.states)

  def __call__(self, descent: Descent, params: Params) -> tuple[Params, Any]:
    state, seen = self.run(descent, descent.start(params), range(descent.steps))
    return state.params, seen

  def run(self, descent: Descent, state: State, numbers: range) -> tuple[State, Any]:
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    fewest = _FEW_STEPS if len(numbers) <= _FEW_STEPS else max(2, math.isqrt(len(numbers) // 3))
    states = self.states or max(fewest, _STATE_BYTES // size)
    step = descent.step(curvature.forward_over_reverse)
    return replay.scan(step, state, numbers, stride=math.ceil(len(numbers) / states))


@dataclass(frozen=True)
class ReverseOverReverse:
  """The true gradient as JAX takes it unaided, which keeps every step's activations."""

  def __call__(self, descent: Descent, params: Params) -> tuple[Params, Any]:
    step = descent.step(curvature.plain)
    state, seen = replay.scan(step, descent.start(params), range(descent.steps))
    return state.params, seen


@dataclass(frozen=True)
class Truncated:
  """Exact through the last `steps`, and first order through those before.

  Shaban et al. 2019, arXiv:1810.10667, drop the early steps altogether, which would leave the
  initial parameters with no gradient.
  """

  steps: int = 1

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, steps=self.steps)

  def __call__(self, descent: Descent, params: Params) -> tuple[Params, Any]:
    cut, step = max(descent.steps - self.steps, 0), descent.step(curvature.detached)
    state, early = replay.scan(step, descent.start(params), range(cut))
    state, late = Exact().run(descent, state, range(cut, descent.steps))
    return state.params, jax.tree.map(lambda *parts: jnp.concatenate(parts), early, late)


@dataclass(frozen=True)
class FirstOrder:
  """Takes each inner gradient for a constant. Learnt parts of the optimiser still learn."""

  def __call__(self, descent: Descent, params: Params) -> tuple[Params, Any]:
    step = descent.step(curvature.detached)
    state, seen = replay.scan(step, descent.start(params), range(descent.steps))
    return state.params, seen


@dataclass(frozen=True)
class Implicit:
  """Descends L(φ) + strength/2 · ‖φ − θ‖², and differentiates the minimum rather than the path.

  dφ/dθ = (I + ∇²L(φ) / strength)⁻¹, by `solver_steps` of conjugate gradients. It is as good as
  the inner loop has converged. Rajeswaran et al. 2019, arXiv:1909.04630.
  """

  strength: float = 2.0
  solver_steps: int = 5

  def __post_init__(self) -> None:
    check_fields(self)
    require_positive(strength=self.strength)
    require_at_least(1, solver_steps=self.solver_steps)

  def __call__(self, descent: Descent, params: Params) -> tuple[Params, Any]:
    def pulled(grads: Any, fast: Any) -> Any:
      return optax.tree.add_scale(grads, self.strength, optax.tree.sub(fast, params))

    def slope(fast: Params) -> Params:
      last = jnp.asarray(max(descent.steps - 1, 0))
      return pulled(descent.value_and_grad(fast, last, curvature.plain)[1], fast)

    optimizer = optax.chain(optax.stateless(pulled), descent.optimizer)
    path = FirstOrder()(dataclasses.replace(descent, optimizer=optimizer), params)
    minimum, seen = jax.lax.stop_gradient(path)
    return jax.lax.custom_root(slope, minimum, lambda _, found: found, self._solve), seen

  def _solve(self, hessian: Any, vector: Params) -> Params:
    return cg(hessian, vector, maxiter=self.solver_steps)[0]
