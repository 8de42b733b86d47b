"""Where words, names, phrases and sentences begin in windows of ids, from how the ids are spelt."""

import functools
import re
from collections.abc import Callable

import numpy as np

from tlx.models.tokenizer import Tokenizer

_LETTER = r"[^\W_]|\ufffd"  # the second is a part of a character, in a vocabulary of bytes
_CLOSERS = r"""["'’”)\]\s]*"""


class Boundaries:
  """Each method takes ids [N, L], and says for each whether it begins a unit."""

  def __init__(self, tokenizer: Tokenizer) -> None:
    self._spellings = tokenizer.spellings()
    self._opens, self._closes = self._is(rf"^({_LETTER})"), self._is(rf"({_LETTER})$")
    self._is_space, self._is_spaced = self._is(r"^ ?$"), self._is(r"^\s|^$")
    self._is_wordy = self._is(_LETTER)
    self.is_capital = self._where(lambda text: text.lstrip()[:1].isupper())
    self._ends_sentence = self._is(rf"[.!?。！？]{_CLOSERS}$")
    self._needs_no_space, self._is_closer = (
      self._is(r"[。！？\s]$"),
      self._is(rf"^(?=\S){_CLOSERS}$"),
    )

  def words(self, tokens_NL: np.ndarray) -> np.ndarray:
    """A punctuation mark is a word. A lone space belongs to what follows it."""
    before, own = tokens_NL[:, :-1], tokens_NL[:, 1:]
    return _unless((self._closes[before] & self._opens[own]) | self._is_space[before])

  def entities(self, tokens_NL: np.ndarray) -> np.ndarray:
    """A run of capitalised words is one unit."""
    return self._runs(tokens_NL, self._of_word(tokens_NL, self.is_capital[tokens_NL]))

  def phrases(self, tokens_NL: np.ndarray) -> np.ndarray:
    """A run of words between English function words and punctuation is one unit."""
    ends_NL = np.roll(self.words(tokens_NL), -1, axis=1)
    is_content_NL = self._is_wordy[tokens_NL] & ~(self._is_function_word[tokens_NL] & ends_NL)
    return self._runs(tokens_NL, self._of_word(tokens_NL, is_content_NL))

  def sentences(self, tokens_NL: np.ndarray) -> np.ndarray:
    """One begins after . ! or ?, any closing quote, and a space."""
    has_ended_NL = self._ends_sentence[tokens_NL]
    has_ended_NL[:, 1:] |= has_ended_NL[:, :-1] & self._is_closer[tokens_NL[:, 1:]]
    is_apart_NL = self._needs_no_space[tokens_NL[:, :-1]] | self._is_spaced[tokens_NL[:, 1:]]
    return _unless(~(has_ended_NL[:, :-1] & is_apart_NL & ~self._is_closer[tokens_NL[:, 1:]]))

  def _runs(self, tokens_NL: np.ndarray, joins_NL: np.ndarray) -> np.ndarray:
    return self.words(tokens_NL) & _unless(joins_NL[:, :-1] & joins_NL[:, 1:])

  def _of_word(self, tokens_NL: np.ndarray, facts_NL: np.ndarray) -> np.ndarray:
    """For each token, the fact about the first token of its word that is not a lone space."""
    firsts_NL = np.maximum.accumulate(self.words(tokens_NL) * np.arange(facts_NL.shape[1]), axis=1)
    firsts_NL += self._is_space[np.take_along_axis(tokens_NL, firsts_NL, axis=1)]
    return np.take_along_axis(facts_NL, np.minimum(firsts_NL, facts_NL.shape[1] - 1), axis=1)

  @functools.cached_property
  def _is_function_word(self) -> np.ndarray:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return self._where(lambda text: text.strip().lower() in ENGLISH_STOP_WORDS)

  def _is(self, pattern: str) -> np.ndarray:
    return self._where(re.compile(pattern).search)

  def _where(self, holds: Callable[[str], object]) -> np.ndarray:
    return np.array([bool(holds(text)) for text in self._spellings])


boundaries_of = functools.lru_cache(maxsize=4)(Boundaries)


def _unless(goes_on_NL: np.ndarray) -> np.ndarray:
  """From whether each token but the first goes on with the unit before it."""
  return ~np.pad(goes_on_NL, ((0, 0), (1, 0)))
