"""Corruptions of plain text, and losses."""

from tlx.objectives.corruption import Objective, SpanCorruption
from tlx.objectives.losses import cross_entropy, per_example, text_to_text

__all__ = ["Objective", "SpanCorruption", "cross_entropy", "per_example", "text_to_text"]
