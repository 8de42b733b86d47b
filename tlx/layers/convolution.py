"""Convolution as patches and one matrix product, and batch normalisation without memory."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from tlx.layers.basic import Dense


class Convolution(nn.Module):
  """3 × 3 with a stride of 2, which halves each side, rounding up.

  On a CPU, `lax.conv` and its second derivatives are twenty times slower than this.
  """

  features: int
  dtype: str = "float32"

  @nn.compact
  def __call__(self, x_NHWC: jax.Array) -> jax.Array:
    rows, height, width, _ = x_NHWC.shape
    padded = jnp.pad(x_NHWC, ((0, 0), (1, 1), (1, 1), (0, 0)))
    patches = [
      jax.lax.slice(
        padded, (0, i, j, 0), (rows, i + height, j + width, padded.shape[3]), (1, 2, 2, 1)
      )
      for i in range(3)
      for j in range(3)
    ]
    project = Dense(self.features, ("patch", "filters"), self.dtype, name="patches")
    return project(jnp.concatenate(patches, axis=-1))


class Statistics(NamedTuple):
  mean_C: jax.Array
  variance_C: jax.Array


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
    if given is None:
      shares_N = weights_N / (jnp.maximum(weights_N.sum(), 1) * x_NHWC[0, ..., 0].size)
      mean_C = shares_N @ x_NHWC.sum(axis=(1, 2))
      given = Statistics(mean_C, shares_N @ jnp.square(x_NHWC - mean_C).sum(axis=(1, 2)))
    gain_C = scale * jax.lax.rsqrt(given.variance_C + self.epsilon)
    return (x_NHWC - given.mean_C) * gain_C + offset, given
