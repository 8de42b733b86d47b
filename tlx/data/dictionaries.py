"""Bilingual dictionaries, and code-switching by them. Qin et al. 2020, arXiv:2006.06402."""

import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import regex

from tlx.core.checks import checked, require_at_least, require_share
from tlx.core.errors import UserError
from tlx.core.types import Place
from tlx.data import views
from tlx.data.examples import Example
from tlx.data.files import existing_file, read_lines
from tlx.data.formats import guessing
from tlx.data.tasks import Task

Dictionary = Mapping[str, Sequence[str]]
"""A word in lower case, and its translations."""

_WORD = regex.compile(r"[\p{L}\p{M}]+")  # `re` would end a word at a combining mark


@checked
def read_dictionary(file: Place) -> dict[str, list[str]]:
  """From a word and a translation on each line, between a tab, a comma, a semicolon or spaces."""
  found: dict[str, list[str]] = {}
  for number, line in enumerate(read_lines(existing_file(file)), start=1):
    separated = re.split("\t" if "\t" in line.strip() else "[,;]", line.strip())
    cells = [cell.strip(' "') for cell in (separated if separated[1:] else line.split())]
    if len(cells := list(filter(None, cells))) not in (0, 2):
      raise UserError(
        f"Line {number} of {file} must hold a word and its translation: {line!r:.60}."
      )
    if cells:
      found.setdefault(cells[0].lower(), []).append(cells[1])
  return found


@checked
def induced_dictionary(
  task: Task, min_count: int = 5, min_dice: float = 0.3
) -> dict[str, list[str]]:
  """The words of a translation's training split that are each other's best match.

  A match is Dice's coefficient: twice the rows that hold both, over the rows that hold each.
  """
  from sklearn.feature_extraction.text import CountVectorizer

  require_at_least(1, min_count=min_count)
  rows = [row for row in task.rows("train") if row.answers]
  counters = [
    CountVectorizer(tokenizer=_WORD.findall, token_pattern=None, binary=True, min_df=min_count)
    for _ in range(2)
  ]
  try:
    sources = counters[0].fit_transform(" ".join(row.texts) for row in rows)
    targets = counters[1].fit_transform(row.answers[0] for row in rows)
  except ValueError as error:
    raise UserError(f"No word is in {min_count} rows of {task.name}. Give more text.") from error
  dice = (sources.T @ targets).tocoo().astype(float)
  dice.data *= 2 / (sources.sum(axis=0).A1[dice.row] + targets.sum(axis=0).A1[dice.col])
  best, back = (np.asarray(dice.argmax(axis=axis)).ravel() for axis in (1, 0))
  is_kept = (back[best] == np.arange(len(best))) & (dice.max(axis=1).toarray()[:, 0] >= min_dice)
  words, translations = (counter.get_feature_names_out() for counter in counters)
  return {words[index]: [translations[best[index]]] for index in np.flatnonzero(is_kept)}


@checked
def code_switched(
  task: Task, dictionaries: Dictionary | Sequence[Dictionary], rate: float = 0.5
) -> Task:
  """In training inputs, a word that has translations becomes one of them with the chance `rate`.

  The draw is new in each epoch. A context that holds the answer is left as it is.
  """
  require_share(rate=rate)
  merged: dict[str, list[str]] = {}
  for dictionary in [dictionaries] if isinstance(dictionaries, Mapping) else dictionaries:
    for word, translations in dictionary.items():
      # A phrase would leave a tagger with more words than tags.
      kept = [each for each in translations if task.head != "tag" or len(each.split()) == 1]
      merged.setdefault(word.lower(), []).extend(kept)
  if not any(merged.values()):
    raise UserError("The dictionaries are empty, so there is nothing to switch.")

  def change(own: Task) -> dict[str, Any]:
    fields = own.template.fields
    context = guessing.context_column(guessing.sample(own)) if not own.labels else None
    context = fields.index("context") if "context" in fields else context
    return views.rewritten(own, noisy=True, train=[partial(_switched, merged, rate, context)])

  return views.both_ways(task, change)


def _switched(
  dictionary: Dictionary, rate: float, context: int | None, rows: Iterable[Example], seed: int
) -> Iterator[Example]:
  rng = random.Random(seed)

  def switch(word: regex.Match[str]) -> str:
    if not (translations := dictionary.get(word[0].lower())) or rng.random() >= rate:
      return word[0]
    chosen = rng.choice(translations)
    return chosen[:1].upper() + chosen[1:] if word[0][0].isupper() else chosen

  for row in rows:
    texts = (text if n == context else _WORD.sub(switch, text) for n, text in enumerate(row.texts))
    yield row._replace(texts=list(texts))
