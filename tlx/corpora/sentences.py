"""Splits English into sentences by rule. C4 uses NLTK's Punkt, whose model is a download."""

import re

_END = re.compile(r"""[.?!]["'”’)\]]*\s+""")
_SHORT_FORMS = (
  "mr mrs ms messrs dr prof sr jr st mt ft gen gov sen rep rev lt col sgt capt maj inc corp co ltd "
  "bros vs ave fig vol pp jan feb aug sep sept oct nov dec calif fla"
)
_ABBREVIATIONS = frozenset(_SHORT_FORMS.split())
_INITIALS = re.compile(r"(?:[^\W\d]\.)*[^\W\d]")  # J, U.S and p.m, before their last stop
_LOOK_BACK = 16


def split_sentences(line: str) -> list[str]:
  """A sentence ends at . ? or ! before a space, but not within "Dr. Who" or "Yahoo! said"."""
  sentences, start = [], 0
  for end in _END.finditer(line):
    following = line[end.end() : end.end() + 1]
    if following and not following.islower() and not _abbreviates(line, end.start()):
      sentences.append(line[start : end.end()].rstrip())
      start = end.end()
  return [*sentences, line[start:]]


def _abbreviates(line: str, mark: int) -> bool:
  if not line.startswith(". ", mark):
    return False
  word = line[max(0, mark - _LOOK_BACK) : mark].rpartition(" ")[2].lstrip("\"'“‘([")
  return word.lower() in _ABBREVIATIONS or bool(_INITIALS.fullmatch(word))
