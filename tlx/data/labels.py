"""Tells what a column of targets holds: labels, sets of them, numbers or free text."""

import ast
import collections
import contextlib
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
MULTI_HOT, _ON = "multi-hot", ("1", "true")
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d[\d.]*|True|False""")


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
  """The items of a list that JSON, Python or NumPy wrote."""
  if cell[:1] + cell[-1:] != "[]":
    return None
  with contextlib.suppress(ValueError, RecursionError):
    return list(map(str, json.loads(cell)))
  if _ITEM.sub("", cell[1:-1]).strip(", \n"):
    return None
  with contextlib.suppress(ValueError, SyntaxError):
    return [str(ast.literal_eval(item)) for item in _ITEM.findall(cell[1:-1])]
  return None


def set_spelling(cells: Collection[str]) -> str:
  """What separates a column's labels, or `MULTI_HOT` if each cell has a 0 or 1 for every label."""
  lists = [as_list(cell) or () for cell in cells if cell]
  flags = {loose(item) for own in lists for item in own}
  if len(sizes := set(map(len, lists))) == 1 and min(sizes) > 1 and flags <= {"0", "false", *_ON}:
    return MULTI_HOT
  return next((mark for mark in "|;" if any(mark in cell for cell in cells)), ",")


def split_set(cell: str, spelling: str) -> list[str]:
  """Of a multi-hot cell, the places that are on."""
  if (labels := as_list(cell)) is None:
    labels = cell.split(spelling)
  elif spelling == MULTI_HOT:
    return [str(place) for place, flag in enumerate(labels) if loose(flag) in _ON]
  return [label.strip() for label in labels if label.strip()]


def are_sets(targets: Collection[str]) -> bool:
  """Lists are, and so are cells that combine fewer labels than there are kinds of cell."""
  spelling = set_spelling(targets)
  sets = [split_set(target, spelling) for target in targets]
  labels = {label for own in sets for label in own}
  if not labels or max(map(len, labels)) > MAX_LABEL_CHARACTERS:
    return False
  is_text = spelling == "," and len(set(map(len, sets))) == 1  # such as "May 3, 1994"
  return (len(labels) < len(targets) and not is_text) or None not in map(as_list, targets)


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
