"""Decoding and scoring."""

from tlx.inference.generation import answer, encode_inputs, generate
from tlx.inference.scoring import score_candidates, token_losses
from tlx.inference.search import Decoding

__all__ = ["Decoding", "answer", "encode_inputs", "generate", "score_candidates", "token_losses"]
