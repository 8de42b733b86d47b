"""`langdetect`'s answers with the seed 0, as C4 has them, computed from its profiles in NumPy.

It is naive Bayes over letter n-grams. Each of seven trials draws n-grams from the text until one
language is all but certain, and the trials are averaged. The draws here are the library's own.
"""

import functools
import json
import random
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from langdetect.detector import Detector
from langdetect.detector_factory import PROFILES_DIRECTORY
from langdetect.utils.ngram import NGram

from tlx.corpora.pages import Page

_BITS, _TRIALS, _MOST_CHARACTERS = 21, 7, 10_000  # an n-gram's number holds three code points
_SPACE, _SPACES, _LATIN = ord(" "), re.compile("  +"), re.compile("[A-z]+")


class _Model(NamedTuple):
  grams_G: np.ndarray  # their numbers, sorted
  shares_GC: np.ndarray  # of each language's n-grams of that length


@functools.cache
def known() -> list[str]:
  return sorted(path.name for path in Path(PROFILES_DIRECTORY).iterdir())


def language(page: Page, code: str, least: float) -> list[str]:
  found, probability = detect(page.text)
  return page.lines if found == code and probability >= least else []


def detect(text: str) -> tuple[str, float]:
  """The likeliest language and its probability, or "" and 0."""
  model, chance = _model(), random.Random(0)
  grams_N = _known_grams(_prepared(text), model.grams_G)
  if not (count := len(grams_N)):
    return "", 0.0
  mean_C = np.zeros(len(known()))
  for _ in range(_TRIALS):
    alpha = Detector.ALPHA_DEFAULT + chance.gauss(0, 1) * Detector.ALPHA_WIDTH
    belief_C = np.ones(len(mean_C))
    for draws in [1] + [5] * (Detector.ITERATION_LIMIT // 5):  # between looks at the belief
      rows = grams_N.take([chance.randrange(count) for _ in range(draws)])
      belief_C *= np.multiply.reduce(model.shares_GC.take(rows, 0) + alpha / Detector.BASE_FREQ)
      belief_C /= np.add.reduce(belief_C)
      if belief_C[belief_C.argmax()] > Detector.CONV_THRESHOLD:
        break
    mean_C += belief_C / _TRIALS
  return known()[mean_C.argmax()], float(mean_C.max())


@functools.cache
def _model() -> _Model:
  numbers, shares = [], []
  for code in known():
    profile = json.loads((Path(PROFILES_DIRECTORY) / code).read_bytes())
    counts = {gram: count for gram, count in profile["freq"].items() if len(gram) <= 3}
    points_N3 = _code_points("".join(gram.rjust(3, "\0") for gram in counts)).reshape(-1, 3)
    numbers.append(points_N3 @ [1 << 2 * _BITS, 1 << _BITS, 1])
    shares.append([count / profile["n_words"][len(gram) - 1] for gram, count in counts.items()])
  grams_G = np.unique(np.concatenate(numbers))
  shares_GC = np.zeros((len(grams_G), len(known())))
  for column, own in enumerate(numbers):
    shares_GC[grams_G.searchsorted(own), column] = shares[column]
  return _Model(grams_G, shares_GC)


def _code_points(text: str) -> np.ndarray:
  return np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.int64)


class _Folding(dict[int, str]):
  """For `str.translate`: punctuation becomes a space, and a large script a few letters."""

  def __missing__(self, point: int) -> str:
    return self.setdefault(point, NGram.normalize(chr(point)))


_FOLDING = _Folding()


def _prepared(text: str) -> str:
  """Its start, without addresses, and without Latin letters if they are few."""
  lines = Detector.URL_RE.sub(" ", text).split("\n")
  text = "\n".join(Detector.MAIL_RE.sub(" ", line) if "@" in line else line for line in lines)
  # A letter and its accent become one character, so twice the length is always enough.
  text = NGram.normalize_vi(text[: 2 * _MOST_CHARACTERS])[:_MOST_CHARACTERS]
  points_L = _code_points(text)
  if 2 * np.sum((points_L >= ord("A")) & (points_L <= ord("z"))) < np.sum(points_L >= 0x300):
    text = _LATIN.sub("", text)
  return _SPACES.sub(" ", text.translate(_FOLDING)).lstrip(" ")


def _known_grams(text: str, grams_G: np.ndarray) -> np.ndarray:
  """Their rows in the model, in order of their ends and then of their lengths."""
  points_L = _code_points(f"  {text}")
  ones_N = points_L[2:]
  twos_N = points_L[1:-1] << _BITS | ones_N
  numbers_N3 = np.stack([ones_N, twos_N, points_L[:-2] << 2 * _BITS | twos_N], axis=1)
  rows_N3 = grams_G.searchsorted(numbers_N3)
  counted_N3 = grams_G.take(rows_N3, mode="clip") == numbers_N3
  counted_N3[:, 0] &= ones_N != _SPACE
  counted_N3[:, 2] &= points_L[1:-1] != _SPACE  # none reaches across words
  capital_L = np.strings.isupper(points_L.astype(np.uint32).view("U1"))
  counted_N3[capital_L[2:] & capital_L[1:-1]] = False
  return rows_N3[counted_N3]
