"""T5 1.0, T5 1.1 and Flan-T5. Raffel et al. 2020, arXiv:1910.10683."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from tlx.core.errors import UserError, suggest
from tlx.layers.attention import Attention
from tlx.layers.basic import MLP, RMSNorm
from tlx.layers.positions import RelativeBias
from tlx.layers.transformer import Block, Part, Stack
from tlx.models import family
from tlx.models.family import Architecture, Checkpoint, Execution, Tensor
from tlx.models.heads import Pooling
from tlx.models.network import Network
from tlx.models.stacks import Encoder, EncoderDecoder, RelativeDecoder

_LAYOUTS = {
  "shared": family.BOTH,
  "language_model": family.DECODER,
  "prefix_lm": family.DECODER,
  "encoder": family.ENCODER,
}


@dataclass(frozen=True)
class T5(Architecture):
  """The shape of a T5. The defaults are T5 1.0 Small; `gin/models/` holds the other sizes.

  A `layout` is one of the paper's other architectures (§3.2), or an encoder alone.
  """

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
  layout: str | None = None

  model_type = "t5"
  objective = "span_corruption"
  text_to_text = True
  pooling = Pooling(last=True)
  recipe = family.Recipe(
    adam=False, rate=3e-3, new_rate=3e-3, clip_norm=None, lora_share=1, adapter_share=2
  )

  hf_names: ClassVar[Mapping[str, str]] = {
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
  hf_read = (
    *("feed_forward_proj", "dense_act_fn", "is_gated_act"),
    *("tie_word_embeddings", "scale_decoder_outputs", "n_positions"),
  )
  hf_classes = family.hf_classes("T5", "ForConditionalGeneration", embed="EncoderModel")
  hf_prefixes = ("transformer.",)
  unused_tensors = ("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight",)

  def __post_init__(self) -> None:
    super().__post_init__()
    if self.layout is not None and self.layout not in _LAYOUTS:
      hint = suggest(self.layout, _LAYOUTS)
      raise UserError(f"T5 has no layout {self.layout!r}. {hint} None is the encoder-decoder.")
    if self.layout == "shared" and self.encoder_layers != self.decoder_layers:
      raise UserError(
        "Stacks that share their layers need as many encoder_layers as decoder_layers."
      )

  @property
  def stacks(self) -> str:  # type: ignore[override]
    return _LAYOUTS[self.layout] if self.layout else family.BOTH

  def build(self, execution: Execution) -> Network:
    dropout, dtype = execution.dropout, execution.dtype
    norm = partial(RMSNorm, self.norm_epsilon)
    sizes = (self.width, self.heads, self.head_width)
    attention = partial(Attention, *sizes, dropout, dtype, execution.fused)
    mlp = partial(MLP, self.mlp_width, self.activation, self.gated, dropout, dtype)
    buckets = (self.position_buckets, self.max_distance)

    def stack(layers: int, causal: bool, cross: bool = False) -> Part:
      return partial(
        Stack,
        layers,
        partial(Block, norm, attention, mlp, attention if cross else None, dropout),
        partial(RelativeBias, self.heads, not causal, *buckets, self.width**-0.5),
        make_norm=norm,
        causal=causal,
        input_dropout=dropout,
        output_dropout=dropout,
        remat=execution.remat,
        scan=execution.scan,
      )

    encoder, settings = stack(self.encoder_layers, causal=False), self.network_settings(execution)
    settings |= {"embedding_deviation": 1.0, "start_id": self.start_id}
    settings["output_scale"] = self.width**-0.5 if self.scale_output else 1.0
    if self.stacks == family.ENCODER:
      return Encoder(encoder, norm, self.activation, **settings)
    if self.stacks == family.DECODER:
      is_open = self.layout == "prefix_lm"
      return RelativeDecoder(stack(self.decoder_layers, causal=not is_open), is_open, **settings)
    decoder = stack(self.decoder_layers, causal=True, cross=True)
    return EncoderDecoder(encoder, decoder, self.layout == "shared", **settings)

  @classmethod
  def settings_from_hf(cls, config: Mapping[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
    settings = super().settings_from_hf(config, checkpoint)
    settings.setdefault("decoder_layers", settings.get("encoder_layers", cls.encoder_layers))
    mlp = config.get("feed_forward_proj", "gated-gelu" if cls.gated else "relu")
    activation = "gelu_new" if mlp == "gated-gelu" else mlp.removeprefix("gated-")
    is_tied = config.get("tie_word_embeddings") is not False
    scale_output = cls.scale_output and config.get("scale_decoder_outputs", is_tied)
    # transformers 5 calls every T5 tied when it saves, and records the scale apart. In its
    # configs, and in mT5's, only the tensors tell whether the head is the embedding.
    if "scale_decoder_outputs" in config or not cls.scale_output:
      is_tied = not checkpoint.is_separate("lm_head.weight", "shared.weight")
    return settings | {
      "activation": config.get("dense_act_fn", activation),
      "gated": config.get("is_gated_act", mlp.startswith("gated-")),
      "tie_head": is_tied,
      "scale_output": scale_output,
    }

  def to_hf(self) -> dict[str, Any]:
    if self.layout:
      raise UserError(
        f"transformers has no T5 with the layout {self.layout!r}. Use the run in tlx."
      )
    if self.gated and self.activation == "gelu":
      raise UserError("transformers has no gated T5 with the exact GELU. Use 'gelu_new'.")
    mlp = f"gated-{self.activation.removesuffix('_new')}" if self.gated else self.activation
    return super().to_hf() | {
      "feed_forward_proj": mlp,
      "tie_word_embeddings": self.scale_output,  # transformers reads the scale from this
      "scale_decoder_outputs": self.scale_output,
    }

  def weight_table(self) -> dict[str, Tensor]:
    body = "" if self.kind in (None, "qa", "embed") else "transformer."
    copies = (f"{body}encoder.embed_tokens.weight", f"{body}decoder.embed_tokens.weight")
    table = family.vocabulary(f"{body}shared.weight", "lm_head.weight", self.tie_head, *copies)
    widen = {"gate": "wi_0", "up": "wi_1"} if self.gated else {"up": "wi"}
    for stack, layers, last in (
      ("encoder", self.encoder_layers, 1),
      ("decoder", self.decoder_layers, 2),
    ):
      block = family.attention("attention", "layer.0.SelfAttention", *"qkvo")
      block |= {"attention_norm": "layer.0.layer_norm", "mlp_norm": f"layer.{last}.layer_norm"}
      for ours, hf in (widen | {"down": "wo"}).items():
        block[f"mlp/{ours}"] = f"layer.{last}.DenseReluDense.{hf}"
      if stack == "decoder":
        block |= family.attention("cross_attention", "layer.1.EncDecAttention", *"qkvo")
        block |= {"cross_norm": "layer.1.layer_norm"}
      table |= family.layers(stack, f"{body}{stack}.block", layers, block, bias=False)
      table[f"{stack}/norm/scale"] = Tensor(f"{body}{stack}.final_layer_norm.weight")
      table[f"{stack}/positions/table"] = Tensor(
        f"{body}{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
      )
    if self.kind in ("tag", "qa"):
      return table | family.modules(
        {"classifier": "qa_outputs" if self.kind == "qa" else "classifier"}
      )
    names = {"pooler": "dense", "classifier": "out_proj"} if self.head else {}
    return table | family.modules(names, hf="classification_head.")
