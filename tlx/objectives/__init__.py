"""Corruptions of plain text, and losses."""

from tlx.objectives.corruption import Objective, SpanCorruption
from tlx.objectives.heads import head_loss
from tlx.objectives.language import CausalLM, Infilling, MaskedLM
from tlx.objectives.losses import cross_entropy, per_example, text_to_text

__all__ = [
  "CausalLM",
  "Infilling",
  "MaskedLM",
  "Objective",
  "SpanCorruption",
  "cross_entropy",
  "head_loss",
  "per_example",
  "text_to_text",
]
