"""A row of a task, before and after tokenising."""

from collections.abc import Sequence
from typing import NamedTuple


class Example(NamedTuple):
  """Texts for the task's template, and right answers. The first answer is the one learnt.

  For a tagger they may be words, and a tag for each.
  """

  texts: Sequence[str]
  answers: Sequence[str] = ()
  start: int | None = None  # where the first answer begins in the last text, if it is part of it


class TokenExample(NamedTuple):
  """An example that its source has tokenised already."""

  inputs: Sequence[int]
  targets: Sequence[int]
