"""Tells from a task's first rows which head its answers call for."""

import itertools
import re
from collections.abc import Sequence

from tlx.data import labels as labels_lib
from tlx.data.examples import Example
from tlx.data.formats.choices import numberings
from tlx.data.formats.spans import answers_of
from tlx.data.formats.tags import words_of
from tlx.data.tasks import Task

_SAMPLE = 20_000
_PAIR = re.compile("sent|text|question|string", re.IGNORECASE)  # two of these are read together


def guess_head(task: Task) -> tuple[str | None, str]:
  """None for free text; and the reason."""
  if task.head:
    return task.head, "the data is of that kind"
  rows = [row for row in sample(task) if row.answers and row.answers[0]]
  targets = {row.answers[0] for row in rows}
  if _are_tagged(rows):
    return "tag", "each word has a tag"
  if labels_lib.are_scores(targets, is_closed=bool(task.labels)):
    return "regress", "the targets are numbers"
  if labels_lib.are_sets(targets):
    return "multilabel", "each target is a set of labels"
  count = count_choices(task.template.fields)
  if count and any(
    set(map(labels_lib.loose, targets)) <= set(names) for names in numberings(count)
  ):
    return "choose", f"each target names one of the last {count} inputs"
  if task.labels:
    return "classify", "the targets are a closed set of labels"
  if context_column(rows) is not None:
    return "qa", "each target is a part of one of the two inputs"
  return None, "the targets are free text"


def sample(task: Task) -> list[Example]:
  return list(itertools.islice(task.rows("train"), _SAMPLE))


def count_choices(columns: Sequence[str]) -> int | None:
  """How many of the last columns are named as a series, such as `ending0` to `ending3`."""
  for count in range(len(columns) - 1, 1, -1):
    for names in numberings(count)[: 4 if count <= 26 else 2]:
      stems = {
        re.sub(f"{end}$", "#", name) for name, end in zip(columns[-count:], names, strict=True)
      }
      if (
        len(stems) == 1
        and (stem := stems.pop()).endswith("#")
        and not (count == 2 and _PAIR.match(stem))
      ):
        return count
  return None


def context_column(rows: Sequence[Example]) -> int | None:
  """Which of two inputs holds nearly all the answers."""
  pairs = [
    (row.texts, answers_of(row)[0][0]) for row in rows if row.answers and len(row.texts) == 2
  ]
  for column in (1, 0) if pairs else ():
    if sum(answer in texts[column] for texts, answer in pairs) >= 0.9 * len(pairs):
      return column
  return None


def _are_tagged(rows: Sequence[Example]) -> bool:
  if not rows or len(rows[0].texts) > 1:
    return False
  tags = [words_of(row.answers[:1]) for row in rows]
  aligned = sum(len(own) == len(words_of(row.texts)) for own, row in zip(tags, rows, strict=True))
  every = list(itertools.chain.from_iterable(tags))
  return aligned >= 0.95 * len(rows) and len(every) > max(2 * len(rows), 3 * len(set(every)))
