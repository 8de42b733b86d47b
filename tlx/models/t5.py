"""T5 1.0, T5 1.1 and Flan-T5. Raffel et al. 2020, arXiv:1910.10683."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

from tlx.core.checks import check_fields, require_at_least
from tlx.core.errors import UserError, suggest
from tlx.layers.attention import Attention
from tlx.layers.basic import ACTIVATIONS, MLP, RMSNorm
from tlx.layers.positions import RelativeBias
from tlx.layers.transformer import Block, Part, Stack
from tlx.models.encoder_decoder import EncoderDecoder
from tlx.models.family import Execution, Tensor

_HF_NAMES = {
  "vocab_size": "vocab_size",
  "width": "d_model",
  "mlp_width": "d_ff",
  "heads": "num_heads",
  "head_width": "d_kv",
  "encoder_layers": "num_layers",
  "decoder_layers": "num_decoder_layers",
  "position_buckets": "relative_attention_num_buckets",
  "max_distance": "relative_attention_max_distance",
  "norm_epsilon": "layer_norm_epsilon",
  "start_id": "decoder_start_token_id",
}


@dataclass(frozen=True)
class T5:
  """The shape of a T5. The defaults are T5 1.0 Small; `gin/models/` holds the other sizes."""

  vocab_size: int = 32128
  width: int = 512
  mlp_width: int = 2048
  heads: int = 8
  head_width: int = 64
  encoder_layers: int = 6
  decoder_layers: int = 6
  activation: str = "relu"
  gated: bool = False
  tie_head: bool = True
  scale_output: bool = True
  position_buckets: int = 32
  max_distance: int = 128
  norm_epsilon: float = 1e-6
  start_id: int = 0

  model_type: ClassVar[str] = "t5"
  unused_tensors: ClassVar[tuple[str, ...]] = (
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",
  )

  def __post_init__(self) -> None:
    check_fields(self)
    sizes = _HF_NAMES.keys() - {"norm_epsilon", "start_id"}
    require_at_least(1, **{name: getattr(self, name) for name in sizes})
    if self.activation not in ACTIVATIONS:
      hint = suggest(self.activation, ACTIVATIONS)
      raise UserError(f"T5 has no activation {self.activation!r}. {hint}")

  def build(self, execution: Execution) -> EncoderDecoder:
    dropout, dtype = execution.dropout, execution.dtype
    norm = partial(RMSNorm, self.norm_epsilon)
    sizes = (self.width, self.heads, self.head_width)
    attention = partial(Attention, *sizes, dropout, dtype, execution.fused)
    mlp = partial(MLP, self.mlp_width, self.activation, self.gated, dropout, dtype)

    def stack(layers: int, causal: bool) -> Part:
      block = partial(Block, norm, attention, mlp, attention if causal else None, dropout)
      buckets = (self.position_buckets, self.max_distance)
      positions = partial(RelativeBias, self.heads, not causal, *buckets, self.width**-0.5)
      return partial(
        Stack, layers, block, norm, positions, causal, dropout, execution.remat, execution.scan
      )

    return EncoderDecoder(
      self.vocab_size,
      self.width,
      make_encoder=stack(self.encoder_layers, causal=False),
      make_decoder=stack(self.decoder_layers, causal=True),
      tie_head=self.tie_head,
      output_scale=self.width**-0.5 if self.scale_output else 1.0,
      start_id=self.start_id,
      dtype=dtype,
    )

  @classmethod
  def from_hf(cls, config: Mapping[str, Any], is_separate: Callable[[str, str], bool]) -> Self:
    sizes = {ours: config[hf] for ours, hf in _HF_NAMES.items() if config.get(hf) is not None}
    sizes.setdefault("decoder_layers", sizes.get("encoder_layers", cls.encoder_layers))
    mlp = config.get("feed_forward_proj", "relu")
    says_tied = config.get("tie_word_embeddings") is not False
    # transformers 5 calls every T5 tied when it saves, and records the scale apart. In its
    # configs only the tensors tell whether the head is the embedding.
    from_version_5 = "scale_decoder_outputs" in config
    return cls(
      **sizes,
      activation="gelu_new" if mlp == "gated-gelu" else mlp.removeprefix("gated-"),
      gated=mlp.startswith("gated-"),
      tie_head=not is_separate("lm_head.weight", "shared.weight") if from_version_5 else says_tied,
      scale_output=config.get("scale_decoder_outputs", says_tied),
    )

  def to_hf(self) -> dict[str, Any]:
    if self.gated and self.activation == "gelu":
      raise UserError("transformers has no gated T5 with the exact GELU. Use 'gelu_new'.")
    mlp = f"gated-{self.activation.removesuffix('_new')}" if self.gated else self.activation
    return {hf: getattr(self, ours) for ours, hf in _HF_NAMES.items()} | {
      "architectures": ["T5ForConditionalGeneration"],
      "model_type": self.model_type,
      "is_encoder_decoder": True,
      "feed_forward_proj": mlp,
      "tie_word_embeddings": self.scale_output,  # transformers reads the scale from this
      "scale_decoder_outputs": self.scale_output,
    }

  def weight_table(self) -> dict[str, Tensor]:
    copies = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
    head = "lm_head.weight"
    table = {
      "embedding/table": Tensor(
        "shared.weight", copies=(*copies, head) if self.tie_head else copies
      )
    }
    if not self.tie_head:
      table["head/kernel"] = Tensor(head, transposed=True)

    projections = {"query": "q", "key": "k", "value": "v", "out": "o"}
    widen = {"gate": "wi_0", "up": "wi_1"} if self.gated else {"up": "wi"}
    attention = ("attention_norm", "attention", "SelfAttention", projections)
    cross = ("cross_norm", "cross_attention", "EncDecAttention", projections)
    mlp = ("mlp_norm", "mlp", "DenseReluDense", widen | {"down": "wo"})
    for stack, layers, parts in [
      ("encoder", self.encoder_layers, [attention, mlp]),
      ("decoder", self.decoder_layers, [attention, cross, mlp]),
    ]:
      table[f"{stack}/norm/scale"] = Tensor(f"{stack}.final_layer_norm.weight")
      table[f"{stack}/positions/table"] = Tensor(
        f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
      )
      for layer in range(layers):
        for index, (norm, part, hf_part, kernels) in enumerate(parts):
          ours, hf = f"{stack}/layer_{layer}", f"{stack}.block.{layer}.layer.{index}"
          table[f"{ours}/{norm}/scale"] = Tensor(f"{hf}.layer_norm.weight")
          for kernel, hf_kernel in kernels.items():
            name = f"{hf}.{hf_part}.{hf_kernel}.weight"
            table[f"{ours}/{part}/{kernel}/kernel"] = Tensor(name, transposed=True)
    return table
