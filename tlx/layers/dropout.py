"""Dropout whose bits come from an integer hash of the seed and each element's place.

Threefry bits cost a third of a CPU training step and half of its compilation. The hash fuses into
its neighbours, and gives the same mask under any sharding.
"""

import math
import zlib

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

Seed = jax.Array | None
"""One uint32, or None to turn dropout off."""


def seed_from(key: jax.Array | None) -> Seed:
  return None if key is None else jax.random.bits(key, (), jnp.uint32)


def fold(seed: jax.Array, data: jax.Array | int) -> jax.Array:
  """An unrelated seed for each value of `data`."""
  return _mix(seed ^ _mix(jnp.asarray(data, jnp.uint32)))


def own_seed(module: nn.Module, seed: jax.Array) -> jax.Array:
  """Lets modules share one seed: each folds in its own path."""
  return fold(seed, zlib.crc32("/".join(module.path).encode()))


def _mix(x: jax.Array) -> jax.Array:
  """MurmurHash3's finaliser: each input bit flips each output bit half the time."""
  x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
  x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
  return x ^ (x >> 16)


def keep_mask(seed: jax.Array, shape: tuple[int, ...], rate: float) -> jax.Array:
  """Independent booleans, each false with probability `rate`."""
  rows = jnp.arange(math.prod(shape[:-1]), dtype=jnp.uint32).reshape(*shape[:-1], 1)
  columns = jnp.arange(shape[-1], dtype=jnp.uint32)
  return _mix(fold(seed, rows) + columns) >= np.uint32(rate * 2**32)


class Dropout(nn.Module):
  rate: float

  def __call__(self, x: jax.Array, seed: Seed) -> jax.Array:
    if seed is None or not self.rate:
      return x
    keep = keep_mask(own_seed(self, seed), x.shape, self.rate)
    return jnp.where(keep, x * (1 / (1 - self.rate)), 0)
