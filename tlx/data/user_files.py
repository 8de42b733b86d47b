"""Tasks made from a user's own table or text."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import cast

from tlx.core.checks import checked
from tlx.core.errors import UserError, listing, suggest
from tlx.core.types import Place
from tlx.data import labels as labels_lib
from tlx.data import tables
from tlx.data.examples import Example
from tlx.data.files import CRAWL_KINDS, existing_file, kind_of, read_pieces
from tlx.data.tables import read_columns
from tlx.data.tasks import Metric, Shard, Task, shards_of
from tlx.models.usage import Template
from tlx.objectives.corruption import Objective, SpanCorruption

TARGET_KINDS = ("auto", "labels", "text")
_PIECE_CHARACTERS = 2**16


@checked
def table_task(
  train: Place | None,
  inputs: str | Sequence[str],
  target: str,
  validation: Place | None = None,
  *,
  prefix: str = "",
  target_kind: str = "auto",
  labels: Sequence[str] | None = None,
  metrics: Sequence[str | Metric] | None = None,
  name: str = "table",
) -> Task:
  """Learns to write the column `target` from the columns `inputs`.

  `target_kind` says whether the targets are a closed set of "labels" or free "text". By default
  the training file decides.
  """
  if target_kind not in TARGET_KINDS:
    raise UserError(f"Unknown target kind {target_kind!r}. {suggest(target_kind, TARGET_KINDS)}")
  named = {"train": train, "validation": validation}
  files = {split: existing_file(path) for split, path in named.items() if path}
  if not files:
    raise UserError("A table task needs a file.")
  columns, first = table_columns(inputs, target), next(iter(files.values()))

  if labels and train and (others := _targets(first, target, labels) - set(labels)):
    raise UserError(
      f"{first} has targets that are not among the labels: {listing(sorted(others))}."
    )
  head = "classify" if labels else {"labels": "classify", "text": "generate"}.get(target_kind)
  are_plain = True
  if labels is None and target_kind == "labels":
    labels = sorted({row[-1] for row in read_columns(first, columns)} - {""})
  elif labels is None and target_kind == "auto":
    labels = labels_lib.find_labels(read_columns(first, columns))
    are_plain = not (labels_lib.are_scores(labels or (), True) or labels_lib.are_sets(labels or ()))
    labels_lib.refuse_near_twins(
      labels if labels and are_plain else (), first, "say so with --target-kind labels"
    )
  if labels and validation and are_plain:
    labels_lib.report_unseen(
      _targets(files["validation"], target, labels), labels, files["validation"]
    )

  if metrics is None:
    metrics = label_metrics(labels) if labels else ("accuracy", "bleu", "rouge")
  task = rows_task(files, inputs, target, prefix=prefix, labels=labels)
  return dataclasses.replace(task, name=name, metrics=metrics, head=head)


def label_metrics(labels: Sequence[str]) -> tuple[str, ...]:
  return ("accuracy", "macro_f1", *(("f1", "matthews") if len(labels) == 2 else ()))


def rows_task(
  files: Mapping[str, Path],
  inputs: str | Sequence[str],
  target: str,
  *,
  prefix: str = "",
  labels: Sequence[str] | None = None,
) -> Task:
  """The rows of a table for each split, with nothing guessed from them."""
  columns = table_columns(inputs, target)
  read = partial(_table_examples, columns=columns, labels=labels)
  shards = {split: [Shard(partial(read, path), [path])] for split, path in files.items()}
  template = Template.for_columns(columns[:-1], prefix)
  return Task("table", partial(shards_of, shards), template=template, labels=labels)


@checked
def text_task(
  train: Place | Sequence[Place],
  validation: Place | Sequence[Place] = (),
  *,
  objective: Objective = SpanCorruption(),  # noqa: B008
  column: str | None = None,
  name: str = "text",
  max_tokens: int | None = None,
) -> Task:
  """Pre-trains on plain text files, or on one column of tables. Each file is a shard.

  `max_tokens` keeps that much of the training text, spread over it and the same for every seed.
  """
  shards = {}
  for split, paths in {"train": train, "validation": validation}.items():
    files = map(existing_file, paths if isinstance(paths, list | tuple) else [cast(Place, paths)])
    shards[split] = [Shard(partial(_documents, path, column), [path]) for path in files]
  return Task(name, partial(shards_of, shards), objective=objective, max_tokens=max_tokens)


def table_columns(inputs: str | Sequence[str], target: str) -> tuple[str, ...]:
  inputs = [inputs] if isinstance(inputs, str) else inputs
  if not inputs:
    raise UserError("A table task needs at least one input column.")
  if target.casefold() in map(str.casefold, inputs):
    raise UserError(f"The column {target!r} is both an input and the target. Drop it from inputs.")
  return (*inputs, target)


def _documents(path: Path, column: str | None) -> Iterator[Example]:
  if kind_of(path) in tables.KINDS:
    return (Example([f"{text}\n"]) for (text,) in read_columns(path, [column or "text"]))
  if kind_of(path) in CRAWL_KINDS:
    raise UserError(f"{path} is a web crawl, with headers. Make text of it first, by `tlx clean`.")
  if column:
    raise UserError(f"{path} is plain text, so it has no column {column!r}. Drop --column.")
  return (Example([piece]) for piece in _whole_words(read_pieces(path, _PIECE_CHARACTERS)))


def _whole_words(pieces: Iterator[str]) -> Iterator[str]:
  """Moves the cuts in a very long line to spaces, so that its tokens stay the same."""
  rest = ""
  for piece in pieces:
    text, rest = rest + piece, ""
    if not piece.endswith("\n") and " " in piece:
      text, rest = text[: text.rindex(" ")], text[text.rindex(" ") :]
    yield text
  yield rest


def _table_examples(
  path: Path, columns: Sequence[str], labels: Sequence[str] | None
) -> Iterator[Example]:
  respelt = labels_lib.respelling(labels or ())
  for *texts, target in read_columns(path, columns):
    yield Example(texts, [respelt.get(labels_lib.loose(target), target) if labels else target])


def _targets(path: Path, target: str, labels: Sequence[str]) -> set[str]:
  return {example.answers[0] for example in _table_examples(path, [target], labels)} - {""}
