"""Llama and the models that share its layout. Touvron et al. 2023, arXiv:2302.13971."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from tlx.core.errors import UserError, listing
from tlx.layers.attention import Attention
from tlx.layers.basic import MLP, RMSNorm
from tlx.layers.positions import Rotary
from tlx.layers.transformer import Block, Stack
from tlx.models import family
from tlx.models.family import Architecture, Checkpoint, Execution, Tensor
from tlx.models.heads import Pooling
from tlx.models.stacks import Decoder

_ROPE = {
  "rope_theta": "rope_theta",
  "factor": "rope_factor",
  "low_freq_factor": "rope_slow_turns",
  "high_freq_factor": "rope_fast_turns",
  "original_max_position_embeddings": "rope_length",
}


@dataclass(frozen=True)
class Llama(Architecture):
  """The defaults are Llama 7B's.

  `rope_factor` slows the rotations. Given `rope_length`, it slows only those with few turns in
  that many tokens, as in Llama 3.1.
  """

  vocab_size: int = 32000
  width: int = 4096
  mlp_width: int = 11008
  heads: int = 32
  key_heads: int | None = None  # by default, as many as `heads`
  head_width: int | None = None  # by default, width / heads
  layers: int = 32
  activation: str = "silu"
  positions: int = 2048
  norm_epsilon: float = 1e-6
  tie_head: bool = False
  attention_bias: bool = False
  mlp_bias: bool = False
  rope_theta: float = 10000.0
  rope_factor: float = 1.0
  rope_length: int | None = None
  rope_slow_turns: float = 1.0
  rope_fast_turns: float = 4.0

  model_type = "llama"
  stacks = family.DECODER
  objective = "causal_lm"
  pooling = Pooling(last=True, activation=None, bias=False)

  hf_names: ClassVar[Mapping[str, str]] = {
    "vocab_size": "vocab_size",
    "width": "hidden_size",
    "mlp_width": "intermediate_size",
    "heads": "num_attention_heads",
    "key_heads": "num_key_value_heads",
    "head_width": "head_dim",
    "layers": "num_hidden_layers",
    "activation": "hidden_act",
    "positions": "max_position_embeddings",
    "norm_epsilon": "rms_norm_eps",
    "tie_head": "tie_word_embeddings",
    "attention_bias": "attention_bias",
    "mlp_bias": "mlp_bias",
  }
  hf_read = ("rope_theta", "rope_scaling", "rope_parameters", "pretraining_tp", "is_llama_config")
  hf_fixed: ClassVar[Mapping[str, tuple[Any, ...]]] = {"rope_interleaved": (False,)}
  hf_classes = family.hf_classes("Llama", "ForCausalLM", embed="Model")
  hf_prefixes = ("model.", "transformer.")
  unused_tensors = ("*rotary_emb.inv_freq",)

  def __post_init__(self) -> None:
    super().__post_init__()
    if self.heads % (self.key_heads or 1) or self._head_width % 2:
      raise UserError("Llama needs key_heads that divide its heads, and an even head_width.")

  def build(self, execution: Execution) -> Decoder:
    """As in `transformers`, only attention weights are dropped."""
    dtype, norm = execution.dtype, partial(RMSNorm, self.norm_epsilon)
    settings = (self.width, self.heads, self._head_width, execution.dropout, dtype, execution.fused)
    attention = partial(
      Attention, *settings, True, self.attention_bias, self.key_heads, causal=True
    )
    mlp = partial(MLP, self.mlp_width, self.activation, gated=True, dtype=dtype, bias=self.mlp_bias)
    stack = partial(
      Stack,
      self.layers,
      partial(Block, norm, attention, mlp),
      partial(Rotary, tuple(self._frequencies().tolist())),
      make_norm=norm,
      causal=True,
      remat=execution.remat,
      scan=execution.scan,
    )
    return Decoder(stack, **self.network_settings(execution))

  @property
  def _head_width(self) -> int:
    return self.head_width or self.width // self.heads

  def _frequencies(self) -> np.ndarray:
    plain = self.rope_theta ** -(np.arange(0, self._head_width, 2) / self._head_width)
    turns = plain * (self.rope_length or 0) / (2 * np.pi)
    kept = np.interp(turns, [self.rope_slow_turns, self.rope_fast_turns], [0, 1])
    return plain * (kept + (1 - kept) / self.rope_factor)

  @classmethod
  def settings_from_hf(cls, config: Mapping[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
    rope: dict[str, Any] = {"rope_theta": config.get("rope_theta") or cls.rope_theta}
    rope |= config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind = rope.pop("rope_type", rope.pop("type", "default"))
    read = {"default": 1, "linear": 2, "llama3": 5}.get(kind, 0)
    if not read or rope.keys() != set(list(_ROPE)[:read]):
      raise UserError(
        f"tlx has no rope_scaling or rope_parameters of type {kind!r} with {listing(rope, 9)}. It "
        "has the default, linear and llama3 types."
      )
    settings = super().settings_from_hf(config, checkpoint)
    return settings | {_ROPE[name]: value for name, value in rope.items()}

  def to_hf(self) -> dict[str, Any]:
    rope = {hf: getattr(self, ours) for hf, ours in _ROPE.items()} | {"rope_type": "llama3"}
    if not self.rope_length:
      rope = {"rope_theta": self.rope_theta, "rope_type": "default"}
      rope |= {"rope_type": "linear", "factor": self.rope_factor} if self.rope_factor != 1 else {}
    return super().to_hf() | {"rope_parameters": rope, "rope_theta": self.rope_theta}

  def weight_table(self) -> dict[str, Tensor]:
    body = {"embed": "", "qa": "transformer."}.get(self.kind or "", "model.")
    layers = partial(family.layers, "decoder", f"{body}layers", self.layers)
    attention = family.attention("attention", "self_attn", "q_proj", "k_proj", "v_proj", "o_proj")
    norms = {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"}
    table = layers(attention, bias=self.attention_bias) | layers(norms, bias=False)
    table |= layers(
      {f"mlp/{x}": f"mlp.{x}_proj" for x in ("gate", "up", "down")}, bias=self.mlp_bias
    )
    table |= family.modules({"decoder/norm": f"{body}norm"}, bias=False)
    table |= family.vocabulary(f"{body}embed_tokens.weight", "lm_head.weight", self.tie_head)
    if self.head:
      name = "qa_outputs" if self.kind == "qa" else "score"
      table |= family.modules({"classifier": name}, bias=not self.head.is_pooled)
    return table
