"""RoBERTa (Liu et al. 2019, arXiv:1907.11692) and XLM-R (Conneau et al., arXiv:1911.02116)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from tlx.models import family
from tlx.models.bert import BERT
from tlx.models.family import Tensor


@dataclass(frozen=True)
class RoBERTa(BERT):
  """BERT whose positions count from after the padding token's id. The defaults are the base's."""

  vocab_size: int = 50265
  positions: int = 514
  types: int | None = 1
  norm_epsilon: float = 1e-5
  pad_id: int = 1

  model_type = "roberta"
  recipe = family.Recipe(rate=2e-5, new_rate=5e-4)

  hf_names: ClassVar[Mapping[str, str]] = {**BERT.hf_names, "pad_id": "pad_token_id"}
  hf_classes = family.hf_classes(
    "Roberta", "ForMaskedLM", choose="ForMultipleChoice", embed="Model"
  )
  hf_prefixes = ("roberta.",)
  unused_tensors = ("embeddings.*_ids", "pooler.dense.*")

  @property
  def first_position(self) -> int:
    return self.pad_id + 1

  def weight_table(self) -> dict[str, Tensor]:
    names = {"pooler": f"{self.prefix}pooler.dense"}
    if self.kind in ("classify", "multilabel", "regress"):
      names = {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}
    transform = {"transform/dense": "dense", "transform/norm": "layer_norm"}
    return (
      self.body_table() | self.language_model_table("lm_head.", transform) | family.modules(names)
    )


@dataclass(frozen=True)
class XLMR(RoBERTa):
  vocab_size: int = 250002

  model_type = "xlm-roberta"
  hf_classes = family.hf_classes(
    "XLMRoberta", "ForMaskedLM", choose="ForMultipleChoice", embed="Model"
  )
