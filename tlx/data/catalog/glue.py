"""GLUE (Wang et al. 2018), and Shi and Lipani's (2023) subsets of its three largest tasks."""

import csv
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from tlx.core.errors import UserError
from tlx.data.catalog.entry import Entry, labelled, named
from tlx.data.examples import Example
from tlx.data.files import read_json, read_lines
from tlx.data.public_files import Row, expecting, text_of
from tlx.models.usage import Template

ENTAILMENT = ("entailment", "not_entailment")
_NLI = ("entailment", "neutral", "contradiction")
_PAIR = named("sentence1", "sentence2", "label")
_MNLI = named(hypothesis="sentence2", premise="sentence1", label="gold_label")


def _read_tsv(
  path: Path, *, columns: Mapping[str, str], classes: Sequence[str], header: Sequence[str] = ()
) -> Iterator[Row]:
  """GLUE's own TSV, in which quotes are ordinary characters."""
  rows = csv.DictReader(read_lines(path), header or None, delimiter="\t", quoting=csv.QUOTE_NONE)
  for number, row in enumerate(rows, start=1):
    try:
      fields = {field: row[column].strip() for field, column in columns.items()}
      label = classes.index(fields["label"]) if classes else float(fields["label"])
    except (AttributeError, KeyError, ValueError) as error:
      raise UserError(f"Row {number} of {path} is not in GLUE's format: {error!r}.") from error
    yield fields | {"label": label}


def _read_subset(path: Path, *, fields: Sequence[str], classes: Sequence[str]) -> Iterator[Row]:
  document = read_json(path)
  with expecting(path, f"one object of rows, each with text_a, text_b and a label in {classes}"):
    for row in document.values():
      texts = zip(fields, (text_of(row["text_a"]), text_of(row["text_b"])), strict=True)
      yield dict(texts) | {"label": classes.index(str(row["label"]))}


def _score(row: Row, fields: Sequence[str], labels: Sequence[str]) -> Example:
  return Example([row[name] for name in fields], [str(row["label"])] * (row["label"] >= 0))


def _similarity(row: Row, fields: Sequence[str], labels: Sequence[str]) -> Example:
  return labelled(row | {"label": round(row["label"] * 5)}, fields, labels)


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
) -> Entry:
  fields = tuple(column for column in columns if column != "label")
  usual = fields[::-1] if name == "mnli" else fields  # T5 alone puts the hypothesis first
  return Entry(
    f"glue/{name}",
    partial(_read_tsv, columns=columns, classes=classes, header=header),
    {"train": [f"glue/{folder}/train.tsv"], "validation": [f"glue/{folder}/dev{part}.tsv"]},
    partial(labelled if classes else _similarity, fields=fields, labels=labels),
    Template(name, fields),
    metrics,
    labels,
    {"validation": f"validation{part}", "test": f"test{part}"},
    {
      "parse": partial(labelled if classes else _score, fields=usual, labels=labels),
      "template": Template(fields=usual),
      "head": "classify" if classes else "regress",
    },
  )


def _subset(name: str, fields: Sequence[str], classes: Sequence[str]) -> Entry:
  folder = f"glue_subsets/{name.upper()}"
  return dataclasses.replace(
    _WHOLE[name],
    tfds_name=None,
    read=partial(_read_subset, fields=fields, classes=classes),
    paths={"train": [f"{folder}/train.json"], "validation": [f"{folder}/dev.json"]},
  )


_WHOLE = {
  "cola": _glue(
    "cola",
    "CoLA",
    named("sentence", "label"),
    ("unacceptable", "acceptable"),
    ("matthews", "accuracy"),
    header=("source", "label", "mark", "sentence"),
  ),
  "sst2": _glue("sst2", "SST-2", named("sentence", "label"), ("negative", "positive")),
  "mrpc": _glue(
    "mrpc",
    "MRPC",
    named(sentence1="#1 String", sentence2="#2 String", label="Quality"),
    ("not_equivalent", "equivalent"),
    ("accuracy", "f1"),
  ),
  "qqp": _glue(
    "qqp",
    "QQP",
    named("question1", "question2", label="is_duplicate"),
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
    "qnli", "QNLI", named("question", "sentence", "label"), ENTAILMENT, classes=ENTAILMENT
  ),
  "rte": _glue("rte", "RTE", _PAIR, ENTAILMENT, classes=ENTAILMENT),
  "wnli": _glue("wnli", "WNLI", _PAIR, ("not_entailment", "entailment")),
}
ENTRIES = _WHOLE | {
  "mnli_subset": _subset("mnli", ("premise", "hypothesis"), _NLI),
  "qnli_subset": _subset("qnli", ("question", "sentence"), ENTAILMENT),
  "qqp_subset": _subset("qqp", ("question1", "question2"), ("0", "1")),
}
