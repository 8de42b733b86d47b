"""A network with its weights and tokenizer, and the places that these can come from."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from tlx.core import sharding
from tlx.core.errors import UserError
from tlx.core.types import Batch, Params
from tlx.models.encoder_decoder import EncoderDecoder
from tlx.models.family import Architecture, Execution
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import Usage


@dataclass(frozen=True, eq=False, repr=False)
class Model:
  """What `tlx.load` returns.

  >>> model = tlx.load("google-t5/t5-small")
  >>> batch = model.tokenize(["translate English to German: Thank you."], ["Danke."])
  >>> logits = model.apply(model.params, batch)
  """

  architecture: Architecture
  network: EncoderDecoder
  params: Params
  tokenizer: Tokenizer
  mesh: Mesh
  usage: Usage

  def apply(self, params: Params, batch: Batch, key: jax.Array | None = None) -> jax.Array:
    """Logits [B, L, V] for the batch's targets. Pure; a `key` turns dropout on."""
    return self.network.logits_for(params, batch, key)

  def tokenize(self, inputs: Sequence[str], targets: Sequence[str]) -> Batch:
    """A padded batch with one example a row."""
    batch = {}
    for side, texts in (("input", inputs), ("target", targets)):
      tokens = self.tokenizer.encode(texts)
      batch[f"{side}s"], batch[f"{side}_segments"] = tokens.pad(len(texts), tokens.lengths.max())
    return batch

  def with_params(self, params: Params) -> "Model":
    return dataclasses.replace(self, params=params)

  def __repr__(self) -> str:
    return f"Model({self.architecture})"


@dataclass(frozen=True)
class Origin:
  """A model before its weights are read, which a resumed run never needs to do."""

  name: str
  architecture: Architecture
  tokenizer: Tokenizer
  read: Callable[[Params], Params]  # from abstract, sharded parameters to real ones
  fingerprint: Callable[[], object]
  usage: Usage = dataclasses.field(default_factory=Usage)

  def load(self, mesh: Mesh, execution: Execution) -> Model:
    params = self.read(abstract_params(self.architecture, mesh))
    return self.with_params(params, mesh, execution)

  def with_params(self, params: Params, mesh: Mesh, execution: Execution) -> Model:
    network = build_network(self.architecture, execution)
    return Model(self.architecture, network, params, self.tokenizer, mesh, self.usage)


def from_scratch(architecture: Architecture, tokenizer: Tokenizer, seed: int) -> Origin:
  """Random weights, made straight in their shards."""
  if len(tokenizer) > architecture.vocab_size:
    raise UserError(
      f"The tokenizer has {len(tokenizer)} tokens and the architecture's vocab_size is "
      f"{architecture.vocab_size}. Raise vocab_size."
    )

  def read(abstract: Params) -> Params:
    shardings = sharding.of(abstract)
    init = jax.jit(lambda key: nn.unbox(_init(architecture, key)), out_shardings=shardings)
    return init(jax.random.key(seed))

  return Origin(f"random weights (seed {seed})", architecture, tokenizer, read, lambda: seed)


@functools.cache
def build_network(architecture: Architecture, execution: Execution) -> EncoderDecoder:
  """The same object for the same settings, so that jit's cache knows it again."""
  return architecture.build(execution)


def abstract_params(architecture: Architecture, mesh: Mesh) -> Params:
  """Each parameter's shape, dtype and sharding, with nothing allocated."""

  def place(box: Any) -> jax.ShapeDtypeStruct:
    placed = sharding.by_logical_axes(mesh, box.value.shape, box.names)
    return jax.ShapeDtypeStruct(box.value.shape, box.value.dtype, sharding=placed)

  boxes = _boxed_shapes(architecture)
  return jax.tree.map(place, boxes, is_leaf=lambda leaf: isinstance(leaf, nn.Partitioned))


@functools.cache
def _boxed_shapes(architecture: Architecture) -> Params:
  return jax.eval_shape(lambda: _init(architecture, jax.random.key(0)))


def _init(architecture: Architecture, key: jax.Array) -> Params:
  one = jnp.ones((1, 1), jnp.int32)
  return build_network(architecture, Execution()).init(key, one, one, one, one)["params"]
