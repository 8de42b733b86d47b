"""Objectives that turn windows of plain text into examples, a whole batch at a time."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from tlx.core.checks import check_fields
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.models.tokenizer import Tokenizer


@runtime_checkable
class Objective(Protocol):
  def window(self, input_length: int) -> int:
    """How many tokens of text make one example with at most `input_length` input tokens."""
    ...

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    """One example from each window. All randomness must come from `rng`."""
    ...


@dataclass(frozen=True)
class SpanCorruption:
  """Replaces spans with sentinels and asks for them back. Raffel et al. 2020, §3.3.4.

  `Thank you for inviting me` becomes `Thank <0> inviting <1>` → `<0> you for <1> me`. As in T5's
  code, the numbers of noise tokens and spans are fixed by the length, every way to place them is
  equally likely, and a window begins with kept text and ends with noise.
  """

  rate: float = 0.15
  mean_span: float = 3.0

  def __post_init__(self) -> None:
    check_fields(self)
    if not (0 < self.rate < 1 and self.mean_span >= 1):
      raise UserError(f"{self} needs a rate between 0 and 1 and a mean_span of at least 1.")

  def window(self, input_length: int) -> int:
    length = max(input_length - 1, 2)
    while self.lengths(length + 1)[0] <= input_length:
      length += 1
    return length

  def lengths(self, window: int) -> tuple[int, int]:
    """Of the inputs and targets. An objective that can say so lets a host skip others' text."""
    noise, spans = self._counts(window)
    return window - noise + spans + 1, noise + spans + 1

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    count, length = tokens_NL.shape
    _, spans = self._counts(length)
    if spans > len(tokenizer.sentinel_ids):
      raise UserError(
        f"{self} makes {spans} spans in {length} tokens, and the vocabulary has "
        f"{len(tokenizer.sentinel_ids)} sentinels. Shorten the inputs or lengthen the spans."
      )
    is_noise_NL, kept_NS, noise_NS = self.noise(rng, count, length)

    def with_sentinels(tokens: np.ndarray, before_NS: np.ndarray) -> Ragged:
      is_token = np.ones((count, tokens.size // count + spans + 1), bool)
      np.put_along_axis(is_token, before_NS + np.arange(spans), False, axis=1)
      is_token[:, -1] = False
      rows = np.empty(is_token.shape, np.int32)
      rows[is_token] = tokens
      rows[~is_token] = np.tile([*tokenizer.sentinel_ids[:spans], tokenizer.eos_id], count)
      return Ragged.from_rows(rows)

    return Examples(
      with_sentinels(tokens_NL[~is_noise_NL], kept_NS.cumsum(axis=1)),
      with_sentinels(tokens_NL[is_noise_NL], noise_NS.cumsum(axis=1) - noise_NS),
    )

  def noise(self, rng: np.random.Generator, count: int, length: int) -> tuple[np.ndarray, ...]:
    """Which tokens are noise, and the lengths of the kept spans and of the noisy ones."""
    noise, spans = self._counts(length)
    kept_NS = _random_parts(rng, count, length - noise, spans)
    noise_NS = _random_parts(rng, count, noise, spans)
    runs = np.stack([kept_NS, noise_NS], axis=-1).ravel()
    return np.repeat(np.arange(runs.size) % 2 == 1, runs).reshape(count, length), kept_NS, noise_NS

  def _counts(self, length: int) -> tuple[int, int]:
    noise = min(max(round(length * self.rate), 1), length - 1)
    return noise, min(max(round(noise / self.mean_span), 1), length - noise)


def _random_parts(rng: np.random.Generator, count: int, total: int, parts: int) -> np.ndarray:
  """`count` uniformly random ways to write `total` as a sum of `parts` positive numbers."""
  if parts == 1:
    return np.full((count, 1), total)
  cuts = np.argpartition(rng.random((count, total - 1)), parts - 2, axis=1)[:, : parts - 1]
  return np.diff(np.sort(cuts, axis=1) + 1, prepend=0, append=total)
