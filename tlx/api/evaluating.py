"""Scores a model on a task, a file of rows, or plain text."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from tlx import data as data_lib
from tlx import objectives
from tlx.api import media
from tlx.api.asking import (
  Asking,
  Labels,
  chunks,
  columns_for,
  read_shots,
  template_for,
  words_for,
)
from tlx.api.loading import Usable, any_loaded, loaded, reads_media
from tlx.api.training import as_list
from tlx.core import paths
from tlx.core.checks import require_at_least
from tlx.core.errors import UserError, listing
from tlx.core.types import Place
from tlx.data import Example, Task, annotated
from tlx.data import labels as labels_lib
from tlx.data.files import existing_file
from tlx.data.formats import Format
from tlx.data.media_files import may_be_media
from tlx.data.user_files import label_metrics
from tlx.evaluation import HeadEvaluator, by_task, metrics
from tlx.evaluation.episodes import DEFAULT_EPISODES
from tlx.evaluation.evaluators import measure, sample
from tlx.evaluation.ranking import evaluator_for
from tlx.inference import Decoding
from tlx.inference.perplexity import perplexity, running_tokens
from tlx.inference.prompting import entailment_label
from tlx.models import Model, Template, family
from tlx.runs.few_shot import FewShotModel
from tlx.runs.posing import as_read_by

_log = logging.getLogger(__name__)
_OBJECTIVES: dict[str, objectives.Objective] = {
  "span_corruption": objectives.SpanCorruption(),
  "masked_lm": objectives.MaskedLM(),
  "causal_lm": objectives.CausalLM(),
  "infilling": objectives.Infilling(),
  "autoencoder": objectives.Autoencoder(),
  "both_ways": objectives.BothWays(),
  "from_context": objectives.FromContext(),
  "neighbours": objectives.Neighbours(),
}
_FAMILYS_OWN = objectives.SpanCorruption()  # stands in until the model is known


def eval(
  model: Usable,
  *,
  task: str | Task | data_lib.Mixture | None = None,
  module: str | None = None,
  split: str | None = None,
  data: Place | None = None,
  input: str | Sequence[str] = (),
  target: str | None = None,
  target_kind: str | None = None,
  prefix: str | None = None,
  labels: Labels | None = None,
  prompt: str | None = None,
  shots: Place | None = None,
  text: Place | None = None,
  stride: int | None = None,
  examples: int | None = None,
  **decoding: Any,
) -> dict[str, float]:
  """Metrics on a `task`, on the rows of the file `data`, or on plain `text`.

  A task is built in or, with the `module` that registers it, a seqio task or mixture. `labels`,
  `prompt` and `shots` are as in `predict_file`.

  >>> tlx.eval("google-t5/t5-small", task="sst2")["accuracy"]
  >>> tlx.eval("openai-community/gpt2", text="book.txt", stride=512)["perplexity"]
  """
  require_at_least(1, examples=examples, stride=stride)
  labels = words_for(labels)
  if data and (target or may_be_media(data, ())) and reads_media(model := any_loaded(model)):
    asked = {"task": task, "text": text, "split": split, "stride": stride}
    asked |= {"target_kind": target_kind, "prompt": prompt, "shots": shots}
    media.refuse_options({**asked, "labels": labels, **decoding})
    return media.evaluate(model, data, as_list(input), target, prefix, examples)
  if [task, data, text].count(None) != 2 or (
    data and not target and annotated.layout_of(data, as_list(input)) == annotated.TABLE
  ):
    raise UserError(
      "Give either --task NAME, --text FILE, or --data FILE with --input and --target."
    )
  if not data and any((input, target, target_kind, prefix, labels, prompt, shots)):
    raise UserError("Columns and --prefix go with --data, as do --label, --prompt and --shots.")
  if (not task and (split or module)) or (stride and not text):
    raise UserError("--split and --import go with --task, and --stride with --text.")
  if isinstance(task, str):
    task = _named_task(task, module)
  model, settings = loaded(model), Decoding(**decoding)
  if data:
    columns = columns_for(model, data, as_list(input))
    target = target or (None if columns else model.usage.tag_column)
    if labels or prompt or shots or _needs_labels(model, columns):
      rows = [row for _, row in annotated.read_rows(data, columns, target)]
      labels = labels or _closed_set(rows, data, target_kind)
      asking = Asking.of(
        model, columns, prefix, labels, prompt, read_shots(shots, columns, target), settings
      )
      return _prompted(asking, rows, examples, data)
  if isinstance(model, FewShotModel):
    if not (data and target) or target_kind or decoding:
      raise UserError("A few-shot model is scored on --data FILE, and takes no decoding options.")
    return _few_shot(model, data, columns, target, template_for(model, columns, prefix), examples)
  if text:
    return _on_text(model, text, stride, examples, settings)
  if model.architecture.head:
    asking = Asking.of(model, columns if data else (), prefix, None, None, (), settings)
    if data:
      rows = [row for _, row in annotated.read_rows(data, columns, target)]
      return _with_head(asking, Task(paths.name_of(data), lambda split: ()), rows, examples)
    if not isinstance(task, Task) or task.objective:
      raise UserError("A model with a task head is scored on one task with answers.")
    task = as_read_by(task, model.architecture.kind)
    return _with_head(asking, task, list(task.rows(split or "validation")), examples)
  if data:
    task = _file_task(model, data, columns, target, target_kind, prefix)
  assert task
  return _written(model, task, split or "validation", settings, examples)


def objective_of(name: str) -> objectives.Objective:
  """A family's own."""
  return _OBJECTIVES[name]


def _named_task(name: str, module: str | None) -> Task | data_lib.Mixture:
  if module:
    return data_lib.seqio_mixture(name, module)
  return data_lib.builtin(name, objective=_FAMILYS_OWN)


def _written(
  model: Model, task: Task | data_lib.Mixture, split: str, decoding: Decoding, limit: int | None
) -> dict[str, float]:
  architecture, usage = model.architecture, model.usage
  tasks = task.tasks if isinstance(task, data_lib.Mixture) else [task]
  is_encoder = architecture.stacks == family.ENCODER
  own = _OBJECTIVES[
    "masked_lm" if is_encoder and not architecture.reads_words else architecture.objective
  ]
  tasks = [
    dataclasses.replace(t, objective=own) if t.objective is _FAMILYS_OWN else t for t in tasks
  ]
  is_text, longest = all(each.objective for each in tasks), architecture.longest
  if is_encoder and not is_text:
    raise UserError(
      "This encoder has no head for the task. Fine-tune it, or give --data and --label."
    )
  inputs, targets = usage.input_length, max(usage.max_new_tokens, usage.input_length * is_text, 512)
  if architecture.stacks == family.DECODER and not is_text:
    inputs = min(inputs, longest - usage.max_new_tokens)
    longest -= inputs
    if not (usage.template or usage.is_asked):  # it has not learnt to end an answer
      decoding = dataclasses.replace(decoding, stop=decoding.stop or "\n")
  evaluators = {}
  for each in [each for each in tasks if each.source(split)] or tasks:
    held_out = data_lib.Split(
      each, split, model.tokenizer, data_lib.Lengths(inputs, min(targets, longest))
    )
    held_out.report()
    evaluators[each.name] = evaluator_for(held_out, decoding, limit)
  return by_task(evaluators, model, prefix=len(tasks) > 1)


def _with_head(
  asking: Asking, task: Task, rows: Sequence[Example], limit: int | None
) -> dict[str, float]:
  assert isinstance(asking.model, Model)
  if not rows:
    raise UserError(f"The task {task.name} has no such split.")
  format = asking.format(len(rows[0].texts)).reading(rows)
  if format.kind == "choose" and asking.model.usage.template is None:
    format = format.fitted(rows)
  elif format.labels:
    format = _with_aliases(format, task, rows, is_imported=asking.model.usage.template is None)
  return HeadEvaluator(dataclasses.replace(task, format=format), rows, limit)(asking.model)


def _with_aliases(format: Format, task: Task, rows: Sequence[Example], is_imported: bool) -> Format:
  """Where the data and the model name their classes differently and one only numbers them."""
  labels = format.labels or ()
  found = {label for row in rows for label in format.labels_in(format.truth(row) or ())}
  numbers = list(map(str, range(len(labels))))
  if not found.isdisjoint(labels):
    return format
  is_unnamed = [label.removeprefix("LABEL_") for label in labels] == numbers
  if is_imported and set(map(labels_lib.loose, found)) <= set(numbers):
    aliases = dict(zip(numbers, labels, strict=True))
  elif is_unnamed and len(task.labels or ()) == len(labels):
    aliases = dict(zip(task.labels or (), labels, strict=True))
  else:
    return format
  _log.info(
    "Labels are matched by number: %s", listing((f"{a} is {b}" for a, b in aliases.items()), 9)
  )
  return dataclasses.replace(format, aliases=aliases)


def _needs_labels(model: Model | FewShotModel, columns: Sequence[str]) -> bool:
  """Whether it can answer only by choosing among the file's own labels."""
  if isinstance(model, FewShotModel):
    return False
  if model.architecture.head:
    reads_pairs = model.usage.template is None or len(model.usage.template.fields) > 1
    return len(columns) == 1 and reads_pairs and entailment_label(model) is not None
  return model.architecture.stacks == family.ENCODER


def _closed_set(rows: Sequence[Example], where: Place, kind: str | None) -> list[str] | None:
  cells = [(*row.texts, row.answers[0]) for row in rows if row.answers]
  if kind:
    return sorted({row[-1] for row in cells} - {""}) if kind == "labels" else None
  labels = labels_lib.find_labels(cells)
  if labels and len(labels) < 2:
    raise UserError(f"{where} has only the target {labels[0]!r}. Name the choices with --label.")
  labels_lib.refuse_near_twins(labels or (), where, "name them with --label")
  return labels


def _prompted(
  asking: Asking, rows: Sequence[Example], limit: int | None, where: Place
) -> dict[str, float]:
  rows = [row for row in rows if row.answers and row.answers[0]]
  if not rows:
    raise UserError(f"{where} has no row with a target.")
  rows = [rows[index] for index in sample(len(rows), limit)]
  answers, labels = [row.answers for row in rows], list(asking.words or ())
  if labels:
    respelt = labels_lib.respelling(labels)
    answers = [[respelt.get(labels_lib.loose(own[0]), own[0])] for own in answers]
    labels_lib.report_unseen({own[0] for own in answers}, labels, where)
  elif isinstance(asking.model, Model) and not asking.model.architecture.writes:
    raise UserError("This model writes no text, and the targets are no closed set. Give --label.")
  elif not asking.decoding.stop:
    asking = dataclasses.replace(asking, decoding=dataclasses.replace(asking.decoding, stop="\n"))
  predictions: list[Any] = []
  for chunk in chunks(rows):
    predictions += asking.answers([row.texts for row in chunk], len(predictions))
  names = label_metrics(labels) if labels else ("accuracy", "squad")
  return measure([metrics.resolve(name, sorted(labels)) for name in names], answers, predictions)


def _on_text(
  model: Model, file: Place, stride: int | None, limit: int | None, decoding: Decoding
) -> dict[str, float]:
  architecture, window = model.architecture, model.usage.input_length
  is_decoder = architecture.stacks == family.DECODER
  if architecture.head or decoding != Decoding() or (limit if is_decoder else stride):
    raise UserError(
      "--text scores a language model, with no decoding. A decoder takes --stride, and any "
      "other --examples."
    )
  if not is_decoder:
    task = data_lib.text_task((), file, objective=_FAMILYS_OWN)
    return _written(model, task, "validation", decoding, limit)
  tokens = running_tokens([existing_file(file)], model.tokenizer)
  return perplexity(model, tokens, window, stride or window // 2)


def _few_shot(
  model: FewShotModel,
  file: Place,
  columns: Sequence[str],
  target: str,
  template: Template,
  limit: int | None,
) -> dict[str, float]:
  """On episodes like those of training or, once it is adapted, on each row."""
  if model.support is None:
    if not model.base.spec.classes:
      raise UserError("This run was not meta-trained on a table. In Python, use its evaluate().")
    table = data_lib.labelled_table(None, columns, target, file, template=template)
    return model.evaluate(
      data_lib.FewShot.like(model.base.spec, table), count=limit or DEFAULT_EPISODES
    )
  labels = model.usage.labels
  task = data_lib.table_task(None, columns, target, paths.name_of(file), labels=labels)
  rows = [row for row in task.source("validation")[0].read() if row.answers[0]]
  rows = [rows[index] for index in sample(len(rows), limit)]
  predictions = model.with_template(template).predict([row.texts for row in rows])
  chosen = [metrics.resolve(metric, labels) for metric in task.metrics]
  return measure(chosen, [row.answers for row in rows], predictions)


def _file_task(
  model: Model,
  file: Place,
  columns: Sequence[str],
  target: str | None,
  kind: str | None,
  prefix: str | None,
) -> Task:
  """A tuned model brings its own format and labels. For any other, the table decides."""
  if annotated.layout_of(file, columns) == annotated.SQUAD:
    task = data_lib.squad_task(None, file, inputs=annotated.squad_columns(columns, target))
  else:
    labels = None if kind else model.usage.labels
    kind = kind or ("auto" if model.usage.template is None else "text")
    task = data_lib.table_task(
      None, columns, str(target), paths.name_of(file), target_kind=kind, labels=labels
    )
  return dataclasses.replace(task, template=template_for(model, columns, prefix))
