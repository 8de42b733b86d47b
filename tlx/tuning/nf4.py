"""Frozen weights in four bits, as in QLoRA. Dettmers et al. 2023, arXiv:2305.14314."""

import functools
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from tlx.core import selectors
from tlx.core.checks import require_at_least
from tlx.core.errors import UserError, listing
from tlx.core.precision import matmul
from tlx.core.selectors import Selector
from tlx.core.types import Params
from tlx.tuning.tuner import LAYER_KERNELS, Tuner, kernels, rewritten, without

_BLOCK, _GROUP = 64, 256  # weights that share a scale, and scales that share a step


def _levels() -> np.ndarray:
  """Evenly spaced quantiles of a normal: seven below zero and eight above, scaled into [−1, 1]."""
  outermost = 1 - (1 / 30 + 1 / 32) / 2
  below, above = (
    np.array([NormalDist().inv_cdf(p) for p in np.linspace(0.5, outermost, count + 1)[1:]])
    for count in (7, 8)
  )
  return (np.concatenate([-below[::-1], [0], above]) / above[-1]).astype(np.float32)


LEVELS = _levels()


class Packed(struct.PyTreeNode):
  """A kernel whose weights are LEVELS[code] · scale, in blocks along its inputs.

  A block's scale is itself quantised, as `mean` + `scales` · its group's step.
  """

  codes: jax.Array  # [fan-out, fan-in / 2]; a byte has one from each half of the inputs
  scales: jax.Array
  steps: jax.Array
  mean: jax.Array

  @staticmethod
  @jax.jit  # once for each shape, however many layers there are
  def of(kernel: jax.Array) -> "Packed":
    blocks = _in_rows(kernel.T, _BLOCK)
    peaks = jnp.abs(blocks).max(axis=1)
    mean = peaks.mean(keepdims=True)
    groups = _in_rows(peaks - mean, _GROUP)
    steps = jnp.abs(groups).max(axis=1) / 127
    scales = jnp.round(_share(groups, steps[:, None])).astype(jnp.int8).ravel()[: len(peaks)]
    # Against the scales as they will be read, so that their rounding costs less.
    shares = _share(blocks, _block_scales(scales, steps, mean)[:, None])
    codes = sum((shares > edge).astype(jnp.uint8) for edge in (LEVELS[1:] + LEVELS[:-1]) / 2)
    high, low = jnp.split(jnp.ravel(codes)[: kernel.size].reshape(kernel.T.shape), 2, axis=1)
    return Packed(high << 4 | low, scales, steps, mean)

  def project(self, x: jax.Array, dtype: str) -> jax.Array:
    return _project(self, x, dtype)

  def dense(self) -> jax.Array:
    return self.transposed().T

  def transposed(self) -> jax.Array:
    codes = jnp.hstack([self.codes >> 4, self.codes & 15])
    scales = _block_scales(self.scales, self.steps, self.mean)
    blocks = _look_up(_in_rows(codes, _BLOCK), LEVELS) * scales[:, None]
    return blocks.ravel()[: codes.size].reshape(codes.shape)


@functools.partial(jax.checkpoint, static_argnums=2)  # the backward pass unpacks it again
def _project(packed: Packed, x: jax.Array, dtype: str) -> jax.Array:
  # Tied to its input, or the compiler would unpack every layer before the first.
  packed, x = jax.lax.optimization_barrier((packed, x))
  return matmul(x, packed.transposed(), dtype, transpose_b=True)


def _look_up(codes: jax.Array, levels: np.ndarray) -> Any:
  """By selecting on each bit, which unlike a gather is vectorised."""
  if (half := len(levels) // 2) == 0:
    return levels[0]
  return jnp.where(codes & half, _look_up(codes, levels[half:]), _look_up(codes, levels[:half]))


def _block_scales(scales: jax.Array, steps: jax.Array, mean: jax.Array) -> jax.Array:
  return (_in_rows(scales, _GROUP) * steps[:, None]).ravel()[: len(scales)] + mean


def _in_rows(array: jax.Array, size: int) -> jax.Array:
  return jnp.pad(array.ravel(), (0, -array.size % size)).reshape(-1, size)


def _share(values: jax.Array, whole: jax.Array) -> jax.Array:
  return values / jnp.where(whole == 0, 1, whole)


@dataclass(frozen=True)
class NF4(Tuner):
  """Holds the kernels in `targets` at 4.13 bits a weight. It trains nothing, so combine it."""

  targets: Selector = LAYER_KERNELS

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, targets=len(self.targets))

  def init(self, params: Params, key: jax.Array) -> Params:
    if odd := [path for path, x in kernels(params, self.targets, self).items() if len(x) % 2]:
      raise UserError(f"NF4 needs an even number of inputs. Leave out {listing(odd)}.")
    return {}

  def pack(self, params: Params) -> Params:
    leaves = selectors.flatten(params)
    for path, is_chosen in selectors.flatten(selectors.matches(params, self.targets)).items():
      if is_chosen:
        leaves[f"{path.removesuffix('kernel')}nf4"] = dict(vars(Packed.of(leaves.pop(path))))
    return selectors.unflatten(leaves)

  def unpack(self, params: Params) -> Params:
    return _replaced(params, Packed.dense)

  def weights(self, params: Params) -> Params:
    return _replaced(params, lambda packed: packed)


def _replaced(params: Params, finish: Any) -> Params:
  return rewritten(
    params, "nf4", lambda own: without(own, "nf4") | {"kernel": finish(Packed(**own["nf4"]))}
  )
