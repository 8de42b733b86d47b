"""The objectives that GPT, BERT and BART were pre-trained with."""

from dataclasses import dataclass

import numpy as np

from tlx.core import marks
from tlx.core.checks import check_fields
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.models.tokenizer import Tokenizer
from tlx.objectives.corruption import SpanCorruption

_SPECIAL_TOKENS = 2  # the most that a tokenizer puts around a text


@dataclass(frozen=True)
class CausalLM:
  """Predicts each token of a window from those before it."""

  def window(self, input_length: int) -> int:
    return input_length

  def lengths(self, window: int) -> tuple[int, int]:
    return 1, window - 1

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    return Examples(Ragged.from_rows(tokens_NL[:, :1]), Ragged.from_rows(tokens_NL[:, 1:]))


@dataclass(frozen=True)
class MaskedLM:
  """Asks for a share of the tokens, drawn anew each time. Devlin et al. 2018, §3.1.

  Of those, `masked` become the mask token, `swapped` become any token, and the rest stay.
  """

  rate: float = 0.15
  masked: float = 0.8
  swapped: float = 0.1

  def __post_init__(self) -> None:
    check_fields(self)
    if not (0 < self.rate <= 1 and 0 <= self.masked <= self.masked + self.swapped <= 1):
      raise UserError(f"{self} needs a rate above 0, and shares that add up to at most 1.")

  def window(self, input_length: int) -> int:
    return max(input_length - _SPECIAL_TOKENS, 2)

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    count, length = tokens_NL.shape
    asked = np.arange(length) < max(round(length * self.rate), 1)
    asked_NL = rng.permuted(np.tile(asked, (count, 1)), axis=1)
    targets, fates = tokens_NL[asked_NL], rng.random(asked_NL.sum())
    shown = np.select(
      [fates < self.masked, fates < self.masked + self.swapped],
      [_mask_id(self, tokenizer), rng.integers(len(tokenizer), size=len(targets))],
      targets,
    )
    inputs_NL = tokens_NL.copy()
    inputs_NL[asked_NL] = shown | marks.MARK
    return Examples(
      tokenizer.frame(Ragged.from_rows(inputs_NL)), Ragged.from_rows(targets.reshape(count, -1))
    )


@dataclass(frozen=True)
class Infilling(SpanCorruption):
  """Replaces each span with one mask token, and asks for the whole text. Lewis et al. 2019, §2.2.

  Spans are placed as T5's are, where the paper draws their lengths from a Poisson distribution.
  """

  rate: float = 0.3

  lengths = None  # type: ignore[assignment]  # they depend on the tokenizer

  def window(self, input_length: int) -> int:
    return max(input_length - _SPECIAL_TOKENS, 2)

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    is_noise_NL = self.noise(rng, *tokens_NL.shape)[0]
    # Turned by any amount, or the first token would never be masked and the last always.
    turned_NL = (
      np.arange(tokens_NL.shape[1]) + rng.integers(2**30, size=(len(tokens_NL), 1))
    ) % tokens_NL.shape[1]
    is_noise_NL = np.take_along_axis(is_noise_NL, turned_NL, axis=1)
    shown_NL = ~(is_noise_NL & np.pad(is_noise_NL[:, :-1], ((0, 0), (1, 0))))
    masked = np.where(is_noise_NL, _mask_id(self, tokenizer), tokens_NL)[shown_NL]
    inputs = Ragged.from_lengths(masked, shown_NL.sum(axis=1))
    return Examples(tokenizer.frame(inputs), tokenizer.frame(Ragged.from_rows(tokens_NL)))


def _mask_id(objective: object, tokenizer: Tokenizer) -> int:
  if tokenizer.mask_id is None:
    raise UserError(f"{objective} needs a mask token, and this tokenizer has none.")
  return tokenizer.mask_id
