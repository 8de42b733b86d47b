"""mT5: T5 1.1 with a multilingual vocabulary. Xue et al. 2020, arXiv:2010.11934."""

from dataclasses import dataclass
from typing import Any

from tlx.core.errors import UserError
from tlx.models import family
from tlx.models.t5 import T5


@dataclass(frozen=True)
class MT5(T5):
  """The defaults are mT5-small's."""

  vocab_size: int = 250112
  mlp_width: int = 1024
  heads: int = 6
  encoder_layers: int = 8
  decoder_layers: int = 8
  activation: str = "gelu_new"
  gated: bool = True
  tie_head: bool = False
  scale_output: bool = False

  model_type = "mt5"
  hf_classes = family.hf_classes("MT5", "ForConditionalGeneration", embed="EncoderModel")

  def to_hf(self) -> dict[str, Any]:
    if self.scale_output:
      raise UserError("transformers has no mT5 with scale_output. Use T5.")
    return super().to_hf()
