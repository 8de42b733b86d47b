"""Tells what a column of targets holds: labels, sets of them, numbers or free text."""

import ast
import collections
import json
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from tlx.core.errors import UserError, listing

_log = logging.getLogger(__name__)
MAX_LABELS = 20_000
MAX_LABEL_CHARACTERS = 100
_MOST_GRADES = 10  # with more distinct values, fractions are measurements and not labels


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


def respelling(labels: Sequence[str]) -> dict[str, str]:
  """Each label under its loose form, unless two share that."""
  counts = collections.Counter(map(loose, labels))
  return {loose(label): label for label in labels if counts[loose(label)] == 1}


def number(text: str) -> float | None:
  """A decimal comma counts, unless it could separate thousands."""
  text = re.sub(r"^([-+]?\d+),(\d{1,2}|\d{4,})$", r"\1.\2", text.replace("−", "-"))
  is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text)
  return float(text) if is_number and abs(float(text)) < 1e30 else None


def is_missing(text: str) -> bool:
  """Of a cell that should hold a number."""
  return text.casefold() in ("", "na", "n/a", "#n/a", "nan", "null", "none")


def are_scores(targets: Collection[str], is_closed: bool) -> bool:
  values = {number(target) for target in targets if not is_missing(target)}
  if not values or None in values:
    return False
  return not is_closed or (len(values) > _MOST_GRADES and any(each % 1 for each in values if each))


def as_list(cell: str) -> list[str] | None:
  """The items of a list that JSON or Python wrote."""
  for parse in (json.loads, ast.literal_eval) if cell[:1] + cell[-1:] == "[]" else ():
    try:
      items = parse(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
      continue
    return list(map(str, items)) if isinstance(items, list) else None
  return None


def split_set(cell: str) -> list[str]:
  """The labels in a list, or between bars, semicolons or commas."""
  if (labels := as_list(cell)) is None:
    labels = cell.split(next((mark for mark in "|;" if mark in cell), ","))
  return [label.strip() for label in labels if label.strip()]


def are_sets(targets: Collection[str]) -> bool:
  """Lists are, and so are cells that combine fewer labels than there are kinds of cell."""
  labels = {label for target in targets for label in split_set(target)}
  if not labels or max(map(len, labels)) > MAX_LABEL_CHARACTERS:
    return False
  return len(labels) < len(targets) or all(as_list(target) is not None for target in targets)


def report_unseen(found: set[str], labels: Sequence[str], where: object) -> None:
  if found and found.isdisjoint(labels):
    raise UserError(
      f"{where} has none of the training labels: it holds {listing(sorted(found))}, and training "
      f"has {listing(labels)}. Spell the labels alike in both."
    )
  if unseen := sorted(found - set(labels)):
    _log.warning(
      "%s has labels that training lacks, so they count as errors: %s", where, listing(unseen)
    )


def refuse_near_twins(labels: Sequence[str], where: object, remedy: str) -> None:
  first_spelling: dict[str, str] = {}
  for label in labels:
    if (twin := first_spelling.setdefault(loose(label), label)) != label:
      raise UserError(
        f"{where} has both {twin!r} and {label!r} as labels. If they mean the same, spell them "
        f"alike. If they differ, {remedy}."
      )
