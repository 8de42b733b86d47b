"""A linear head on frozen features, which is a convex problem that L-BFGS solves."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.checks import check_fields, require_at_least, require_positive
from tlx.core.precision import matmul
from tlx.core.ragged import Ragged
from tlx.core.types import Batch, Params
from tlx.models.heads import Head
from tlx.objectives.heads import target_losses

_log = logging.getLogger(__name__)
_HELD_OUT = 0.2


@dataclass(frozen=True)
class LinearFit:
  """Minimises the head's mean loss + penalty · ‖W‖² / 2, over standardised features.

  The `penalties` are tried from the largest down, until the loss rises on a fifth of the training
  examples that is held out. The best is then fitted to them all.
  """

  penalties: Sequence[float] = (10.0, 1.0, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-5)
  iterations: int = 200  # at most, for each

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, penalties=len(self.penalties), iterations=self.iterations)
    require_positive(penalties=min(self.penalties))

  def __call__(self, head: Head, features_TD: np.ndarray, targets: Ragged, seed: int) -> Params:
    """The classifier's parameters, from the features at each target."""
    from scipy import optimize

    mean_D, deviation_D = features_TD.mean(axis=0), features_TD.std(axis=0) + 1e-6
    standard_TD = jnp.asarray((features_TD - mean_D) / deviation_D)
    is_held_N = np.random.default_rng(seed).permutation(len(targets)) < _HELD_OUT * len(targets)
    is_held_T = is_held_N.repeat(targets.lengths)

    def loss(flat: np.ndarray, counted_T: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
      batch = {"targets": targets.values[None], "target_segments": counted_T[None]}
      value, slope = _loss_and_slope(flat.astype(np.float32), standard_TD, batch, penalty, head)
      return float(value), np.asarray(slope, np.float64)

    def fit(flat: np.ndarray, *problem: object) -> np.ndarray:
      options = {"maxiter": self.iterations, "ftol": 1e-7}
      return optimize.minimize(loss, flat, problem, "L-BFGS-B", jac=True, options=options).x

    penalties = sorted(self.penalties, reverse=True)
    best, chosen, flat = np.inf, penalties[0], np.zeros((len(mean_D) + 1) * head.outputs)
    for penalty in penalties if len(penalties) > 1 else ():
      tried = fit(flat, ~is_held_T, penalty)
      if (held_out := loss(tried, is_held_T, 0.0)[0]) > 1.01 * best:
        break
      if held_out < best:
        best, chosen, flat = held_out, penalty, tried
    _log.info(
      "A linear head on %d features at %d targets, with a penalty of %g",
      *features_TD.shape[::-1],
      chosen,
    )
    weights = fit(flat, np.ones_like(is_held_T), chosen).reshape(-1, head.outputs)
    kernel = weights[:-1] / deviation_D[:, None]
    return {"kernel": kernel, "bias": weights[-1] - mean_D @ kernel}


@functools.partial(jax.jit, static_argnums=4)
@jax.value_and_grad
def _loss_and_slope(
  flat: jax.Array, features_TD: jax.Array, batch: Batch, penalty: float, head: Head
) -> jax.Array:
  weights = flat.reshape(-1, head.outputs)
  logits_TC = (matmul(features_TD, weights[:-1], "float32") + weights[-1]) * head.scale + head.shift
  return target_losses(head, logits_TC[None], batch).value + penalty / 2 * jnp.sum(
    weights[:-1] ** 2
  )
