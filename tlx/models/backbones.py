"""Networks that turn each example of a batch into a vector of features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import flax.linen as nn
import jax
import jax.numpy as jnp

from tlx.core.checks import check_fields, require_at_least, require_share
from tlx.core.errors import UserError
from tlx.core.types import Batch, Params
from tlx.layers.basic import Dense
from tlx.layers.convolution import BatchNorm, Convolution, Statistics
from tlx.layers.dropout import Dropout, seed_from
from tlx.models.network import Network

_FEATURE_NORM = 10**0.5


@runtime_checkable
class Backbone(Protocol):
  """A frozen dataclass of JSON values, for a network over arrays."""

  def build(self, dtype: str) -> nn.Module:
    """A module that takes `(batch, key, reference)` and gives features [N, D].

    A `key` turns dropout on. Statistics over examples must come from `reference` if there is one.
    For PODNet, it sows each layer's output as the intermediate `layers`.
    """
    ...


@dataclass(frozen=True)
class Perceptron:
  """ReLU layers over each example's flattened values. The default is MAML's for sinusoids."""

  widths: Sequence[int] = (40, 40)
  dropout: float = 0.0

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, layers=len(self.widths), widths=min(self.widths, default=1))
    require_share(dropout=self.dropout)

  def build(self, dtype: str) -> nn.Module:
    return _Perceptron(tuple(self.widths), self.dropout, dtype)


@dataclass(frozen=True)
class ConvNet:
  """Strided convolutions, each with batch norm and ReLU, then the mean over places.

  The default is MAML's network for Omniglot. Finn et al. 2017, arXiv:1703.03400.
  """

  filters: int = 64
  layers: int = 4
  dropout: float = 0.0  # of the features

  mixes_examples: ClassVar[bool] = True

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, filters=self.filters, layers=self.layers)
    require_share(dropout=self.dropout)

  def build(self, dtype: str) -> nn.Module:
    return _ConvNet(self.filters, self.layers, self.dropout, dtype)


class _Perceptron(nn.Module):
  widths: tuple[int, ...]
  dropout: float
  dtype: str

  @nn.compact
  def __call__(self, batch: Batch, key: jax.Array | None, reference: Batch | None) -> jax.Array:
    x, seed = batch["inputs"].reshape(len(batch["inputs"]), -1), seed_from(key)
    for index, width in enumerate(self.widths):
      dense = Dense(width, ("in", "out"), self.dtype, bias=True, name=f"layer_{index}")
      self.sow("intermediates", "layers", x := jax.nn.relu(dense(x)))
      x = Dropout(self.dropout)(x, seed)
    return x


class _ConvNet(nn.Module):
  filters: int
  layers: int
  dropout: float
  dtype: str

  def setup(self) -> None:
    self.convolution = [Convolution(self.filters, self.dtype) for _ in range(self.layers)]
    self.norm = [BatchNorm() for _ in range(self.layers)]
    self.drop = Dropout(self.dropout)

  def __call__(self, batch: Batch, key: jax.Array | None, reference: Batch | None) -> jax.Array:
    statistics: Sequence[Statistics | None] = [None] * self.layers
    if reference is not None:
      _, statistics = self._run(reference, statistics)
    return self.drop(self._run(batch, statistics)[0], seed_from(key))

  def _run(
    self, batch: Batch, given: Sequence[Statistics | None]
  ) -> tuple[jax.Array, list[Statistics]]:
    x, used = batch["inputs"], []
    if x.ndim not in (3, 4):
      raise UserError(f"ConvNet reads images, and an example's shape is {x.shape[1:]}.")
    x = x.reshape(*x.shape[:3], -1)
    for convolution, norm, statistics in zip(self.convolution, self.norm, given, strict=True):
      x, statistics = norm(convolution(x), batch["weights"], statistics)
      x = jax.nn.relu(x)
      used.append(statistics)
    return x.mean(axis=(1, 2)), used


def pooled_text(network: Network, params: Params, batch: Batch, key: jax.Array | None) -> jax.Array:
  """The mean of each example's input states, `at_fixed_length`.

  Each row of `inputs` has room for the same number of examples, in the order of `weights`.
  """
  segments_BL = batch["input_segments"]
  slots_S = 1 + jnp.arange(len(batch["weights"]) // len(segments_BL))
  network = network.clone(slots=len(slots_S))
  states_BLD = network.run("read", params, batch["inputs"], segments_BL, seed_from(key))
  owns_BSL = (segments_BL[:, None] == slots_S[:, None]).astype(states_BLD.dtype)
  sums_ND = jax.lax.collapse(jnp.matmul(owns_BSL, states_BLD, precision="highest"), 0, 2)
  return at_fixed_length(sums_ND)


def at_fixed_length(features_ND: jax.Array) -> jax.Array:
  """So that inner rates and distances suit any pretrained model."""
  return _FEATURE_NORM * unit(features_ND)


def unit(x: jax.Array) -> jax.Array:
  """Scaled to length 1 along the last axis. Smooth at zero, which stays zero."""
  return x * jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-8)
