"""GPT-2 (Radford et al. 2019) and, with its norms after each residual, GPT-1."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from tlx.core.errors import UserError
from tlx.layers.attention import Attention
from tlx.layers.basic import MLP, LayerNorm
from tlx.layers.positions import Learnt
from tlx.layers.transformer import Block, Stack
from tlx.models import family
from tlx.models.family import Architecture, Checkpoint, Execution, Tensor
from tlx.models.heads import Pooling
from tlx.models.stacks import Decoder

_GPT1 = "openai-gpt"


@dataclass(frozen=True)
class GPT2(Architecture):
  """The defaults are those of the smallest GPT-2. `post_norm` gives GPT-1's layout."""

  vocab_size: int = 50257
  width: int = 768
  mlp_width: int | None = None  # by default, four times the width
  heads: int = 12
  layers: int = 12
  activation: str = "gelu_new"
  positions: int = 1024
  norm_epsilon: float = 1e-5
  tie_head: bool = True
  post_norm: bool = False

  model_type = "gpt2"
  stacks = family.DECODER
  objective = "causal_lm"
  pooling = Pooling(last=True, activation=None, bias=False)

  hf_names: ClassVar[Mapping[str, str]] = {
    "vocab_size": "vocab_size",
    "width": "n_embd",
    "mlp_width": "n_inner",
    "heads": "n_head",
    "layers": "n_layer",
    "activation": "activation_function",
    "positions": "n_positions",
    "norm_epsilon": "layer_norm_epsilon",
    "tie_head": "tie_word_embeddings",
  }
  hf_read = ("afn", "n_ctx", "reorder_and_upcast_attn", "predict_special_tokens")
  hf_fixed: ClassVar[Mapping[str, tuple[Any, ...]]] = {
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "n_special": (0,),
  }
  hf_classes = family.hf_classes("GPT2", "LMHeadModel")
  hf_prefixes = ("transformer.",)
  unused_tensors = ("h.*.attn.bias", "h.*.attn.masked_bias", "position_ids")

  def build(self, execution: Execution) -> Decoder:
    dropout, dtype, norm = execution.dropout, execution.dtype, partial(LayerNorm, self.norm_epsilon)
    sizes = (self.width, self.heads, self.width // self.heads)
    attention = partial(
      Attention, *sizes, dropout, dtype, execution.fused, scaled=True, bias=True, causal=True
    )
    mlp = partial(MLP, self.mlp_width or 4 * self.width, self.activation, dtype=dtype, bias=True)
    stack = partial(
      Stack,
      self.layers,
      partial(Block, norm, attention, mlp, dropout=dropout, post_norm=self.post_norm),
      partial(Learnt, self.positions),
      make_norm=None if self.post_norm else norm,
      causal=True,
      input_dropout=dropout,
      remat=execution.remat,
      scan=execution.scan,
    )
    return Decoder(stack, **self.network_settings(execution))

  @classmethod
  def settings_from_hf(cls, config: Mapping[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
    settings = super().settings_from_hf(config, checkpoint)
    if config["model_type"] != _GPT1:
      return settings
    activation = config.get("afn", "gelu").replace("gelu", "gelu_new").replace("swish", "silu")
    first = {"vocab_size": 40478, "positions": 512}
    return first | settings | {"activation": activation, "post_norm": True}

  def to_hf(self) -> dict[str, Any]:
    config = super().to_hf()
    if not self.post_norm:
      return config
    is_usual = config.pop("n_inner") in (None, 4 * self.width) and self.activation != "gelu"
    if not is_usual or self.kind in ("tag", "qa"):
      raise UserError("transformers has no GPT-1 with this mlp_width, activation or head.")
    stem = self.hf_classes[self.kind].replace("GPT2", "OpenAIGPT")
    activation = config.pop("activation_function").removesuffix("_new")
    return config | {"model_type": _GPT1, "architectures": [stem], "afn": activation}

  def weight_table(self) -> dict[str, Tensor]:
    tokens, places = ("tokens_embed", "positions_embed") if self.post_norm else ("wte", "wpe")
    block = family.attention("attention", "attn", "c_attn", "c_attn", "c_attn", "c_proj")
    block |= {
      "attention_norm": "ln_1",
      "mlp_norm": "ln_2",
      "mlp/up": "mlp.c_fc",
      "mlp/down": "mlp.c_proj",
    }
    table = family.layers("decoder", "transformer.h", self.layers, block, linear=False)
    for path, tensor in table.items():
      if "c_attn" in tensor.name:
        table[path] = tensor._replace(
          part=(("query", "key", "value").index(path.split("/")[-2]), 3)
        )
    table |= {} if self.post_norm else family.modules({"decoder/norm": "transformer.ln_f"})
    table |= family.vocabulary(f"transformer.{tokens}.weight", "lm_head.weight", self.tie_head)
    table["decoder/positions/table"] = Tensor(f"transformer.{places}.weight")
    if self.head:
      name = {"tag": "classifier", "qa": "qa_outputs"}.get(self.head.kind, "score")
      table |= family.modules({"classifier": name}, bias=not self.head.is_pooled)
    return table
