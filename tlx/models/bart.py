"""BART. Lewis et al. 2019, arXiv:1910.13461."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from tlx.core.errors import UserError
from tlx.layers.attention import Attention
from tlx.layers.basic import MLP, LayerNorm
from tlx.layers.positions import Learnt
from tlx.layers.transformer import Block, Part, Stack
from tlx.models import family
from tlx.models.family import Architecture, Checkpoint, Execution, Tensor
from tlx.models.heads import Pooling
from tlx.models.stacks import EncoderDecoder

_FIRST_POSITION = 2
_DECODERS_OWN = {"decoder_ffn_dim": "mlp_width", "decoder_attention_heads": "heads"}


@dataclass(frozen=True)
class BART(Architecture):
  """The defaults are BART-large's."""

  vocab_size: int = 50265
  width: int = 1024
  mlp_width: int = 4096
  heads: int = 16
  encoder_layers: int = 12
  decoder_layers: int = 12
  activation: str = "gelu"
  positions: int = 1024
  scale_input: bool = False
  tie_head: bool = True
  start_id: int = 2

  model_type = "bart"
  stacks = family.BOTH
  objective = "infilling"
  recipe = family.Recipe(rate=3e-5, new_rate=5e-4)
  pooling = Pooling(last=True)

  hf_names: ClassVar[Mapping[str, str]] = {
    "vocab_size": "vocab_size",
    "width": "d_model",
    "mlp_width": "encoder_ffn_dim",
    "heads": "encoder_attention_heads",
    "encoder_layers": "encoder_layers",
    "decoder_layers": "decoder_layers",
    "activation": "activation_function",
    "positions": "max_position_embeddings",
    "scale_input": "scale_embedding",
    "tie_head": "tie_word_embeddings",
    "start_id": "decoder_start_token_id",
  }
  hf_read = (*_DECODERS_OWN, "num_hidden_layers")
  hf_fixed: ClassVar[Mapping[str, tuple[Any, ...]]] = {
    "add_bias_logits": (False,),
    "add_final_layer_norm": (False,),
    "extra_pos_embeddings": (_FIRST_POSITION,),
    "normalize_before": (False,),
    "normalize_embedding": (True,),
    "static_position_embeddings": (False,),
  }
  hf_classes = family.hf_classes("Bart", "ForConditionalGeneration", tag=None)
  hf_prefixes = ("model.",)
  unused_tensors = ("*coder.version",)
  zero_tensors = ("final_logits_bias",)

  def build(self, execution: Execution) -> EncoderDecoder:
    dropout, dtype, norm = execution.dropout, execution.dtype, partial(LayerNorm, 1e-5)
    sizes = (self.width, self.heads, self.width // self.heads)
    attention = partial(Attention, *sizes, dropout, dtype, execution.fused, scaled=True, bias=True)
    mlp = partial(MLP, self.mlp_width, self.activation, dtype=dtype, bias=True)

    def stack(layers: int, causal: bool) -> Part:
      return partial(
        Stack,
        layers,
        partial(Block, norm, attention, mlp, attention if causal else None, dropout, True),
        partial(Learnt, self.positions + _FIRST_POSITION, _FIRST_POSITION),
        make_input_norm=norm,
        causal=causal,
        input_dropout=dropout,
        remat=execution.remat,
        scan=execution.scan,
      )

    return EncoderDecoder(
      stack(self.encoder_layers, causal=False),
      stack(self.decoder_layers, causal=True),
      input_scale=self.width**0.5 if self.scale_input else 1.0,
      start_id=self.start_id,
      **self.network_settings(execution),
    )

  @classmethod
  def settings_from_hf(cls, config: Mapping[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
    settings = super().settings_from_hf(config, checkpoint)
    for hf, ours in _DECODERS_OWN.items():
      if config.get(hf, getattr(cls, ours)) != settings.get(ours, getattr(cls, ours)):
        raise UserError(f"tlx has no BART whose {hf} differs from its encoder's.")
    return settings

  def to_hf(self) -> dict[str, Any]:
    return super().to_hf() | {hf: getattr(self, ours) for hf, ours in _DECODERS_OWN.items()}

  def weight_table(self) -> dict[str, Tensor]:
    projections = ("q_proj", "k_proj", "v_proj", "out_proj")
    block = family.attention("attention", "self_attn", *projections)
    block |= {"attention_norm": "self_attn_layer_norm", "mlp/up": "fc1", "mlp/down": "fc2"}
    block |= {"mlp_norm": "final_layer_norm"}
    cross = family.attention("cross_attention", "encoder_attn", *projections)
    cross |= {"cross_norm": "encoder_attn_layer_norm"}
    copies = ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight")
    table = family.vocabulary("model.shared.weight", "lm_head.weight", self.tie_head, *copies)
    for stack, layers, names in [
      ("encoder", self.encoder_layers, block),
      ("decoder", self.decoder_layers, block | cross),
    ]:
      table |= family.layers(stack, f"model.{stack}.layers", layers, names)
      table |= family.modules({f"{stack}/input_norm": f"model.{stack}.layernorm_embedding"})
      table[f"{stack}/positions/table"] = Tensor(f"model.{stack}.embed_positions.weight")
    if self.kind == "qa":
      return table | family.modules({"classifier": "qa_outputs"})
    names = {"pooler": "dense", "classifier": "out_proj"} if self.head else {}
    return table | family.modules(names, hf="classification_head.")
