"""An encoder and a decoder over one vocabulary."""

from typing import cast

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from tlx.core.types import Batch, Params
from tlx.layers.basic import Dense, Embedding
from tlx.layers.dropout import Seed, seed_from
from tlx.layers.transformer import Cache, Memory, Part


class EncoderDecoder(nn.Module):
  """Both stacks read one embedding. Whether the head is tied to it, and whether the decoder's
  output is scaled before the head, are separate settings."""

  vocab_size: int
  width: int
  make_encoder: Part
  make_decoder: Part
  tie_head: bool
  output_scale: float = 1.0
  start_id: int = 0
  dtype: str = "float32"

  def setup(self) -> None:
    self.embedding = Embedding(self.vocab_size, self.width, self.dtype)
    self.encoder, self.decoder = self.make_encoder(), self.make_decoder()
    if not self.tie_head:
      self.head = Dense(self.vocab_size, ("embed", "vocab"), self.dtype)

  def __call__(
    self,
    inputs: jax.Array,
    input_segments: jax.Array,
    targets: jax.Array,
    target_segments: jax.Array,
    key: jax.Array | None = None,
  ) -> jax.Array:
    """Logits [B, L, V] for each target token, given its example's input and earlier targets.

    Segments number the examples in a row from 1, with 0 for padding, so an attention mask will do
    for unpacked rows. A `key` turns dropout on.
    """
    return self.logits(self.hidden(inputs, input_segments, targets, target_segments, key))

  def hidden(
    self,
    inputs: jax.Array,
    input_segments: jax.Array,
    targets: jax.Array,
    target_segments: jax.Array,
    key: jax.Array | None = None,
  ) -> jax.Array:
    """The states [B, L, D] from which `logits` are made."""
    chex.assert_equal_shape([inputs, input_segments])
    chex.assert_equal_shape([targets, target_segments])
    seed = seed_from(key)
    memory = self.encode(inputs, input_segments, seed)
    return self.decode(memory, targets, target_segments, seed)

  @nn.nowrap
  def logits_for(self, params: Params, batch: Batch, key: jax.Array | None = None) -> jax.Array:
    """The pure function of parameters and a batch."""
    return self.logits_from(params, self.hidden_for(params, batch, key))

  @nn.nowrap
  def hidden_for(self, params: Params, batch: Batch, key: jax.Array | None = None) -> jax.Array:
    features = [batch[name] for name in ("inputs", "input_segments", "targets", "target_segments")]
    return cast(jax.Array, self.apply({"params": params}, *features, key, method="hidden"))

  @nn.nowrap
  def logits_from(self, params: Params, hidden: jax.Array) -> jax.Array:
    return cast(jax.Array, self.apply({"params": params}, hidden, method="logits"))

  def encode(self, inputs_BM: jax.Array, segments_BM: jax.Array, seed: Seed = None) -> Memory:
    return Memory(self.encoder(self.embedding(inputs_BM), segments_BM, None, seed), segments_BM)

  def decode(
    self, memory: Memory, targets_BL: jax.Array, segments_BL: jax.Array, seed: Seed = None
  ) -> jax.Array:
    """The decoder's last hidden states under teacher forcing."""
    follows_BL = segments_BL == _shift_right(segments_BL)
    previous_BL = jnp.where(follows_BL, _shift_right(targets_BL), self.start_id)
    return self.decoder(self.embedding(previous_BL), segments_BL, memory, seed)

  def logits(self, hidden: jax.Array) -> jax.Array:
    hidden *= self.output_scale
    return self.embedding.attend(hidden) if self.tie_head else self.head(hidden)

  def start(self, inputs_BM: jax.Array, segments_BM: jax.Array, length: int, beams: int) -> Cache:
    """Reads one example a row, ready to decode `beams` answers of `length` tokens for each."""
    return self.decoder.start(self.encode(inputs_BM, segments_BM), length, beams)

  def step(self, previous_B: jax.Array, cache: Cache) -> tuple[jax.Array, Cache]:
    """Logits [B, V] for the next token. The first step ignores `previous_B`."""
    previous_B = jnp.where(cache.position == 0, self.start_id, previous_B)
    hidden_B1D, cache = self.decoder.step(self.embedding(previous_B[:, None]), cache)
    return self.logits(hidden_B1D[:, 0]), cache


def _shift_right(x_BL: jax.Array) -> jax.Array:
  return jnp.pad(x_BL[:, :-1], ((0, 0), (1, 0)))
