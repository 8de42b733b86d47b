"""The calls that use a model without training it."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from jax.sharding import Mesh

from tlx import data as data_lib
from tlx import inference
from tlx.api.training import as_list, make_job
from tlx.core import hosts, meshes, paths
from tlx.core.cache import keep_compiled_programs
from tlx.core.checks import require_at_least
from tlx.core.episodes import TEXT
from tlx.core.errors import UserError, suggest
from tlx.core.precision import resolve_dtype
from tlx.core.types import Place
from tlx.data.tables import plain_name, read_columns
from tlx.evaluation import SplitEvaluator, by_task, metrics
from tlx.evaluation.episodes import DEFAULT_EPISODES
from tlx.inference import Decoding
from tlx.models import Execution, Model, Template, huggingface
from tlx.models.usage import spell_labels
from tlx.runs import Run
from tlx.runs.few_shot import FewShotModel
from tlx.runs.folder import refuse_unless_empty
from tlx.runs.opening import open_model, open_saved

Input = str | Sequence[str]
"""A text, or one text for each of the columns that the model was tuned on."""

Usable = Model | FewShotModel | Place

_log = logging.getLogger(__name__)
_ROWS_AT_ONCE = 8192


def load(
  model: Place | Run,
  *,
  dtype: str = "float32",
  dropout: float = 0.1,
  remat: bool = False,
  scan_layers: bool = False,
  mesh: Mapping[str, int] | None = None,
  input_length: int | None = None,
  module: str | None = None,
  base: Place | None = None,
) -> Model | FewShotModel:
  """A hub model, a model's folder, a run or an adapter file, ready for use.

  A `Run` gives the model that it would start from, for a baseline or a loop of your own.

  Args:
    module: is imported for a run that was trained with classes of the user's own.
    base: is the model that an adapter file was trained on, if it has moved.
  """
  hosts.join()
  keep_compiled_programs()
  require_at_least(2, input_length=input_length)

  def execution(mesh: Mesh) -> Execution:
    return Execution(resolve_dtype(dtype, mesh), dropout, remat, scan_layers)

  if isinstance(model, Run):
    job = make_job(dataclasses.replace(model, mesh=mesh or model.mesh))
    return job.model(job.first_state().params, execution(job.mesh))
  devices = meshes.make_mesh(mesh)
  saved = open_saved(paths.name_of(model), base, module)
  loaded: Model | FewShotModel
  if saved and saved.is_meta_trained:
    _log.info("Weights: %s", saved.name)
    loaded = FewShotModel.open(saved, devices, execution(devices))
  else:
    origin = saved.origin() if saved else open_model(paths.name_of(model))
    _log.info("Weights: %s", origin.name)
    loaded = origin.load(devices, execution(devices))
  usage = dataclasses.replace(loaded.usage, input_length=input_length or loaded.usage.input_length)
  return dataclasses.replace(loaded, usage=usage)


def predict(
  model: Usable, inputs: Sequence[Input], *, prefix: str | None = None, **decoding: Any
) -> list[str]:
  """An answer for each input. `decoding` takes the fields of `tlx.inference.Decoding`.

  >>> tlx.predict("google-t5/t5-small", ["translate English to German: Thank you."], beams=4)
  """
  model = _loaded(model)
  return _answer(model, _template(model, (), prefix), as_list(inputs), Decoding(**decoding))


def predict_file(
  model: Usable,
  file: Place,
  *,
  input: str | Sequence[str],
  prefix: str | None = None,
  **decoding: Any,
) -> Iterator[dict[str, str]]:
  """Each row's `input` columns and its `prediction`, in order and in bounded memory."""
  model, settings = _loaded(model), Decoding(**decoding)
  columns = in_training_order(model, as_list(input))
  rows, done = read_columns(file, columns), 0
  while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
    answers = _answer(model, _template(model, columns, prefix), chunk, settings, done)
    for row, answer in zip(chunk, answers, strict=True):
      yield dict(zip(columns, row, strict=True)) | {"prediction": answer}
    done += len(chunk)


def score(model: Usable, inputs: Sequence[Input], candidates: Sequence[str]) -> np.ndarray:
  """log p(candidate | input), with a row for each input and a column for each candidate."""
  model = _loaded(model)
  if not len(candidates):
    raise UserError("Give at least one candidate to score.")
  if isinstance(model, FewShotModel):
    outputs_NC, labels = model.outputs(as_list(inputs)), model.usage.labels or ()
    if unknown := [each for each in as_list(candidates) if each not in labels]:
      raise UserError(f"The model has no class {unknown[0]!r}. {suggest(unknown[0], labels)}")
    return outputs_NC[:, [labels.index(each) for each in as_list(candidates)]]
  spelt = spell_labels(model.usage.labels, model.tokenizer) if model.usage.labels else {}
  texts = [_template(model, (), None)(as_list(each)) for each in as_list(inputs)]
  targets = model.tokenizer.encode([spelt.get(each, each) for each in as_list(candidates)])
  tokens = inference.encode_inputs(model.tokenizer, texts, model.usage.input_length)
  return inference.score_candidates(model, tokens, targets)


def eval(
  model: Usable,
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
  if isinstance(model, FewShotModel):
    if not (data and target) or target_kind or decoding:
      raise UserError("A few-shot model is scored on --data FILE, and takes no decoding options.")
    columns = in_training_order(model, as_list(input))
    return _eval_few_shot(model, data, columns, target, _template(model, columns, prefix), examples)
  if task is None:
    assert data and target
    task = _table_task(
      model, data, in_training_order(model, as_list(input)), target, target_kind, prefix
    )
  tasks = task.tasks if isinstance(task, data_lib.Mixture) else [task]
  lengths = data_lib.Lengths(model.usage.input_length, max(model.usage.max_new_tokens, 512))
  evaluators = {}
  for each in [each for each in tasks if each.source(split)] or tasks:
    held_out = data_lib.Split(each, split, model.tokenizer, lengths)
    held_out.report()
    evaluators[each.name] = SplitEvaluator(held_out, settings, examples)
  return by_task(evaluators, model, prefix=len(tasks) > 1)


def export(model: Usable, folder: Place, *, shard_bytes: int = 5 * 10**9) -> Path:
  """Writes safetensors, a config and the tokenizer, for `transformers` to load."""
  hosts.join()
  folder = paths.as_path(folder)
  advice = "Choose a new or empty folder to export to."
  hosts.on_leader("folder", lambda: refuse_unless_empty(folder, advice))
  model = _loaded(model)
  if isinstance(model, FewShotModel):
    model = model.text_model()
    _log.warning("Only the meta-trained weights are exported, without the readout or the method")

  def prepare() -> str:
    for leftover in paths.names_in(folder):
      if leftover.endswith(paths.PARTIAL):
        paths.remove(folder / leftover)
    return str(stack.enter_context(paths.staging(folder, last="config.json")))

  with contextlib.ExitStack() as stack:
    huggingface.export(model, Path(hosts.on_leader("folder", prepare)), shard_bytes)
    hosts.on_leader("folder", stack.close)
  return folder


def _loaded(model: Usable) -> Model | FewShotModel:
  loaded = model if isinstance(model, Model | FewShotModel) else load(model)
  writes_text = isinstance(loaded, FewShotModel) and loaded.base.spec.kind == TEXT
  return cast(FewShotModel, loaded).text_model() if writes_text else loaded


def in_training_order(model: Model | FewShotModel, columns: list[str]) -> list[str]:
  """Columns that have their training names go to their training places."""
  fields = [plain_name(field) for field in (model.usage.template or Template()).fields]
  by_name = {plain_name(column): column for column in columns if plain_name(column) in fields}
  others = [column for column in columns if column not in by_name.values()]
  if len(columns) != len(fields) or len(by_name) + len(others) != len(fields):
    return columns
  return [by_name.get(field) or others.pop(0) for field in fields]


def _template(model: Model | FewShotModel, columns: Sequence[str], prefix: str | None) -> Template:
  template = model.usage.template or Template.for_columns(columns)
  return template if prefix is None else dataclasses.replace(template, prefix=prefix.strip())


def _answer(
  model: Model | FewShotModel,
  template: Template,
  inputs: Sequence[Input],
  decoding: Decoding,
  first: int = 0,
) -> list[str]:
  if isinstance(model, FewShotModel):
    if decoding != Decoding():
      raise UserError("A few-shot classifier picks a label, and takes no decoding options.")
    return model.with_template(template).predict(inputs)
  texts = [template(as_list(each)) for each in inputs]
  tokens = inference.encode_inputs(model.tokenizer, texts, model.usage.input_length)
  answers = inference.answer(model, tokens, decoding, model.usage.labels, first)
  return list(map(model.tokenizer.tidy, answers))


def _eval_few_shot(
  model: FewShotModel,
  file: Place,
  columns: Sequence[str],
  target: str,
  template: Template,
  limit: int | None,
) -> dict[str, float]:
  """On episodes like those of training or, once it is adapted, on each row."""
  if model.support is None:
    spec = model.base.spec
    if not spec.classes:
      raise UserError("This run was not meta-trained on a table. In Python, use its evaluate().")
    table = data_lib.labelled_table(None, columns, target, file, template=template)
    return model.evaluate(
      data_lib.FewShot(
        table, spec.outputs, spec.support_size // spec.outputs, spec.queries, spec.unlabelled
      ),
      count=limit or DEFAULT_EPISODES,
    )
  labels = model.usage.labels
  task = data_lib.table_task(None, columns, target, paths.name_of(file), labels=labels)
  rows = [row for row in task.source("validation")[0].read() if row.answers[0]]
  rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:limit]]
  predictions = model.with_template(template).predict([row.texts for row in rows])
  answers = [row.answers for row in rows]
  scores = (metrics.resolve(metric, labels)(answers, predictions) for metric in task.metrics)
  return {name: float(value) for each in scores for name, value in each.items()}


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
    None, columns, target, paths.name_of(file), target_kind=kind, labels=labels
  )
  return dataclasses.replace(task, template=_template(model, columns, prefix))
