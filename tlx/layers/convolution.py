"""Convolution as patches and one matrix product, and batch normalisation."""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from tlx.layers import additions
from tlx.layers.basic import Dense, vector

STATISTICS, RUNNING = "statistics", ("*/norm/mean", "*/norm/variance")
"""The collection that a `RunningNorm` writes, and the parameters that this is to replace."""


class Convolution(nn.Module):
  """Over every axis between the first and the last. By default it halves each, rounding up.

  On a CPU, `lax.conv`'s second derivatives are twenty times slower than those of patches. Where no
  derivative is taken, it is up to six times faster on large maps, and `native` allows it.
  """

  features: int
  dtype: str = "float32"
  span: int = 3
  stride: int = 2
  padded: bool = True  # by half a span at each end
  bias: bool = False
  native: bool = False

  @nn.compact
  def __call__(self, x: jax.Array) -> jax.Array:
    window = (self.span, self.stride, self.span // 2 * self.padded)
    own = additions.found(self, "patches") or {}
    is_plain = isinstance(own.get("kernel"), jax.Array) and self.dtype == "float32"
    # On a map that is smaller than the kernel, XLA swaps the two and is ten times slower.
    if self.native and is_plain and 1 < self.span < min(x.shape[1:-1]):
      return _natively(x.astype(own["kernel"].dtype), own["kernel"], *window) + own.get("bias", 0)
    project = Dense(self.features, ("patch", "filters"), self.dtype, bias=self.bias, name="patches")
    return project(_patches(x, *window))


def _patches(x: jax.Array, span: int, stride: int, margin: int) -> jax.Array:
  axes = x.ndim - 2
  x = jnp.pad(x, [(0, 0), *[(margin, margin)] * axes, (0, 0)])
  reach = [size - span + 1 for size in x.shape[1:-1]]

  def shifted(starts: tuple[int, ...]) -> jax.Array:
    ends = (len(x), *map(operator.add, starts, reach), x.shape[-1])
    return jax.lax.slice(x, (0, *starts, 0), ends, (1, *[stride] * axes, 1))

  return jnp.concatenate(list(map(shifted, itertools.product(range(span), repeat=axes))), axis=-1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3, 4))
def _natively(x: jax.Array, kernel: jax.Array, span: int, stride: int, margin: int) -> jax.Array:
  places = "HW"[: x.ndim - 2]
  return jax.lax.conv_general_dilated(
    x,
    kernel.reshape(*[span] * len(places), x.shape[-1], -1),
    [stride] * len(places),
    [(margin, margin)] * len(places),
    dimension_numbers=(f"N{places}C", f"{places}IO", f"N{places}C"),
    precision="highest",
  )


@_natively.defjvp
def _by_patches(span: int, stride: int, margin: int, primals: Any, tangents: Any) -> Any:
  def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return jnp.matmul(_patches(x, span, stride, margin), kernel, precision="highest")

  return jax.jvp(convolve, primals, tangents)


class Statistics(NamedTuple):
  mean_C: jax.Array
  variance_C: jax.Array

  @staticmethod
  def of(x_NHWC: jax.Array, weights_N: jax.Array) -> "Statistics":
    shares_N = weights_N / (jnp.maximum(weights_N.sum(), 1) * x_NHWC[0, ..., 0].size)
    mean_C = shares_N @ x_NHWC.sum(axis=(1, 2))
    return Statistics(mean_C, shares_N @ jnp.square(x_NHWC - mean_C).sum(axis=(1, 2)))

  def applied(self, x_NHWC: jax.Array, scale_C: jax.Array, epsilon: float) -> jax.Array:
    return (x_NHWC - self.mean_C) * (scale_C * jax.lax.rsqrt(self.variance_C + epsilon))


class BatchNorm(nn.Module):
  """Normalises each channel by the given statistics, or else by those of the batch's real rows."""

  epsilon: float = 1e-3

  @nn.compact
  def __call__(
    self, x_NHWC: jax.Array, weights_N: jax.Array, given: Statistics | None = None
  ) -> tuple[jax.Array, Statistics]:
    channels = x_NHWC.shape[-1:]
    scale = self.param("scale", nn.initializers.ones, channels)
    offset = self.param("offset", nn.initializers.zeros, channels)
    given = given or Statistics.of(x_NHWC, weights_N)
    return given.applied(x_NHWC, scale, self.epsilon) + offset, given


class RunningNorm(nn.Module):
  """Batch norm by stored statistics, which no gradient trains. Ioffe and Szegedy, arXiv:1502.03167.

  Where `STATISTICS` is mutable it takes the batch's, and writes the running ones as PyTorch would.
  """

  first_scale: float = 1.0
  epsilon: float = 1e-5
  momentum: float = 0.1

  @nn.compact
  def __call__(self, x_NHWC: jax.Array, weights_N: jax.Array) -> jax.Array:
    starts = {"scale": self.first_scale, "bias": 0.0, "mean": 0.0, "variance": 1.0}
    scale, bias, *stored = (vector(self, *start, x_NHWC.shape[-1]) for start in starts.items())
    used = Statistics(*stored)
    if self.is_mutable_collection(STATISTICS) and not self.is_initializing():
      used, count = Statistics.of(x_NHWC, weights_N), weights_N.sum() * x_NHWC[0, ..., 0].size
      unbiased = (used.mean_C, used.variance_C * count / jnp.maximum(count - 1, 1))
      for name, old, new in zip(("mean", "variance"), stored, unbiased, strict=True):
        self.put_variable(STATISTICS, name, old + self.momentum * (count > 0) * (new - old))
    return used.applied(x_NHWC, scale, self.epsilon) + bias
