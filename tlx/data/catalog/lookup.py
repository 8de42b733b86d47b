"""Makes tasks from the catalog's names: one, a list of them, or one corpus joined from several."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from tlx.core.checks import checked
from tlx.core.errors import UserError, listing, suggest
from tlx.core.types import Place
from tlx.data import views
from tlx.data.catalog import corpora, generation, glue, shifts, superglue
from tlx.data.catalog.entry import find_source, picked_shards
from tlx.data.examples import Example
from tlx.data.tasks import Shard, Task
from tlx.models.usage import Template
from tlx.objectives.corruption import Objective, SpanCorruption

ENTRIES = glue.ENTRIES | superglue.ENTRIES | generation.ENTRIES | shifts.ENTRIES | corpora.ENTRIES
GROUPS = {
  # T5 leaves WNLI out of its mixtures and of its validation average.
  "glue": ("cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "mnli_mismatched", "qnli", "rte"),
  "superglue": tuple(superglue.ENTRIES),
} | {
  stem: tuple(name for name in shifts.ENTRIES if name.startswith(stem))
  for stem in ("amazon", "clinc150", "sib200", "xnli", "xquad")
}


@checked
def builtin(
  name: str,
  *,
  source: str = "auto",
  data_dir: Place | None = None,
  objective: Objective = SpanCorruption(),  # noqa: B008
) -> Task:
  """A task from the catalog.

  Args:
    source: "files" for the data set's original files under `data_dir` or `TLX_DATA_DIR`, "tfds"
      for a prepared copy under `data_dir` or `TFDS_DATA_DIR`, or "auto" for files if they exist.
    objective: is applied if the task is a corpus.
  """
  if name in GROUPS:
    raise UserError(
      f"{name!r} is a group of tasks. Give it to data.builtins, or name one of: "
      f"{listing(GROUPS[name], 20)}."
    )
  if name not in ENTRIES:
    raise UserError(f"Unknown task {name!r}. {suggest(name, [*ENTRIES, *GROUPS])}")
  entry = ENTRIES[name]
  whole = find_source(name, entry, source, data_dir)
  task = Task(
    name,
    partial(picked_shards, whole, entry.pickers),
    entry.parse,
    entry.template or Template(),
    entry.labels,
    entry.metrics,
    objective if entry.template is None else None,
    for_heads={**entry.for_heads, "source": whole}
    if entry.pickers and entry.for_heads and not entry.finds_labels
    else entry.for_heads,
    grouped=entry.grouped,
  )
  if entry.finds_labels:
    return dataclasses.replace(task, labels=sorted({row.answers[0] for row in task.rows("train")}))
  return task


@checked
def builtins(
  names: str | Sequence[Any],
  without: str | Sequence[Any] = (),
  also: Task | Sequence[Any] = (),
  *,
  source: str = "auto",
  data_dir: Place | None = None,
  objective: Objective = SpanCorruption(),  # noqa: B008
) -> list[Task]:
  """Tasks for a mixture, each once, in the order given. Any of the lists may be nested.

  Args:
    names: of tasks, or of groups such as "glue".
    without: tasks or groups to leave out.
    also: ready tasks, such as a `corpus`, which come last.
  """
  given = _flat(names, "builtins.names", str, "names in quotes; ready tasks go in `also`")
  ready = _flat(also, "builtins.also", Task, "tasks (in gin, @name() with brackets)")
  chosen = dict.fromkeys(member for name in given for member in GROUPS.get(name, [name]))
  every, dropped = [*chosen, *(task.name for task in ready)], set[str]()
  for name in _flat(without, "builtins.without", str, "names in quotes"):
    if not (members := set(GROUPS.get(name, [name])).intersection(every)):
      raise UserError(
        f"builtins.without has {name!r}, which removes no task. {suggest(name, every)}"
      )
    dropped |= members

  def make(name: str) -> Task:
    task = builtin(name, source=source, data_dir=data_dir, objective=objective)
    if name == "mnli_mismatched" and name not in given:  # its train split is mnli's over again
      return views.held_out(task)
    return task

  tasks = [make(name) for name in chosen if name not in dropped]
  return tasks + [task for task in ready if task.name not in dropped]


@checked
def corpus(
  names: str | Task | Sequence[Any],
  max_tokens: int | None = None,
  *,
  objective: Objective = SpanCorruption(),  # noqa: B008
  source: str = "auto",
  data_dir: Place | None = None,
  name: str = "corpus",
) -> Task:
  """One corpus made of several, so that each counts by its length.

  Args:
    names: corpora from the catalog, or ready ones, whose own objectives are set aside.
    max_tokens: of the train split to keep, spread over it and the same for every seed.
  """
  given = _flat(names, "corpus.names", (str, Task), "names in quotes, or corpora")
  texts = [each for each in given if isinstance(each, str)]
  if not given or len(set(texts)) < len(texts):
    raise UserError(f"corpus.names must name one or more corpora, each once, and has: {texts}.")
  for text in texts:
    if text not in corpora.ENTRIES:
      raise UserError(f"The catalog has no corpus {text!r}. {suggest(text, corpora.ENTRIES)}")
  make = partial(builtin, source=source, data_dir=data_dir, objective=objective)
  parts = [make(each) if isinstance(each, str) else each for each in given]
  for part in parts:
    if part.objective is None:
      raise UserError(f"{part.name} is a task with answers, not a corpus. Put it in a Mixture.")
    if part.max_tokens:
      raise UserError(f"{part.name} has max_tokens of its own. Set corpus.max_tokens instead.")
  shards = partial(_joined_shards, parts)
  return Task(name, shards, corpora.document, objective=objective, max_tokens=max_tokens)


def _flat(value: Any, setting: str, kind: type | tuple[type, ...], wanted: str) -> list[Any]:
  if isinstance(value, list | tuple):
    return [item for each in value for item in _flat(each, setting, kind, wanted)]
  if not isinstance(value, kind):
    shown = f"the task {value.name}" if isinstance(value, Task) else f"{value!r:.80}"
    raise UserError(f"{setting} holds {shown}. It takes {wanted}.")
  return [value]


def _joined_shards(parts: Sequence[Task], split: str) -> list[Shard]:
  return [
    shard
    if part.parse is corpora.document and part.template == Template()
    else dataclasses.replace(shard, read=partial(_as_text, part.parse, part.template, shard.read))
    for part in parts
    for shard in part.source(split)
  ]


def _as_text(
  parse: Callable[[Any], Any], template: Template, read: Callable[..., Iterable[Any]], **seed: int
) -> Iterator[Example]:
  for row in map(parse, read(**seed)):
    if not isinstance(row, Example):
      raise UserError("A corpus is joined from text, and one part gives ids. Put it in a Mixture.")
    yield Example([template(row.texts)])
