"""One encoder-decoder that reads text, pictures and speech, and writes text.

The idea of SpeechT5 (arXiv:2110.07205), GPV (arXiv:2104.00743) and Gato (arXiv:2205.06175), with
linear front ends. Text is UTF-8 bytes, as in Perceiver IO: Jaegle et al. 2021, arXiv:2107.14795.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.errors import UserError
from tlx.core.types import Batch
from tlx.layers import segments
from tlx.layers.attention import Attention
from tlx.layers.basic import MLP, Dense, LayerNorm, normal
from tlx.layers.dropout import Seed, seed_from
from tlx.layers.positions import Learnt, Positions
from tlx.layers.transformer import Block, Cache, Memory, Part, Stack
from tlx.models.family import Execution, Recipe
from tlx.models.media import MediaFamily, MediaNetwork

TEXT, PICTURE, SOUND = 1, 2, 3
"""The first number at each place of an input. Then come its byte, its patch or its spectra."""

BYTES, START, END = 256, 254, 255  # UTF-8 has no use for the last two


@dataclass(frozen=True)
class Multimodal(MediaFamily):
  """With `latents`, that many learnt vectors attend to the input, and the encoder reads those."""

  width: int = 128
  mlp_width: int = 512
  heads: int = 4
  layers: int = 3
  decoder_layers: int = 1
  latents: int | None = None
  positions: int = 512  # of an instruction with its input, and of an answer
  image_size: int = 28
  patch: int = 7
  sample_rate: int = 16_000
  bands: int = 40  # of log-mel spectra, one every 10 ms
  stacked: int = 4  # spectra in one place

  model_type = "multimodal"
  medium = "queries"
  recipe = Recipe(adam_from_scratch=True)
  resampling: ClassVar[str] = "bilinear"
  shorter_side: ClassVar[None] = None

  def __post_init__(self) -> None:
    super().__post_init__()
    if self.image_size % self.patch or self.task_layers:
      raise UserError("Multimodal needs an image_size that `patch` divides, and no task layers.")

  @property
  def hop(self) -> int:
    return self.sample_rate // 100

  @property
  def window(self) -> int:
    return self.sample_rate // 40

  @property
  def input_shape(self) -> tuple[int, ...]:
    return 1, 1 + max(3 * self.patch**2, self.bands * self.stacked)

  def example(self) -> tuple[Batch]:
    one = np.ones(1, np.int32)
    query = {"inputs": np.zeros((1, *self.input_shape), np.float32), "lengths": one}
    return (query | {"targets": one[None], "letters": one, "weights": np.ones(1, np.float32)},)

  def build(self, execution: Execution) -> MediaNetwork:
    dropout, dtype, norm = execution.dropout, execution.dtype, partial(LayerNorm, 1e-6)
    sizes = (self.width, self.heads, self.width // self.heads)
    attention = partial(Attention, *sizes, 0.0, dtype, execution.fused, scaled=True, bias=True)
    mlp = partial(MLP, self.mlp_width, "gelu", dtype=dtype, bias=True)
    plain = partial(Block, norm, attention, mlp, dropout=dropout)
    crossing = partial(plain, attention)
    stack = partial(Stack, remat=execution.remat, scan=execution.scan)
    places = partial(Learnt, self.positions, deviation=1.0)
    return _Multimodal(
      make_embedding=partial(_FrontEnds, self, dtype),
      make_gatherer=partial(stack, 1, crossing, Positions),
      make_encoder=partial(stack, self.layers, plain, Positions, make_norm=norm),
      make_decoder=partial(stack, self.decoder_layers, crossing, places, None, norm, causal=True),
      family=self,
      **self.network_settings(execution),
    )


class _FrontEnds(nn.Module):
  family: Multimodal
  dtype: str

  def setup(self) -> None:
    own = self.family
    self.table = self.param("table", normal(1.0, "vocab", "embed"), (BYTES, own.width))
    dense = partial(Dense, own.width, ("patch", "embed"), self.dtype, bias=True)
    self.picture, self.sound = dense(), dense()
    self.positions = Learnt(own.positions, deviation=1.0)

  def __call__(self, batch: Batch, seed: Seed) -> tuple[jax.Array, jax.Array]:
    own, kinds_NL1, values_NLF = self.family, batch["inputs"][..., :1], batch["inputs"][..., 1:]
    vectors = {
      TEXT: self.spelt(values_NLF[..., 0].astype(jnp.int32)),
      PICTURE: self.picture(values_NLF[..., : 3 * own.patch**2]),
      SOUND: self.sound(values_NLF[..., : own.bands * own.stacked]),
    }
    x_NLD = sum(jnp.where(kinds_NL1 == kind, each, 0) for kind, each in vectors.items())
    own_NL = segments.within(batch["lengths"], batch["inputs"]).astype(jnp.int32)
    return self.positions.add(jnp.asarray(x_NLD), jnp.arange(own_NL.shape[1]) * own_NL), own_NL

  def spelt(self, bytes_NL: jax.Array) -> jax.Array:
    return jnp.take(self.table, bytes_NL, axis=0, mode="clip")


class _Multimodal(MediaNetwork):
  """Given `targets`, its features are the decoder's states before each of them."""

  make_gatherer: Part
  make_decoder: Part
  family: Multimodal

  def setup(self) -> None:
    super().setup()
    self.decoder = self.make_decoder()
    if latents := self.family.latents:
      self.gatherer, self.latent_embedding = self.make_gatherer(), _Latents(latents)

  def __call__(
    self, batch: Batch, key: jax.Array | None = None, reference: Batch | None = None
  ) -> jax.Array:
    if "targets" not in batch:
      return super().__call__(batch, key)
    seed = seed_from(key)
    own_NS = segments.within(batch["letters"], batch["targets"]).astype(jnp.int32)
    previous_NS = segments.previous_tokens(batch["targets"], own_NS, START)
    memory = self.encoder.memory(*self.front(batch, seed), seed)
    return self.decoder(self.embedding.spelt(previous_NS), own_NS, memory, seed)

  def front(self, batch: Batch, seed: Seed) -> tuple[jax.Array, jax.Array]:
    x_NLD, own_NL = self.embedding(batch, seed)
    if not self.family.latents:
      return x_NLD, own_NL
    latents_NKD = self.latent_embedding(x_NLD)
    ones_NK = jnp.ones(latents_NKD.shape[:2], jnp.int32)
    return self.gatherer(latents_NKD, ones_NK, Memory(x_NLD, own_NL), seed), ones_NK

  def start(self, batch: Batch, length: int) -> Cache:
    return self.decoder.start_from_memory(self.encoder.memory(*self.front(batch, None)), length, 1)

  def step(self, previous_N: jax.Array, cache: Cache) -> tuple[jax.Array, Cache]:
    previous_N1 = jnp.where(cache.position == 0, START, previous_N)[:, None]
    hidden_N1D, cache = self.decoder.step(self.embedding.spelt(previous_N1), cache)
    return hidden_N1D[:, 0], cache


class _Latents(nn.Module):
  count: int

  @nn.compact
  def __call__(self, x_NLD: jax.Array) -> jax.Array:
    table = self.param("table", normal(1.0, "places", "embed"), (self.count, x_NLD.shape[-1]))
    return jnp.tile(table, (len(x_NLD), 1, 1))
