"""The calls that use a model without training it."""

import dataclasses
import itertools
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tlx import data as data_lib
from tlx import inference
from tlx.api.training import as_list
from tlx.core import sharding
from tlx.core.cache import PARTIAL, keep_compiled_programs
from tlx.core.checks import require_at_least
from tlx.core.errors import UserError
from tlx.core.precision import resolve_dtype
from tlx.core.types import Place
from tlx.data.tables import plain_name, read_columns
from tlx.evaluation import SplitEvaluator, by_task
from tlx.inference import Decoding
from tlx.models import Execution, Model, Template, huggingface
from tlx.models.usage import spell_labels
from tlx.runs.folder import make_folder, refuse_unless_empty
from tlx.runs.opening import open_model

Input = str | Sequence[str]
"""A text, or one text for each of the columns that the model was tuned on."""

_log = logging.getLogger(__name__)
_ROWS_AT_ONCE = 8192


def load(
  model: Place,
  *,
  dtype: str = "float32",
  dropout: float = 0.1,
  remat: bool = False,
  scan_layers: bool = False,
  mesh: Mapping[str, int] | None = None,
  input_length: int | None = None,
) -> Model:
  """The pure functions, parameters and tokenizer of a hub model, a model's folder or a run."""
  keep_compiled_programs()
  require_at_least(2, input_length=input_length)
  execution = Execution(resolve_dtype(dtype), dropout, remat, scan_layers)
  origin = open_model(os.fspath(model))
  _log.info("Weights: %s", origin.name)
  usage = dataclasses.replace(origin.usage, input_length=input_length or origin.usage.input_length)
  return dataclasses.replace(origin, usage=usage).load(sharding.make_mesh(mesh), execution)


def predict(
  model: Model | Place, inputs: Sequence[Input], *, prefix: str | None = None, **decoding: Any
) -> list[str]:
  """An answer for each input. `decoding` takes the fields of `tlx.inference.Decoding`.

  >>> tlx.predict("google-t5/t5-small", ["translate English to German: Thank you."], beams=4)
  """
  model = _loaded(model)
  return _answer(model, _template(model, (), prefix), as_list(inputs), Decoding(**decoding))


def predict_file(
  model: Model | Place,
  file: Place,
  *,
  input: str | Sequence[str],
  prefix: str | None = None,
  **decoding: Any,
) -> Iterator[dict[str, str]]:
  """Each row's `input` columns and its `prediction`, in order and in bounded memory."""
  model, settings = _loaded(model), Decoding(**decoding)
  columns = _in_training_order(model, as_list(input))
  rows, done = read_columns(Path(file), columns), 0
  while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
    answers = _answer(model, _template(model, columns, prefix), chunk, settings, done)
    for row, answer in zip(chunk, answers, strict=True):
      yield dict(zip(columns, row, strict=True)) | {"prediction": answer}
    done += len(chunk)


def score(model: Model | Place, inputs: Sequence[Input], candidates: Sequence[str]) -> np.ndarray:
  """log p(candidate | input), with a row for each input and a column for each candidate."""
  model = _loaded(model)
  if not len(candidates):
    raise UserError("Give at least one candidate to score.")
  spelt = spell_labels(model.usage.labels, model.tokenizer) if model.usage.labels else {}
  texts = [_template(model, (), None)(as_list(each)) for each in as_list(inputs)]
  targets = model.tokenizer.encode([spelt.get(each, each) for each in as_list(candidates)])
  return inference.score_candidates(model, inference.encode_inputs(model, texts), targets)


def eval(
  model: Model | Place,
  *,
  task: str | data_lib.Task | data_lib.Mixture | None = None,
  module: str | None = None,
  split: str | None = None,
  data: Place | None = None,
  input: str | Sequence[str] = (),
  target: str | None = None,
  target_kind: str | None = None,
  prefix: str | None = None,
  examples: int | None = None,
  **decoding: Any,
) -> dict[str, float]:
  """Metrics on a `task`, or on the table `data`.

  A task is built in or, with the `module` that registers it, a seqio task or mixture.

  >>> tlx.eval("google-t5/t5-small", task="sst2")["accuracy"]
  """
  require_at_least(1, examples=examples)
  if (task is None) == (data is None) or (data and not (input and target)):
    raise UserError("Give either --task NAME, or --data FILE with --input and --target.")
  if any((input, target, target_kind, prefix) if data is None else (split, module)):
    raise UserError("Columns and --prefix go with --data, and --split and --import with --task.")
  split = split or "validation"
  if isinstance(task, str):
    task = data_lib.seqio_mixture(task, module) if module else data_lib.builtin(task)
  model, settings = _loaded(model), Decoding(**decoding)
  if task is None:
    assert data and target
    task = _table_task(
      model, data, _in_training_order(model, as_list(input)), target, target_kind, prefix
    )
  tasks = task.tasks if isinstance(task, data_lib.Mixture) else [task]
  lengths = data_lib.Lengths(model.usage.input_length, max(model.usage.max_new_tokens, 512))
  evaluators = {}
  for each in [each for each in tasks if each.source(split)] or tasks:
    held_out = data_lib.Split(each, split, model.tokenizer, lengths)
    held_out.report()
    evaluators[each.name] = SplitEvaluator(held_out, settings, examples)
  return by_task(evaluators, model, prefix=len(tasks) > 1)


def export(model: Model | Place, folder: Place, *, shard_bytes: int = 5 * 10**9) -> Path:
  """Writes safetensors, a config and the tokenizer, for `transformers` to load."""
  folder = Path(folder).expanduser()
  refuse_unless_empty(folder, "Choose a new or empty folder to export to.")
  model = _loaded(model)
  shutil.rmtree(partial := folder / PARTIAL, ignore_errors=True)
  make_folder(partial)
  huggingface.export(model, partial, shard_bytes)
  for file in list(partial.iterdir()):
    file.rename(folder / file.name)
  partial.rmdir()
  return folder


def _loaded(model: Model | Place) -> Model:
  return model if isinstance(model, Model) else load(model)


def _in_training_order(model: Model, columns: list[str]) -> list[str]:
  """Columns that have their training names go to their training places."""
  fields = [plain_name(field) for field in (model.usage.template or Template()).fields]
  by_name = {plain_name(column): column for column in columns if plain_name(column) in fields}
  others = [column for column in columns if column not in by_name.values()]
  if len(columns) != len(fields) or len(by_name) + len(others) != len(fields):
    return columns
  return [by_name.get(field) or others.pop(0) for field in fields]


def _template(model: Model, columns: Sequence[str], prefix: str | None) -> Template:
  template = model.usage.template or Template.for_columns(columns)
  return template if prefix is None else dataclasses.replace(template, prefix=prefix.strip())


def _answer(
  model: Model, template: Template, inputs: Sequence[Input], decoding: Decoding, first: int = 0
) -> list[str]:
  tokens = inference.encode_inputs(model, [template(as_list(each)) for each in inputs])
  answers = inference.answer(model, tokens, decoding, model.usage.labels, first)
  return list(map(model.tokenizer.tidy, answers))


def _table_task(
  model: Model,
  file: Place,
  columns: Sequence[str],
  target: str,
  kind: str | None,
  prefix: str | None,
) -> data_lib.Task:
  """A tuned model brings its own format and labels. For any other, the table decides."""
  labels = None if kind else model.usage.labels
  kind = kind or ("auto" if model.usage.template is None else "text")
  task = data_lib.table_task(
    None, columns, target, os.fspath(file), target_kind=kind, labels=labels
  )
  return dataclasses.replace(task, template=_template(model, columns, prefix))
