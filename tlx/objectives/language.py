"""The objectives that GPT, BERT, XLNet and BART were pre-trained with."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tlx.core import marks
from tlx.core.checks import check_fields
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.models.tokenizer import Tokenizer
from tlx.objectives.corruption import SpanCorruption
from tlx.objectives.framing import Framed, as_answer, mask_id, require_rate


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
class PrefixLM(Framed):
  """Cuts a window at a random place, and asks for the rest: on average, `rate` of it."""

  rate: float = 0.5

  def __post_init__(self) -> None:
    require_rate(self, self.rate)

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    count, length = tokens_NL.shape
    mean = np.clip(length * self.rate, 1, length - 1)
    reach = min(mean - 1, length - 1 - mean)
    asked_N = (mean + rng.uniform(-reach, reach, count) + rng.random(count)).astype(int)
    kept_N, text = length - np.clip(asked_N, 1, length - 1), Ragged.from_rows(tokens_NL)
    return Examples(
      tokenizer.frame(text.slice(0, kept_N)), as_answer(text.slice(kept_N, length), tokenizer)
    )


@dataclass(frozen=True)
class MaskedLM(Framed):
  """Asks for a share of the tokens, drawn anew each time. Devlin et al. 2018, §3.1.

  Of those, `masked` become the mask token, `swapped` become any token, and the rest stay.
  """

  rate: float = 0.15
  masked: float = 0.8
  swapped: float = 0.1

  at_marks: ClassVar[bool] = True  # its targets are predicted at marked inputs, not written

  def __post_init__(self) -> None:
    check_fields(self)
    if not (0 < self.rate <= 1 and 0 <= self.masked <= self.masked + self.swapped <= 1):
      raise UserError(f"{self} needs a rate above 0, and shares that add up to at most 1.")

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    inputs, targets = self.hide(tokens_NL, rng, tokenizer)
    return Examples(tokenizer.frame(inputs), targets)

  def hide(self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer) -> Examples:
    """The example without its special tokens."""
    asked_NL, fates = self.choose(tokens_NL, rng, tokenizer)
    targets = tokens_NL[asked_NL]
    inputs_NL = tokens_NL.copy()
    inputs_NL[asked_NL] = self._shown(targets, fates, rng, tokenizer)
    return Examples(Ragged.from_rows(inputs_NL), Ragged.from_lengths(targets, asked_NL.sum(axis=1)))

  def choose(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> tuple[np.ndarray, np.ndarray]:
    """Which tokens are asked for, and for each, a number in [0, 1) that decides what is shown."""
    count, length = tokens_NL.shape
    asked = np.arange(length) < max(round(length * self.rate), 1)
    asked_NL = rng.permuted(np.tile(asked, (count, 1)), axis=1)
    return asked_NL, rng.random(asked_NL.sum())

  def on_pairs(self, pairs: Examples, rng: np.random.Generator, tokenizer: Tokenizer) -> Examples:
    """Each pair as one input, in either order, with a share of both texts asked for."""
    flips_N = pairs.size * rng.integers(2, size=pairs.size)
    order = np.tile(np.arange(pairs.size), 2) + np.hstack([flips_N, pairs.size - flips_N])
    texts = Ragged.concatenate(pairs).take(order)
    owners = np.repeat(np.arange(len(texts)), texts.lengths)
    turns = np.lexsort((rng.random(len(owners)), owners)).argsort() - texts.offsets[owners]
    is_asked = turns < np.maximum(np.round(texts.lengths * self.rate), 1)[owners]
    targets, shown = texts.values[is_asked], texts.values.copy()
    shown[is_asked] = self._shown(targets, rng.random(len(targets)), rng, tokenizer)
    counts = np.bincount(owners[is_asked], minlength=len(texts))
    both = Examples(Ragged(shown, texts.offsets), Ragged.from_lengths(targets, counts))
    first, second = map(both.take, np.arange(len(texts)).reshape(2, -1))
    return Examples(
      tokenizer.frame(first.inputs, second.inputs), Ragged.join(first.targets, second.targets)
    )

  def _shown(
    self, targets: np.ndarray, fates: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> np.ndarray:
    cases = [fates < self.masked, fates < self.masked + self.swapped]
    others: list[Any] = [mask_id(self, tokenizer), rng.integers(len(tokenizer), size=len(targets))]
    return np.select(cases, others, targets) | marks.MARK


@dataclass(frozen=True)
class PermutationLM(Framed):
  """Asks for a share of the tokens in a random order, each from the rest and those before it.

  This is XLNet's partial prediction. Yang et al. 2019, arXiv:1906.08237, §2.3.
  """

  rate: float = 1 / 6

  at_marks: ClassVar[bool] = True
  two_streams: ClassVar[bool] = True

  def __post_init__(self) -> None:
    require_rate(self, self.rate)

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    rate = min(self.rate, 1 - 1 / tokens_NL.shape[1])  # the first must have something to see
    return MaskedLM(rate, masked=1.0, swapped=0.0)(tokens_NL, rng, tokenizer)


@dataclass(frozen=True)
class Infilling(Framed, SpanCorruption):
  """Replaces each span with one mask token, and asks for the whole text. Lewis et al. 2019, §2.2.

  Spans are placed as T5's are, where the paper draws their lengths from a Poisson distribution.
  """

  rate: float = 0.3

  lengths = None  # type: ignore[assignment]  # they depend on the tokenizer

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
    masked = np.where(is_noise_NL, mask_id(self, tokenizer), tokens_NL)[shown_NL]
    inputs = Ragged.from_lengths(masked, shown_NL.sum(axis=1))
    return Examples(tokenizer.frame(inputs), tokenizer.frame(Ragged.from_rows(tokens_NL)))
