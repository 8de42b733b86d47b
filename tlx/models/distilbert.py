"""DistilBERT: BERT with half the layers and no token types. Sanh et al. 2019, arXiv:1910.01108."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tlx.core.errors import UserError
from tlx.models import family
from tlx.models.bert import BERT
from tlx.models.family import Tensor
from tlx.models.heads import Pooling


@dataclass(frozen=True)
class DistilBERT(BERT):
  layers: int = 6
  types: None = None

  model_type = "distilbert"
  pooling = Pooling(activation="relu")

  hf_names: ClassVar[Mapping[str, str]] = {
    "vocab_size": "vocab_size",
    "width": "dim",
    "mlp_width": "hidden_dim",
    "heads": "n_heads",
    "layers": "n_layers",
    "activation": "activation",
    "positions": "max_position_embeddings",
    "tie_head": "tie_word_embeddings",
  }
  hf_read = ("sinusoidal_pos_embds",)  # only how the saved table began
  hf_classes = family.hf_classes(
    "DistilBert", "ForMaskedLM", choose="ForMultipleChoice", embed="Model"
  )
  hf_prefixes = ("distilbert.",)

  def to_hf(self) -> dict[str, Any]:
    if self.norm_epsilon != BERT.norm_epsilon:
      raise UserError("transformers has no DistilBERT with another norm_epsilon. Use BERT.")
    return super().to_hf()

  def weight_table(self) -> dict[str, Tensor]:
    block = family.attention("attention", "attention", "q_lin", "k_lin", "v_lin", "out_lin")
    block |= {"attention_norm": "sa_layer_norm", "mlp/up": "ffn.lin1", "mlp/down": "ffn.lin2"}
    block |= {"mlp_norm": "output_layer_norm"}
    others = {"transform/dense": "vocab_transform", "transform/norm": "vocab_layer_norm"}
    embedding = f"{self.prefix}embeddings.word_embeddings.weight"
    return (
      family.layers("encoder", f"{self.prefix}transformer.layer", self.layers, block)
      | self.edge_table()
      | family.modules(others | {"pooler": "pre_classifier"})
      | family.vocabulary(embedding, "vocab_projector.weight", self.tie_head)
      | {"output/bias": Tensor("vocab_projector.bias")}
    )
