"""BERT, multilingual BERT and the MiniLMs. Devlin et al. 2018, arXiv:1810.04805."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from tlx.layers.attention import Attention
from tlx.layers.basic import MLP, LayerNorm
from tlx.layers.positions import Learnt
from tlx.layers.transformer import Block, Stack
from tlx.models import family
from tlx.models.family import Architecture, Execution, Tensor
from tlx.models.stacks import Encoder


@dataclass(frozen=True)
class BERT(Architecture):
  """The defaults are BERT-base's, uncased."""

  vocab_size: int = 30522
  width: int = 768
  mlp_width: int = 3072
  heads: int = 12
  layers: int = 12
  activation: str = "gelu"
  positions: int = 512
  types: int | None = 2
  norm_epsilon: float = 1e-12
  tie_head: bool = True

  model_type = "bert"
  stacks = family.ENCODER
  objective = "masked_lm"

  hf_names: ClassVar[Mapping[str, str]] = {
    "vocab_size": "vocab_size",
    "width": "hidden_size",
    "mlp_width": "intermediate_size",
    "heads": "num_attention_heads",
    "layers": "num_hidden_layers",
    "activation": "hidden_act",
    "positions": "max_position_embeddings",
    "types": "type_vocab_size",
    "norm_epsilon": "layer_norm_eps",
    "tie_head": "tie_word_embeddings",
  }
  hf_fixed: ClassVar[Mapping[str, tuple[Any, ...]]] = {
    "position_embedding_type": ("absolute",),
    "directionality": ("bidi",),
    "pooler_type": ("first_token_transform",),
  }
  hf_classes = family.hf_classes("Bert", "ForMaskedLM", choose="ForMultipleChoice", embed="Model")
  hf_prefixes = ("bert.",)
  unused_tensors = ("embeddings.*_ids", "cls.seq_relationship.*")

  @property
  def first_position(self) -> int:
    return 0

  @property
  def longest(self) -> int:
    return self.positions - self.first_position

  def build(self, execution: Execution) -> Encoder:
    dropout, dtype, norm = execution.dropout, execution.dtype, partial(LayerNorm, self.norm_epsilon)
    sizes = (self.width, self.heads, self.width // self.heads)
    attention = partial(Attention, *sizes, dropout, dtype, execution.fused, scaled=True, bias=True)
    mlp = partial(MLP, self.mlp_width, self.activation, dtype=dtype, bias=True)
    stack = partial(
      Stack,
      self.layers,
      partial(Block, norm, attention, mlp, dropout=dropout, post_norm=True),
      partial(Learnt, self.positions, self.first_position),
      make_input_norm=norm,
      input_dropout=dropout,
      remat=execution.remat,
      scan=execution.scan,
    )
    return Encoder(
      stack, norm, self.activation, self.types or 0, **self.network_settings(execution)
    )

  def weight_table(self) -> dict[str, Tensor]:
    transform = {"transform/dense": "transform.dense", "transform/norm": "transform.LayerNorm"}
    return (
      self.body_table()
      | self.language_model_table("cls.predictions.", transform)
      | family.modules({"pooler": f"{self.prefix}pooler.dense"})
    )

  @property
  def prefix(self) -> str:
    return "" if self.kind == "embed" else self.hf_prefixes[0]

  def body_table(self) -> dict[str, Tensor]:
    block = family.attention(
      "attention", "attention", "self.query", "self.key", "self.value", "output.dense"
    )
    block |= {"attention_norm": "attention.output.LayerNorm", "mlp/up": "intermediate.dense"}
    block |= {"mlp/down": "output.dense", "mlp_norm": "output.LayerNorm"}
    types = Tensor(f"{self.prefix}embeddings.token_type_embeddings.weight")
    return (
      family.layers("encoder", f"{self.prefix}encoder.layer", self.layers, block)
      | self.edge_table()
      | {"type_embedding/table": types}
    )

  def edge_table(self) -> dict[str, Tensor]:
    """What comes before the layers, and the classifier after them."""
    names = {"encoder/input_norm": f"{self.prefix}embeddings.LayerNorm"}
    names |= (
      {"classifier": "qa_outputs" if self.kind == "qa" else "classifier"} if self.head else {}
    )
    positions = Tensor(f"{self.prefix}embeddings.position_embeddings.weight")
    return family.modules(names) | {"encoder/positions/table": positions}

  def language_model_table(self, hf: str, transform: Mapping[str, str]) -> dict[str, Tensor]:
    embedding = f"{self.prefix}embeddings.word_embeddings.weight"
    bias = Tensor(f"{hf}bias", copies=(f"{hf}decoder.bias",))
    return (
      family.vocabulary(embedding, f"{hf}decoder.weight", self.tie_head)
      | family.modules(transform, hf=hf)
      | {"output/bias": bias if self.tie_head else Tensor(bias.copies[0], unread=(bias.name,))}
    )
