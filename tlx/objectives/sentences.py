"""Objectives about the order of sentences."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tlx.core import marks
from tlx.core.checks import check_fields
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged, gather
from tlx.models.tokenizer import Tokenizer
from tlx.objectives.boundaries import boundaries_of
from tlx.objectives.framing import Framed, as_answer, mask_id
from tlx.objectives.language import Infilling, MaskedLM

_AROUND_A_PAIR = 4  # the most special tokens


@dataclass(frozen=True)
class PermutedSentences(Framed):
  """Shuffles a window's sentences, and asks for the text. Lewis et al. 2019, §2.2.

  With `infilling` as well, this is how BART was trained.
  """

  infilling: Infilling | None = None

  def __post_init__(self) -> None:
    check_fields(self)

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    sentence_NL = np.cumsum(boundaries_of(tokenizer).sentences(tokens_NL), axis=1) - 1
    lots_NL = np.take_along_axis(rng.random(tokens_NL.shape), sentence_NL, axis=1)
    shown_NL = np.take_along_axis(tokens_NL, np.argsort(lots_NL, axis=1, kind="stable"), axis=1)
    inputs = (
      self.infilling(shown_NL, rng, tokenizer).inputs
      if self.infilling
      else tokenizer.frame(Ragged.from_rows(shown_NL))
    )
    return Examples(inputs, as_answer(Ragged.from_rows(tokens_NL), tokenizer))


@dataclass(frozen=True)
class NextSentence:
  """A masked LM on two texts, and whether the second follows the first. Devlin et al. 2018, §3.1.

  The answer is the first target, the token "yes" or "no" at the first position, so it needs no
  head of its own. Half of the windows take their second text from another window.
  """

  masking: MaskedLM = MaskedLM()  # noqa: RUF009

  at_marks: ClassVar[bool] = True

  def __post_init__(self) -> None:
    check_fields(self)

  def window(self, input_length: int) -> int:
    return max(input_length - _AROUND_A_PAIR, 2)

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    (count, length), text = tokens_NL.shape, Ragged.from_rows(tokens_NL)
    # At a random sentence, or failing that, anywhere.
    lots_NL = boundaries_of(tokenizer).sentences(tokens_NL) + rng.random(tokens_NL.shape)
    cuts_N, own_N = lots_NL[:, 1:].argmax(axis=1) + 1, np.arange(count)
    other_N = (own_N + rng.integers(1, max(count, 2), count)) % count
    source_N = np.where(rng.random(count) < 0.5, own_N, other_N)
    # As long as the shorter of the two, or its length would tell which it is.
    rest_N = length - np.maximum(cuts_N, cuts_N[other_N])
    pairs = Ragged.join(text.slice(0, cuts_N), text.stretches(source_N, cuts_N[source_N], rest_N))

    def hide(length: int, own: np.ndarray) -> Examples:
      return self.masking.hide(pairs.take(own).values.reshape(-1, length), rng, tokenizer)

    hidden, targets = gather(pairs.lengths, hide)
    inputs = tokenizer.frame(hidden.slice(0, cuts_N), hidden.slice(cuts_N, length))
    if not tokenizer.before:
      inputs = Ragged.join([mask_id(self, tokenizer)], inputs)
    inputs.values[inputs.offsets[:-1]] |= marks.MARK
    answers_N = self.answers(tokenizer)[(source_N == own_N).astype(int)]
    return Examples(inputs, Ragged.join(Ragged.from_rows(answers_N[:, None]), targets))

  def answers(self, tokenizer: Tokenizer) -> np.ndarray:
    """The ids that stand for no and yes."""
    words = tokenizer.encode([" no", " yes"], special_tokens=False)
    if len(set(ids := words.values[words.offsets[1:] - 1])) < 2:
      raise UserError(f"{self} needs a vocabulary that can spell 'yes' and 'no'.")
    return ids
