"""Tasks made from other tasks: held out, joined, cut down, or stripped of their labels."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tlx.core.checks import checked, require_at_least, require_seed
from tlx.core.errors import UserError, listing
from tlx.data.examples import Example
from tlx.data.labels import are_scores, loose
from tlx.data.tasks import Shard, Source, Task, as_is
from tlx.data.user_files import label_metrics
from tlx.objectives.corruption import Objective, SpanCorruption

Change = Callable[..., Iterable[Example]]
"""From a split's rows to others. That of a noisy shard takes a `seed` too."""


@checked
def held_out(task: Task) -> Task:
  """Without its training split, so that a mixture only scores it."""
  return _with_splits(task, train=None)


def only_trained(task: Task) -> Task:
  return _with_splits(task, validation=None, test=None)


@checked
def tested(task: Task) -> Task:
  """With its test split in place of its validation split, for a final score."""
  return _with_splits(task, validation="test")


@checked
def few(task: Task, shots: int, seed: int = 0) -> Task:
  """With `shots` training examples of each label, or that many in all if it has no classes."""
  require_at_least(1, shots=shots)
  require_seed(seed)
  pick = partial(_few, shots, seed, bool(task.labels) and not are_scores(task.labels or (), True))
  return both_ways(task, lambda own: rewritten(own, train=[pick]))


@checked
def unlabelled(task: Task, objective: Objective = SpanCorruption()) -> Task:  # noqa: B008
  """Its inputs as a corpus, to go on pre-training on. Gururangan et al. 2020, arXiv:2004.10964."""
  task = dataclasses.replace(task, **task.for_heads)
  source = rewritten(task, train=[_texts], validation=[_texts], test=[_texts])["source"]
  return Task(f"{task.name}_text", source, objective=objective)


@checked
def joined(tasks: Sequence[Task], name: str = "joined") -> Task:
  """One task from the rows of several that ask the same question, as in different languages."""
  require_at_least(1, tasks=len(tasks))
  first = tasks[0]
  for task in tasks:
    if task.objective or task.template.inputs != first.template.inputs:
      raise UserError(
        f"{first.name} and {task.name} cannot be joined: each must have answers, and as many "
        "inputs as the other."
      )

  def join(parts: Sequence[Task]) -> dict[str, Any]:
    every = [label for part in parts for label in part.labels or ()]
    labels = list({loose(label): label for label in every[::-1]}.values())[::-1]
    has_labels = all(part.labels for part in parts)
    source = partial(_shards_of_all, [(part.source, part.parse) for part in parts])
    metrics = (
      parts[0].metrics if not has_labels or labels_in_common(parts) else label_metrics(labels)
    )
    own = {"labels": labels if has_labels else None, "metrics": metrics}
    return own | {"source": source, "parse": as_is}

  for_heads = join([dataclasses.replace(task, **task.for_heads) for task in tasks])
  return dataclasses.replace(
    first, name=name, for_heads={**first.for_heads, **for_heads}, **join(tasks)
  )


def of_classes(
  task: Task, labels: Sequence[str], names: Sequence[str], name: str, keeps_others: bool = False
) -> Task:
  """Only its rows with those `labels`, which go by `names` from then on."""
  keep = [partial(_of_classes, dict(zip(map(loose, labels), names, strict=True)), keeps_others)]

  def change(own: Task) -> dict[str, Any]:
    return rewritten(own, train=keep, validation=keep, test=keep) | {
      "labels": tuple(names),
      "metrics": own.metrics if keeps_others else label_metrics(names),
    }

  return dataclasses.replace(both_ways(task, change), name=name)


def renamed(task: Task, rename: Callable[[str], str]) -> Task:
  """With other names for its labels."""
  labels = task.labels or ()
  return of_classes(task, labels, list(map(rename, labels)), task.name, keeps_others=True)


def both_ways(task: Task, change: Callable[[Task], dict[str, Any]]) -> Task:
  """With the fields that `change` gives, as a model writes its answers and as a head reads it."""
  posed = task.for_heads and change(dataclasses.replace(task, **task.for_heads))
  return dataclasses.replace(task, **change(task), for_heads={**task.for_heads, **posed})


def rewritten(task: Task, noisy: bool = False, **changes: Sequence[Change]) -> dict[str, Any]:
  """A task's `source` and `parse`. Each named split has a shard for each of its changes."""
  return {"source": partial(_changed, task.source, task.parse, changes, noisy), "parse": as_is}


def labels_in_common(tasks: Sequence[Task]) -> bool:
  return len({frozenset(map(loose, task.labels or ())) for task in tasks}) == 1


def _with_splits(task: Task, **others: str | None) -> Task:
  return both_ways(task, lambda own: {"source": partial(_from_splits, own.source, others)})


def _from_splits(source: Source, others: Mapping[str, str | None], split: str) -> Sequence[Shard]:
  return source(read) if (read := others.get(split, split)) else ()


def _changed(
  source: Source, parse: Any, changes: dict[str, Sequence[Change]], noisy: bool, split: str
) -> list[Shard]:
  shards = _shards_of_all([(source, parse)], split)
  if split not in changes or not shards:
    return shards
  reads = [(shard.read, shard.noisy) for shard in shards]
  is_noisy = noisy or any(shard.noisy for shard in shards)
  # One shard that can be known only by reading it makes the whole so.
  known = shards if all(shard.files or shard.version for shard in shards) else []
  files = [file for shard in known for file in shard.files]
  version = "".join(shard.version for shard in known)
  return [
    Shard(partial(_applied, each, noisy, reads), files, version, is_noisy)
    for each in changes[split]
  ]


def _applied(change: Change, noisy: bool, reads: Sequence[Any], **seed: int) -> Iterable[Example]:
  rows = (row for read, takes_seed in reads for row in (read(**seed) if takes_seed else read()))
  return change(rows, seed["seed"] + 1) if noisy else change(rows)


def _shards_of_all(parts: Sequence[tuple[Source, Any]], split: str) -> list[Shard]:
  return [
    dataclasses.replace(shard, read=partial(_parsed, parse, shard.read))
    for source, parse in parts
    for shard in source(split)
  ]


def _parsed(parse: Any, read: Callable[..., Iterable[Any]], **seed: int) -> Iterator[Example]:
  for row in map(parse, read(**seed)):
    if not isinstance(row, Example):
      raise UserError("This needs a task that gives text, and one gives ids. Use it as it is.")
    yield row


def _few(shots: int, seed: int, by_label: bool, rows: Iterable[Example]) -> list[Example]:
  groups = collections.defaultdict(list)
  for row in rows:
    if row.answers and row.answers[0]:
      groups[row.answers[0] if by_label else "the task"].append(row)
  if short := [f"{name} has {len(own)}" for name, own in groups.items() if len(own) < shots]:
    raise UserError(f"There are too few examples for {shots} shots: {listing(short)}.")
  rng = np.random.default_rng(seed)
  return [own[index] for own in groups.values() for index in rng.permutation(len(own))[:shots]]


def _texts(rows: Iterable[Example]) -> Iterator[Example]:
  return (Example([" ".join(row.texts) + "\n"]) for row in rows)


def _of_classes(
  names: dict[str, str], keeps_others: bool, rows: Iterable[Example]
) -> Iterator[Example]:
  for row in rows:
    if row.answers and (name := names.get(loose(row.answers[0]))) is not None:
      yield row._replace(answers=[name, *row.answers[1:]])
    elif keeps_others:
      yield row
