"""SuperGLUE (Wang et al. 2019), posed as in T5's code. Raffel et al. 2020, §2.4 and appendix B."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tlx.core.errors import UserError
from tlx.data import squad
from tlx.data.catalog.entry import Entry, labelled
from tlx.data.catalog.glue import ENTAILMENT
from tlx.data.examples import Example
from tlx.data.public_files import Row, expecting, text_of
from tlx.data.tables import json_records
from tlx.models.usage import Template

_TRUTH, _CHOICES = ("False", "True"), ("choice1", "choice2")
_CB = ("entailment", "contradiction", "neutral")


def _read(path: Path, rows_of: Callable[[Row], Iterable[Row]]) -> Iterator[Row]:
  for number, record in enumerate(json_records(path), start=1):
    with expecting(f"Row {number} of {path}", "in SuperGLUE's format"):
      yield from rows_of(record)


def _label(record: Row, labels: Sequence[str]) -> int:
  """The files give a label's name, its number, or true or false. Test sets give none."""
  if (label := record.get("label", -1)) in (*labels, -1, *range(len(labels))):
    return labels.index(label) if label in labels else int(label)
  raise ValueError(f"the label {label!r} is none of {', '.join(labels)}")


def _flat_rows(record: Row, fields: Sequence[str], labels: Sequence[str]) -> Iterator[Row]:
  yield {name: text_of(record[name]) for name in fields} | {"label": _label(record, labels)}


def _multirc_rows(record: Row) -> Iterator[Row]:
  for question in record["passage"]["questions"]:
    for answer in question["answers"]:
      yield {
        "paragraph": text_of(record["passage"]["text"]),
        "question": text_of(question["question"]),
        "answer": text_of(answer["text"]),
        "label": _label(answer, _TRUTH),
        "idx": {"paragraph": record["idx"], "question": question["idx"]},
      }


def _record_rows(record: Row) -> Iterator[Row]:
  passage, spans = text_of(record["passage"]["text"]), record["passage"]["entities"]
  entities = sorted({passage[span["start"] : span["end"] + 1] for span in spans})
  for question in record["qas"]:
    yield {
      "passage": passage,
      "query": text_of(question["query"]),
      "entities": entities,
      "answers": sorted({text_of(answer["text"]) for answer in question.get("answers", ())}),
    }


def _wsc_rows(record: Row) -> Iterator[Row]:
  fields = record | record["target"]
  for row in _flat_rows(fields, ("text", "span1_text", "span2_text"), _TRUTH):
    yield row | {"span2_index": int(fields["span2_index"])}


def _multirc(row: Row, fields: Sequence[str]) -> Example:
  """After its label comes the name of its question, whose answers are scored together."""
  texts, answers, _ = labelled(row, fields, _TRUTH)
  texts = [re.sub("</?b>", "", text.replace("<br>", " ")) for text in texts]
  return Example(texts, answers and [*answers, "{paragraph}/{question}".format(**row["idx"])])


def _passage(row: Row) -> str:
  """ReCoRD's highlights, as further sentences."""
  closed = re.sub(r"""(?<=[.?!"'])\n@highlight\n""", " ", row["passage"])
  return closed.replace("\n@highlight\n", ". ")


def _record(row: Row) -> Example:
  return Example([row["query"], ", ".join(row["entities"]), _passage(row)], row["answers"])


def _record_span(row: Row) -> Example:
  return Example([row["query"], _passage(row)], row["answers"])


def _each_answer(row: Row) -> list[Row]:
  return [row | {"answers": [answer]} for answer in row["answers"]]


def _starred(row: Row) -> str:
  """WSC's text with its pronoun between stars. A few rows place that a word or so amiss."""
  text, pronoun = " ".join(row["text"].split()), re.escape(row["span2_text"])
  found = list(re.finditer(rf"\b{pronoun}\b", text)) or list(re.finditer(pronoun, text))
  if not found:
    raise UserError(f"WSC's pronoun {row['span2_text']!r} is not in its text, {text!r:.80}.")
  best = min(found, key=lambda each: abs(text.count(" ", 0, each.start()) - row["span2_index"]))
  return f"{text[: best.start()].rstrip()} *{best[0]}* {text[best.end() :].lstrip()}".strip()


def _candidate(row: Row) -> str:
  """As the text spells it, which is what TFDS's `wsc.fixed` gives."""
  if (phrase := row["span1_text"]) in row["text"]:
    return phrase
  phrase = " ".join(phrase.split()).rstrip(".")
  spellings = (phrase, phrase[:1].swapcase() + phrase[1:])
  return next((each for each in spellings if each in row["text"]), phrase)


def _wsc(row: Row) -> Example:
  """After the candidate comes whether it is the referent."""
  answers = [_candidate(row), _TRUTH[row["label"]]] if row["label"] >= 0 else []
  return Example([_starred(row)], answers)


def _if_true(row: Row) -> list[Row]:
  return [row] * (row["label"] == 1)


def _wsc_pair(row: Row) -> Example:
  texts = {"text": _starred(row), "candidate": _candidate(row)}
  return labelled(row | texts, list(texts), _TRUTH)


def _for_head(head: str, parse: Callable[..., Example], *fields: str) -> dict[str, Any]:
  return {"head": head, "parse": parse, "template": Template(fields=fields)}


def _entry(
  folder: str,
  rows_of: Callable[[Row], Iterable[Row]],
  parse: Callable[[Row], Example],
  template: Template,
  metrics: Sequence[str],
  config: str = "",
  **others: Any,
) -> Entry:
  stems = {"train": "train", "validation": "val", "test": "test"}
  paths = {split: [f"superglue/{folder}/{stem}.jsonl"] for split, stem in stems.items()}
  read = partial(_read, rows_of=rows_of)
  return Entry(
    f"super_glue/{config or folder.lower()}", read, paths, parse, template, metrics, **others
  )


def _flat(
  folder: str,
  fields: tuple[str, ...],
  labels: Sequence[str],
  usual: Sequence[str],  # the order in which a head reads the fields
  metrics: Sequence[str] = ("accuracy",),
  for_heads: Mapping[str, Any] | None = None,
) -> Entry:
  classify = _for_head("classify", partial(labelled, fields=usual, labels=labels), *usual)
  return _entry(
    folder,
    partial(_flat_rows, fields=fields, labels=labels),
    partial(labelled, fields=fields, labels=labels),
    Template(folder.lower(), fields),
    metrics,
    labels=labels,
    for_heads=for_heads or classify,
  )


_NLI, _COPA = ("hypothesis", "premise"), ("premise", "question", *_CHOICES)
_MULTIRC, _MULTIRC_USUAL = ("question", "answer", "paragraph"), ("paragraph", "question", "answer")

ENTRIES = {
  "boolq": _flat("BoolQ", ("passage", "question"), _TRUTH, ("passage", "question")),
  "cb": _flat("CB", _NLI, _CB, _NLI[::-1], ("accuracy", "macro_f1")),
  "copa": _flat(
    "COPA",
    (*_CHOICES, "premise", "question"),
    _CHOICES,
    _COPA,
    for_heads=_for_head("choose", partial(labelled, fields=_COPA, labels=("0", "1")), *_COPA)
    | {"labels": ("0", "1")},
  ),
  "multirc": _entry(
    "MultiRC",
    _multirc_rows,
    partial(_multirc, fields=_MULTIRC),
    Template("multirc", _MULTIRC),
    ("f1", "group_match"),
    labels=_TRUTH,
    grouped=True,
    for_heads=_for_head("classify", partial(_multirc, fields=_MULTIRC_USUAL), *_MULTIRC_USUAL),
  ),
  "record": _entry(
    "ReCoRD",
    _record_rows,
    _record,
    Template("record", ("query", "entities", "passage")),
    ("squad",),
    pickers={"train": _each_answer},
    for_heads=_for_head("qa", _record_span, *squad.COLUMNS),
  ),
  "superglue_rte": _flat("RTE", _NLI, ENTAILMENT, _NLI[::-1]),
  "wic": _flat(
    "WiC", ("sentence1", "sentence2", "word"), _TRUTH, ("sentence1", "sentence2", "word")
  ),
  "wsc": _entry(
    "WSC",
    _wsc_rows,
    _wsc,
    Template("wsc:"),
    ("referent",),
    "wsc.fixed",
    pickers={"train": _if_true},  # a false row does not say what the referent is
    for_heads=_for_head("classify", _wsc_pair, "text", "candidate")
    | {"labels": _TRUTH, "metrics": ("accuracy",)},
  ),
}
