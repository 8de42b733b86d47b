"""wav2vec 2.0, and XLS-R's order of layers. Baevski et al. 2020, arXiv:2006.11477."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.checks import require_at_least
from tlx.core.errors import UserError
from tlx.core.precision import matmul
from tlx.core.types import Batch
from tlx.layers.attention import Attention
from tlx.layers.basic import ACTIVATIONS, MLP, Dense, LayerNorm, normal, vector
from tlx.layers.convolution import Convolution
from tlx.layers.dropout import Dropout, Seed
from tlx.layers.positions import Positions
from tlx.layers.segments import within
from tlx.layers.transformer import Block, Stack
from tlx.models import family
from tlx.models.family import Execution, Recipe, Tensor
from tlx.models.media import MediaFamily, MediaNetwork

_GELU = ACTIVATIONS["gelu"]
_OF_OTHER_HEADS = """
  vocab_size apply_spec_augment mask_time_prob mask_time_length mask_time_min_masks
  mask_feature_prob mask_feature_length mask_feature_min_masks num_codevectors_per_group
  num_codevector_groups contrastive_logits_temperature num_negatives codevector_dim
  proj_codevector_dim diversity_loss_weight ctc_loss_reduction ctc_zero_infinity
  use_weighted_layer_sum classifier_proj_size tdnn_dim tdnn_kernel tdnn_dilation xvector_output_dim
  adapter_kernel_size adapter_stride num_adapter_layers output_hidden_size num_feat_extract_layers
  freeze_feat_extract_train mask_channel_length mask_channel_min_space mask_channel_other
  mask_channel_prob mask_channel_selection mask_time_min_space mask_time_other mask_time_selection
  no_mask_channel_overlap no_mask_time_overlap
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Wav2Vec2(MediaFamily):
  """The defaults are the base model's. A batch has `inputs` [N, T] and their `lengths`.

  Every norm over time counts only a clip's own samples, so padding changes nothing.
  """

  width: int = 768
  mlp_width: int = 3072
  heads: int = 12
  layers: int = 12
  activation: str = "gelu"
  norm_epsilon: float = 1e-5
  pre_norm: bool = False  # XLS-R's, with `filter_norm = "layer"` and `filter_bias`
  filters: Sequence[int] = (512,) * 7
  spans: Sequence[int] = (10, 3, 3, 3, 3, 2, 2)
  strides: Sequence[int] = (5, 2, 2, 2, 2, 2, 2)
  filter_norm: str = "group"
  filter_bias: bool = False
  position_span: int = 128
  position_groups: int = 16
  sample_rate: int = 16_000
  standardises: bool = True  # each clip
  per_frame: bool = False  # a run sets this

  model_type = "wav2vec2"
  medium = "audio"
  recipe = Recipe(adam_from_scratch=True)
  processor: ClassVar[Mapping[str, Any]] = {
    "feature_extractor_type": "Wav2Vec2FeatureExtractor",
    "feature_size": 1,
  }

  hf_names: ClassVar[Mapping[str, str]] = {
    "width": "hidden_size",
    "mlp_width": "intermediate_size",
    "heads": "num_attention_heads",
    "layers": "num_hidden_layers",
    "activation": "hidden_act",
    "norm_epsilon": "layer_norm_eps",
    "pre_norm": "do_stable_layer_norm",
    "filters": "conv_dim",
    "spans": "conv_kernel",
    "strides": "conv_stride",
    "filter_norm": "feat_extract_norm",
    "filter_bias": "conv_bias",
    "position_span": "num_conv_pos_embeddings",
    "position_groups": "num_conv_pos_embedding_groups",
  }
  hf_read = tuple(_OF_OTHER_HEADS)
  hf_fixed: ClassVar[Mapping[str, tuple[Any, ...]]] = {
    "feat_extract_activation": ("gelu",),
    "add_adapter": (False,),
    "adapter_attn_dim": (),
  }
  hf_classes: ClassVar[Mapping[str | None, str]] = {None: "Wav2Vec2Model", "ctc": "Wav2Vec2ForCTC"}
  hf_prefixes = ("wav2vec2.",)
  unused_tensors = ("masked_spec_embed", "quantizer.*", "project_hid.*", "project_q.*")

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, filters=min([*self.filters, *self.spans, *self.strides], default=0))
    if not len(self.filters) == len(self.spans) == len(self.strides):
      raise UserError("Wav2Vec2 needs as many spans and strides as filters.")
    if self.filter_norm not in ("group", "layer") or self.width % self.position_groups:
      raise UserError("filter_norm is 'group' or 'layer', and position_groups divides the width.")

  @property
  def hop(self) -> int:
    """The samples from one frame to the next."""
    return math.prod(self.strides)

  @property
  def window(self) -> int:
    """The samples that a frame is made from."""
    return 1 + sum((span - 1) * math.prod(self.strides[:n]) for n, span in enumerate(self.spans))

  @property
  def input_shape(self) -> tuple[int, ...]:
    return (self.window,)

  def frames(self, samples: Any) -> Any:
    return (samples - self.window) // self.hop + 1

  def example(self) -> tuple[Batch]:
    clip = {"inputs": np.zeros((1, self.window), "f4"), "lengths": np.full(1, self.window, "i4")}
    return (clip | {"weights": np.ones(1, "f4")},)

  def build(self, execution: Execution) -> MediaNetwork:
    dropout, dtype, norm = execution.dropout, execution.dtype, partial(LayerNorm, self.norm_epsilon)
    sizes = (self.width, self.heads, self.width // self.heads)
    attention = partial(Attention, *sizes, dropout, dtype, execution.fused, scaled=True, bias=True)
    attention = partial(attention, centred=True)  # the base model's last scores reach 18,000
    mlp = partial(MLP, self.mlp_width, self.activation, dropout=dropout, dtype=dtype, bias=True)
    stack = partial(
      Stack,
      self.layers,
      partial(Block, norm, attention, mlp, dropout=dropout, post_norm=not self.pre_norm),
      Positions,
      make_input_norm=None if self.pre_norm else norm,
      make_norm=norm if self.pre_norm else None,
      input_dropout=dropout,
      remat=execution.remat,
      scan=execution.scan,
    )
    embedding, settings = partial(_Frames, self, execution), self.network_settings(execution)
    return MediaNetwork(make_embedding=embedding, make_encoder=stack, **settings)

  def weight_table(self) -> dict[str, Tensor]:
    block = family.attention("attention", "attention", "q_proj", "k_proj", "v_proj", "out_proj")
    block |= {"attention_norm": "layer_norm", "mlp/up": "feed_forward.intermediate_dense"}
    block |= {"mlp/down": "feed_forward.output_dense", "mlp_norm": "final_layer_norm"}
    names = {
      "embedding/norm": "feature_projection.layer_norm",
      "embedding/projection": "feature_projection.projection",
      "encoder/norm" if self.pre_norm else "encoder/input_norm": "encoder.layer_norm",
    }
    table = family.modules({"readout": "lm_head"})
    for n, shape in enumerate(zip(self.filters, (1, *self.filters), self.spans, strict=False)):
      ours, hf = f"embedding/filters_{n}/patches", f"feature_extractor.conv_layers.{n}"
      table[f"{ours}/kernel"] = family.convolution(f"wav2vec2.{hf}.conv", *shape)
      table |= {f"{ours}/bias": Tensor(f"wav2vec2.{hf}.conv.bias")} if self.filter_bias else {}
      if n == 0 or self.filter_norm == "layer":
        names[f"embedding/filters_{n}_norm"] = f"{hf}.layer_norm"
    hf, span = "wav2vec2.encoder.pos_conv_embed.conv", self.position_span
    newer = f"{hf}.parametrizations.weight.original"
    shape = (self.width, self.width // self.position_groups, span)
    positions = {
      "gain": Tensor(f"{hf}.weight_g", copies=(f"{newer}0",), shape=(1, 1, span)),
      "direction": Tensor(f"{hf}.weight_v", copies=(f"{newer}1",), shape=shape, axes=(2, 1, 0)),
      "bias": Tensor(f"{hf}.bias"),
    }
    return (
      table
      | {f"embedding/positions/{name}": tensor for name, tensor in positions.items()}
      | family.modules(names, hf="wav2vec2.")
      | family.layers("encoder", "wav2vec2.encoder.layers", self.layers, block)
    )

  def to_hf(self) -> dict[str, Any]:
    return super().to_hf() | {"mask_time_prob": 0.0}  # so that it wants no vector to mask with

  @classmethod
  def settings_from_processor(cls, processor: dict[str, Any]) -> dict[str, Any]:
    for name in ("padding_side", "padding_value", "return_attention_mask"):
      processor.pop(name, None)
    rate = processor.pop("sampling_rate", cls.sample_rate)
    return {"sample_rate": rate, "standardises": processor.pop("do_normalize", True)}

  def to_processor(self) -> dict[str, Any]:
    own = {"sampling_rate": self.sample_rate, "do_normalize": self.standardises}
    return own | {"return_attention_mask": self.filter_norm == "layer"}


class _Frames(nn.Module):
  """From samples to a vector for each frame. Those that a batch has `masked` become zeros."""

  family: Wav2Vec2
  execution: Execution

  @nn.compact
  def __call__(self, batch: Batch, seed: Seed) -> tuple[jax.Array, jax.Array]:
    own, dtype = self.family, self.execution.dtype
    x_NTC, lengths_N = batch["inputs"][..., None], batch["lengths"]
    if own.standardises:
      x_NTC = _standard_over_time(x_NTC, lengths_N, 1e-7)
    for n, shape in enumerate(zip(own.filters, own.spans, own.strides, strict=True)):
      filters, span, stride = shape
      # In bfloat16, rounding would drown the first filters' quiet bands, which the norm scales up.
      exact = dtype if n else "float32"
      convolve = Convolution(
        filters, exact, span, stride, False, own.filter_bias, native=n > 0, name=f"filters_{n}"
      )
      x_NTC, lengths_N = convolve(x_NTC), (lengths_N - span) // stride + 1
      if own.filter_norm == "layer":
        x_NTC = LayerNorm(1e-5, name=f"filters_{n}_norm")(x_NTC)
      elif n == 0:
        x_NTC = _TimeNorm(name="filters_0_norm")(x_NTC, lengths_N)
      x_NTC = _GELU(x_NTC)
    project = Dense(own.width, ("patch", "embed"), dtype, bias=True, name="projection")
    x_NLD = project(LayerNorm(own.norm_epsilon, name="norm")(x_NTC))
    x_NLD = Dropout(self.execution.dropout)(x_NLD, seed)
    is_real_NL = within(lengths_N, x_NLD)
    is_shown_NL = is_real_NL & ~batch["masked"] if "masked" in batch else is_real_NL
    x_NLD = jnp.where(is_shown_NL[..., None], x_NLD, 0)
    positions = _Positions(own.position_span, own.position_groups, dtype, name="positions")
    return x_NLD + _GELU(positions(x_NLD)), is_real_NL.astype(jnp.int32)


def _standard_over_time(x_NTC: jax.Array, lengths_N: jax.Array, epsilon: float) -> jax.Array:
  is_real_NT = within(lengths_N, x_NTC)
  shares_N1T = (is_real_NT.astype(x_NTC.dtype) / jnp.maximum(lengths_N, 1)[:, None])[:, None]
  x_NTC -= matmul(shares_N1T, x_NTC, "float32")
  return x_NTC * jax.lax.rsqrt(matmul(shares_N1T, x_NTC * x_NTC, "float32") + epsilon)


class _TimeNorm(nn.Module):
  @nn.compact
  def __call__(self, x_NTC: jax.Array, lengths_N: jax.Array) -> jax.Array:
    scale, bias = (vector(self, *own, x_NTC.shape[-1]) for own in (("scale", 1.0), ("bias", 0.0)))
    return _standard_over_time(x_NTC, lengths_N, 1e-5) * scale + bias


class _Positions(nn.Module):
  """A wide convolution in groups of channels, with a learnt length for each tap's weights."""

  span: int
  groups: int
  dtype: str

  @nn.compact
  def __call__(self, x_NLD: jax.Array) -> jax.Array:
    rows, length, width = x_NLD.shape
    shape = (self.span, width // self.groups, width)
    direction = self.param("direction", normal(1.0, "", "", "embed"), shape)
    gain_S = vector(self, "gain", (width / self.span) ** 0.5, self.span)
    kernel = direction * (gain_S / jnp.linalg.norm(direction, axis=(1, 2)))[:, None, None]
    # Taps further away than the clips are long meet only zeros.
    before, after = (min(side, length - 1) for side in (self.span // 2, (self.span - 1) // 2))
    kernel = kernel[self.span // 2 - before : self.span // 2 + after + 1]
    grouped_GNLC = jnp.moveaxis(x_NLD.reshape(rows, length, self.groups, -1), 2, 0)
    kernels_GSCC = jnp.moveaxis(kernel.reshape(*kernel.shape[:2], self.groups, -1), 2, 0)
    places_LS = np.arange(length)[:, None] + np.arange(len(kernel))

    def convolve(group: tuple[jax.Array, jax.Array]) -> jax.Array:
      patches = jnp.pad(group[0], ((0, 0), (before, after), (0, 0)))[:, places_LS]
      return matmul(
        patches.reshape(rows * length, -1), jax.lax.collapse(group[1], 0, 2), self.dtype
      )

    y_GRC = jax.lax.map(jax.checkpoint(convolve), (grouped_GNLC, kernels_GSCC))
    return jnp.moveaxis(y_GRC, 0, 1).reshape(x_NLD.shape) + vector(self, "bias", 0.0, width)
