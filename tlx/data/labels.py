"""Tells a closed set of labels from free text."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tlx.core.errors import UserError

MAX_LABELS = 20_000
MAX_LABEL_CHARACTERS = 100


def find_labels(rows: Iterable[Sequence[str]]) -> list[str] | None:
  """The sorted targets, the last cell of each row, if they are a closed set.

  They are when they are short, repeat across different inputs, and few occur only once: that
  share estimates how often a new example would need a new answer (Good and Turing).
  """
  inputs_of: dict[str, set[int]] = collections.defaultdict(set)
  for *texts, target in rows:
    if target:
      inputs_of[target].add(hash(tuple(texts)))
    if len(target) > MAX_LABEL_CHARACTERS or len(inputs_of) > MAX_LABELS:
      return None
  counts = [len(inputs) for inputs in inputs_of.values()]
  if counts and 2 * len(counts) <= sum(counts) and counts.count(1) <= max(sum(counts) / 20, 2):
    return sorted(inputs_of)
  return None


def loose(label: str) -> str:
  """What stays of a label when a person or a spreadsheet types it again."""
  return re.sub(
    r"^(-?\d+)\.0+$", r"\1", " ".join(unicodedata.normalize("NFC", label).casefold().split())
  )


def refuse_near_twins(labels: Sequence[str], where: object, remedy: str) -> None:
  first_spelling: dict[str, str] = {}
  for label in labels:
    if (twin := first_spelling.setdefault(loose(label), label)) != label:
      raise UserError(
        f"{where} has both {twin!r} and {label!r} as labels. If they mean the same, spell them "
        f"alike. If they differ, {remedy}."
      )
