"""A decoder's perplexity on running text, in windows that overlap."""

import math

import numpy as np

from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.inference.scoring import token_losses
from tlx.models.model import Model

_WINDOWS_AT_ONCE = 1024


def perplexity(model: Model, tokens: np.ndarray, window: int, stride: int) -> dict[str, float]:
  """A window starts every `stride` tokens, and scores those that the one before did not reach.

  No window's first token is scored, having nothing before it.
  """
  if not 1 <= stride <= window:
    raise UserError(f"The stride must be from 1 to the input length, {window}.")
  if len(tokens) < 2:
    raise UserError("The text has under two tokens, so there is nothing to predict.")
  text = Ragged.from_rows(tokens[None])
  starts = np.arange(0, max(len(tokens) - window, 0) + stride, stride)
  firsts = np.maximum(starts + window - stride, starts + 1)
  # The first window's own tokens go in parts as long as the others', so that all share a shape.
  early = np.arange(min(window, len(tokens)) - stride, 1, -stride)[::-1]
  starts, firsts = np.r_[np.zeros(len(early) + 1, int), starts[1:]], np.r_[1, early, firsts[1:]]
  ends = np.minimum(np.r_[firsts[1:], len(tokens)], starts + window)
  total, count = 0.0, 0
  for own in np.array_split(
    np.flatnonzero(firsts < ends), math.ceil(len(starts) / _WINDOWS_AT_ONCE)
  ):
    bounds = ((starts[own], firsts[own]), (firsts[own], ends[own]))
    examples = Examples(*(text.stretches(0 * own, start, end - start) for start, end in bounds))
    for _, _, nats in token_losses(model, examples):
      total, count = total + nats.sum(dtype=np.float64).item(), count + len(nats)
  return {"perplexity": math.exp(total / count), "loss": total / count, "tokens": count}
