"""`langdetect`'s own answers with the seed 0, as C4 has them, in a fraction of its time.

It lists a text's n-grams letter by letter, and then draws a few hundred. Here NumPy finds where
they are. The model, the draws and the arithmetic are still the library's.
"""

import functools
import re
from pathlib import Path

import numpy as np
from langdetect import detector_factory
from langdetect.detector import Detector
from langdetect.lang_detect_exception import LangDetectException
from langdetect.utils.ngram import NGram

from tlx.corpora.pages import Page

_BITS = 21  # of a code point
_SPACE, _SPACES = ord(" "), re.compile("  +")
_LATIN = bytes(range(ord("A"), ord("z") + 1))


def known() -> list[str]:
  return [path.name for path in _profiles()]


def language(page: Page, code: str, least: float) -> list[str]:
  found, probability = detect(page.text)
  return page.lines if found == code and probability >= least else []


def detect(text: str) -> tuple[str, float]:
  """The likeliest language and its probability, or "" and 0."""
  detector = _QuickDetector(_model()[0])
  detector.append(text)
  try:
    best = detector.get_probabilities()[0]
  except (LangDetectException, IndexError):
    return "", 0.0
  return best.lang, best.prob


def _profiles() -> list[Path]:
  return sorted(Path(detector_factory.PROFILES_DIRECTORY).iterdir())


@functools.cache
def _model() -> tuple[detector_factory.DetectorFactory, np.ndarray]:
  """With a sorted number for each n-gram that it knows."""
  factory = detector_factory.DetectorFactory()
  factory.load_json_profile([path.read_text("utf-8") for path in _profiles()])
  factory.set_seed(0)
  grams = "".join(gram.rjust(3, "\0") for gram in factory.word_lang_prob_map if len(gram) <= 3)
  first, second, third = _code_points(grams).reshape(-1, 3).T
  return factory, np.sort(first << 2 * _BITS | second << _BITS | third)


def _code_points(text: str) -> np.ndarray:
  return np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.int64)


class _Folding(dict[int, str]):
  """For `str.translate`."""

  def __missing__(self, point: int) -> str:
    return self.setdefault(point, NGram.normalize(chr(point)))


_FOLDING = _Folding()


class _Grams:
  """The known n-grams of a text, in order of their ends and then their lengths."""

  def __init__(self, text: str):
    self._text = "  " + _SPACES.sub(" ", text.translate(_FOLDING)).lstrip(" ")
    points_L, known_K = _code_points(self._text), _model()[1]
    ones_N = points_L[2:]
    twos_N = points_L[1:-1] << _BITS | ones_N
    numbers_N3 = np.stack([ones_N, twos_N, points_L[:-2] << 2 * _BITS | twos_N], axis=1)
    counted_N3 = known_K.take(known_K.searchsorted(numbers_N3), mode="clip") == numbers_N3
    counted_N3[:, 0] &= ones_N != _SPACE
    counted_N3[:, 2] &= points_L[1:-1] != _SPACE  # none reaches across words
    capital_L = np.strings.isupper(points_L.astype(np.uint32).view("U1"))
    counted_N3[capital_L[2:] & capital_L[1:-1]] = False
    self._places = np.flatnonzero(counted_N3)

  def __len__(self) -> int:
    return len(self._places)

  def __getitem__(self, index: int) -> str:
    end, earlier = divmod(int(self._places[index]), 3)
    return self._text[end + 2 - earlier : end + 3]


class _QuickDetector(Detector):
  def append(self, text: str) -> None:
    lines = self.URL_RE.sub(" ", text).split("\n")
    text = "\n".join(self.MAIL_RE.sub(" ", line) if "@" in line else line for line in lines)
    # A letter and its accent become one character, so twice the length is always enough.
    self.text = NGram.normalize_vi(text[: 2 * self.max_text_length])[: self.max_text_length]

  def cleaning_text(self) -> None:
    plain = self.text.encode("ascii", "ignore")
    latin = len(plain) - len(plain.translate(None, _LATIN))
    if len(self.text) - len(plain) > 2 * latin:  # or it would change nothing
      super().cleaning_text()

  def _extract_ngrams(self) -> _Grams:
    return _Grams(self.text)
