"""Tasks over parallel text: one direction or many, and translation language modelling."""

import re
from collections.abc import Sequence
from functools import partial

from tlx.core.checks import checked
from tlx.core.errors import UserError
from tlx.core.paths import as_path, name_of
from tlx.core.types import Place
from tlx.data import public_files
from tlx.data.examples import Example
from tlx.data.public_files import Row
from tlx.data.tasks import Shard, Task, shards_of
from tlx.models.usage import Template
from tlx.objectives.language import MaskedLM


@checked
def parallel(
  direction: str,
  train: Place | None = None,
  validation: Place | None = None,
  test: Place | None = None,
  *,
  tag: str = "to {}:",
) -> Task:
  """Translates in a `direction` such as "de-en", from aligned files: `train.de` and `train.en`.

  Each split is a path without its language. `tag` goes before each input, with the target's code.
  """
  if not (found := re.fullmatch(r"(\w+)-(\w+)", direction)) or found[1] == found[2]:
    raise UserError(f"{direction!r} is no direction. Give two languages, as in 'de-en'.")
  stems = {"train": train, "validation": validation, "test": test}
  shards = {split: _shards(stem, found.groups()) for split, stem in stems.items() if stem}
  template = Template(tag.replace("{}", found[2]))
  return Task(direction, partial(shards_of, shards), _pair, template, metrics=["bleu"])


@checked
def directions(
  trained: Sequence[str],
  train: Place,
  validation: Place | None = None,
  test: Place | None = None,
  *,
  held_out: Sequence[str] = (),
  tag: str = "to {}:",
) -> list[Task]:
  """Tasks for one model that the `tag` steers. Johnson et al. 2017, arXiv:1611.04558.

  The directions in `held_out` are scored and never trained on.
  """
  tasks = [parallel(each, train, validation, test, tag=tag) for each in trained]
  return tasks + [parallel(each, None, validation, test, tag=tag) for each in held_out]


@checked
def translation_lm(task: Task, objective: MaskedLM = MaskedLM()) -> Task:  # noqa: B008
  """Masks each input and its answer side by side, so that either can explain the other.

  Lample and Conneau 2019, arXiv:1901.07291, §3.4. Positions run on through the second text.
  """
  if task.objective or len(task.template.fields) > 1:
    raise UserError(f"{task.name} is no translation. It must have one input and an answer.")
  return Task(f"{task.name}_tlm", task.source, task.parse, objective=objective, paired=True)


def _shards(stem: Place, languages: Sequence[str]) -> list[Shard]:
  path = as_path(stem).absolute()
  read = partial(public_files.aligned_lines, fields=("source", "target"))
  names = [f"{path.name}.{language}" for language in languages]
  if not (shards := public_files.file_shards(read, {"": names}, path.parent, "")):
    raise UserError(
      f"{name_of(path.parent)} must hold {' and '.join(names)}, plain or gzipped. Check the path."
    )
  return shards


def _pair(row: Row) -> Example:
  return Example([row["source"]], [row["target"]])
