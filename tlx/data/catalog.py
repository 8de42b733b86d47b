"""The built-in tasks, in the text formats that T5 was trained on."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tlx.core.checks import checked
from tlx.core.errors import UserError, listing, suggest
from tlx.core.paths import as_path
from tlx.core.types import Place
from tlx.data import public_files, squad
from tlx.data.annotated import question_example
from tlx.data.examples import Example
from tlx.data.public_files import Row
from tlx.data.tables import json_records
from tlx.data.tasks import Shard, Task
from tlx.models.usage import Template, space_punctuation
from tlx.objectives.corruption import Objective, SpanCorruption


@dataclass(frozen=True)
class _Entry:
  tfds_name: str | None
  read: Callable[..., Iterator[Row]]
  paths: Mapping[str, Sequence[str]]  # the original files of each split, under the data folder
  parse: Callable[[Row], Example]
  template: Template | None = None  # None for a corpus
  metrics: Sequence[str] = ()
  labels: Sequence[str] | None = None
  tfds_splits: Mapping[str, str] = field(default_factory=dict)
  for_heads: Mapping[str, Any] = field(default_factory=dict)


def _texts(row: Row, inputs: Sequence[str], target: str) -> Example:
  return Example([row[name] for name in inputs], [row[target]])


def _line(row: Row) -> Example:
  return Example([f"{row['text']}\n"])


def _score(row: Row, fields: Sequence[str], labels: Sequence[str]) -> Example:
  return Example([row[name] for name in fields], [str(row["label"])] * (row["label"] >= 0))


def _labelled(row: Row, fields: Sequence[str], labels: Sequence[str]) -> Example:
  # GLUE's test sets hide their labels as -1.
  return Example([row[name] for name in fields], [labels[row["label"]]] * (row["label"] >= 0))


def _similarity(row: Row, fields: Sequence[str], labels: Sequence[str]) -> Example:
  return _labelled(row | {"label": round(row["label"] * 5)}, fields, labels)


def _squad(row: Row) -> Example:
  answers = [space_punctuation(text) for text in row["answers"]["text"]]
  return Example([row["question"], row["context"]], answers)


def _scitldr(row: Row) -> Example:
  return Example([" ".join(map(str.strip, row["source"]))], row["target"])


def _glue(
  name: str,
  folder: str,
  columns: Mapping[str, str],
  labels: Sequence[str],
  metrics: Sequence[str] = ("accuracy",),
  *,
  classes: Sequence[str] = ("0", "1"),  # as the files spell the labels
  header: Sequence[str] = (),
  part: str = "",
) -> _Entry:
  fields = tuple(column for column in columns if column != "label")
  usual = fields[::-1] if name == "mnli" else fields  # T5 alone puts the hypothesis first
  return _Entry(
    f"glue/{name}",
    partial(public_files.glue_tsv, columns=columns, classes=classes, header=header),
    {"train": [f"glue/{folder}/train.tsv"], "validation": [f"glue/{folder}/dev{part}.tsv"]},
    partial(_labelled if classes else _similarity, fields=fields, labels=labels),
    Template(name, fields),
    metrics,
    labels,
    {"validation": f"validation{part}", "test": f"test{part}"},
    {
      "parse": partial(_labelled if classes else _score, fields=usual, labels=labels),
      "template": Template(fields=usual),
      "head": "classify" if classes else "regress",
    },
  )


def _translation(tfds_name: str | None, folder: str, language: str, **stems: str) -> _Entry:
  name = {"de": "German", "fr": "French", "ro": "Romanian"}[language]
  return _Entry(
    tfds_name,
    partial(public_files.aligned_lines, fields=("en", language)),
    {
      split: [f"{folder}/{stem}.en", f"{folder}/{stem}.{language}"] for split, stem in stems.items()
    },
    partial(_texts, inputs=["en"], target=language),
    Template(f"translate English to {name}:"),
    ["bleu"],
  )


def _named(*names: str, **others: str) -> dict[str, str]:
  return {name: name for name in names} | others


_PAIR = _named("sentence1", "sentence2", "label")
_ENTAILMENT = ("entailment", "not_entailment")
_NLI = ("entailment", "neutral", "contradiction")
_MNLI = _named(hypothesis="sentence2", premise="sentence1", label="gold_label")
_WMT = {"train": "train", "validation": "newstest2013", "test": "newstest2014"}
_MULTI30K = {"train": "train", "validation": "val", "test": "test_2016_flickr"}
_SUMMARIZE = Template("summarize:")

ENTRIES = {
  "cola": _glue(
    "cola",
    "CoLA",
    _named("sentence", "label"),
    ("unacceptable", "acceptable"),
    ("matthews", "accuracy"),
    header=("source", "label", "mark", "sentence"),
  ),
  "sst2": _glue("sst2", "SST-2", _named("sentence", "label"), ("negative", "positive")),
  "mrpc": _glue(
    "mrpc",
    "MRPC",
    _named(sentence1="#1 String", sentence2="#2 String", label="Quality"),
    ("not_equivalent", "equivalent"),
    ("accuracy", "f1"),
  ),
  "qqp": _glue(
    "qqp",
    "QQP",
    _named("question1", "question2", label="is_duplicate"),
    ("not_duplicate", "duplicate"),
    ("accuracy", "f1"),
  ),
  "stsb": _glue(
    "stsb",
    "STS-B",
    _PAIR | {"label": "score"},
    tuple(f"{fifths / 5:.1f}" for fifths in range(26)),
    ("correlation",),
    classes=(),
  ),
  "mnli": _glue("mnli", "MNLI", _MNLI, _NLI, classes=_NLI, part="_matched"),
  "mnli_mismatched": _glue("mnli", "MNLI", _MNLI, _NLI, classes=_NLI, part="_mismatched"),
  "qnli": _glue(
    "qnli", "QNLI", _named("question", "sentence", "label"), _ENTAILMENT, classes=_ENTAILMENT
  ),
  "rte": _glue("rte", "RTE", _PAIR, _ENTAILMENT, classes=_ENTAILMENT),
  "wnli": _glue("wnli", "WNLI", _PAIR, ("not_entailment", "entailment")),
  "squad": _Entry(
    "squad/v1.1",
    squad.read,
    {"train": ["squad/train-v1.1.json"], "validation": ["squad/dev-v1.1.json"]},
    _squad,
    Template(fields=("question", "context"), space_punctuation=True),
    ["squad"],
    for_heads={"parse": question_example, "template": Template(fields=squad.COLUMNS), "head": "qa"},
  ),
  "wmt_en_de": _translation("wmt_t2t_translate/de-en", "wmt_en_de", "de", **_WMT),
  "wmt_en_fr": _translation("wmt15_translate/fr-en", "wmt_en_fr", "fr", **_WMT),
  "wmt_en_ro": _translation(
    "wmt16_translate/ro-en",
    "wmt_en_ro",
    "ro",
    **_WMT | {"validation": "newsdev2016", "test": "newstest2016"},
  ),
  "multi30k_en_de": _translation(None, "multi30k", "de", **_MULTI30K),
  "multi30k_en_fr": _translation(None, "multi30k", "fr", **_MULTI30K),
  "cnn_dailymail": _Entry(
    "cnn_dailymail",
    partial(public_files.aligned_lines, fields=("article", "highlights")),
    {
      split: [f"cnn_dailymail/{stem}.source", f"cnn_dailymail/{stem}.target"]
      for split, stem in _named("train", "test", validation="val").items()
    },
    partial(_texts, inputs=["article"], target="highlights"),
    _SUMMARIZE,
    ["rouge"],
  ),
  "scitldr": _Entry(
    None,
    json_records,
    {s: [f"scitldr/{stem}.jsonl"] for s, stem in _named("train", "test", validation="dev").items()},
    _scitldr,
    _SUMMARIZE,
    ["rouge"],
  ),
  "wikitext2": _Entry(
    None,
    partial(public_files.aligned_lines, fields=["text"]),
    {
      split: [f"wikitext-2/wiki.{stem}.tokens"]
      for split, stem in _named("train", "test", validation="valid").items()
    },
    _line,
  ),
  "c4": _Entry("c4/en", json_records, {}, _line),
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
  if name not in ENTRIES:
    raise UserError(f"Unknown task {name!r}. {suggest(name, ENTRIES)}")
  if source not in ("auto", "files", "tfds"):
    raise UserError(f"Unknown source {source!r}. Choose from: auto, files, tfds.")
  entry = ENTRIES[name]
  return Task(
    name,
    _source(name, source, data_dir),
    entry.parse,
    entry.template or Template(),
    entry.labels,
    entry.metrics,
    objective if entry.template is None else None,
    for_heads=entry.for_heads,
  )


@checked
def builtins(
  names: Sequence[str],
  *,
  source: str = "auto",
  data_dir: Place | None = None,
  objective: Objective = SpanCorruption(),  # noqa: B008
) -> list[Task]:
  return [builtin(name, source=source, data_dir=data_dir, objective=objective) for name in names]


def _source(name: str, source: str, data_dir: Place | None) -> Callable[[str], list[Shard]]:
  entry = ENTRIES[name]
  root = as_path(data_dir or os.environ.get("TLX_DATA_DIR") or ".").absolute()
  files = partial(public_files.file_shards, entry.read, entry.paths, root)
  if source != "tfds" and any(map(files, entry.paths)):
    return files
  if source == "files" or entry.tfds_name is None:
    wanted = listing(path for paths in entry.paths.values() for path in paths)
    advice = f"Set TLX_DATA_DIR to a folder that holds {wanted}." if wanted else "Use TFDS."
    lacks = "is not in TFDS" if source == "tfds" else f"has no files in {root}"
    raise UserError(f"The task {name} {lacks}. {advice}")
  tfds_root = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
  tfds_root = as_path(tfds_root).absolute()
  return partial(public_files.tfds_shards, entry.tfds_name, entry.tfds_splits, tfds_root)
