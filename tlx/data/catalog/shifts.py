"""Tasks that come in several domains or languages."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tlx.core.errors import UserError
from tlx.data.catalog import generation, glue
from tlx.data.catalog.entry import Entry, labelled, named
from tlx.data.files import read_json
from tlx.data.labels import loose
from tlx.data.public_files import Row, expecting, text_of
from tlx.data.tables import read_columns
from tlx.models.usage import Template

AMAZON = ("books", "dvd", "electronics", "kitchen")
CLINC150 = (
  *("banking", "credit_cards", "kitchen_and_dining", "home", "auto_and_commute"),
  *("travel", "utility", "work", "small_talk", "meta"),
)
SIB200 = {"en": "eng_Latn", "de": "deu_Latn", "zh": "zho_Hans", "sw": "swh_Latn", "ur": "urd_Arab"}
XQUAD = ("en", "de", "es", "zh", "ar", "hi")
_CLASSIFY = {"template": Template(), "head": "classify"}
_TOPICS = (
  *("entertainment", "geography", "health", "politics"),
  *("science/technology", "sports", "travel"),
)


def _read_table(path: Path, *, columns: dict[str, str], classes: Sequence[str]) -> Iterator[Row]:
  """The last of the `columns` has the label."""
  for *texts, label in read_columns(path, list(columns.values())):
    if loose(label) not in classes:
      raise UserError(f"{path} has the label {label!r}, which is none of {', '.join(classes)}.")
    yield dict(zip(columns, [*texts, classes.index(loose(label))], strict=True))


def _read_reviews(path: Path, *trained: Path) -> Iterator[Row]:
  """Without the reviews that are in any of the `trained` files."""
  read = partial(_read_table, columns=named("sentence", "label"), classes=("0", "1"))
  seen = {loose(row["sentence"]) for file in trained for row in read(file)}
  return (row for row in read(path) if loose(row["sentence"]) not in seen)


def _read_intents(path: Path, domains: Path, *, domain: str) -> Iterator[Row]:
  with expecting(f"{path} and {domains}", "CLINC150's data_full.json and domains.json"):
    intents = read_json(domains)[domain]
    for split, rows in read_json(path).items():
      for text, intent in rows:
        if intent in intents:
          yield {"text": text_of(text), "intent": intent, "split": split}


def _of_split(row: Row, split: str) -> list[Row]:
  return [row] * (row["split"] == split)


def _classes(read: Any, paths: Any, field: str, labels: Sequence[str], prefix: str) -> Entry:
  parse, template = partial(labelled, fields=[field], labels=labels), Template(prefix, (field,))
  return Entry(None, read, paths, parse, template, ["accuracy"], labels, for_heads=_CLASSIFY)


def _amazon(domain: str) -> Entry:
  trained = [f"amazon_blitzer/{each}/train.tsv" for each in AMAZON]
  paths = {"train": [trained[AMAZON.index(domain)]]}
  paths["validation"] = [f"amazon_blitzer/{domain}/dev.tsv", *trained]
  return _classes(_read_reviews, paths, "sentence", ("negative", "positive"), "review")


def _sib200(folder: str) -> Entry:
  stems = named("train", "test", validation="dev")
  paths = {split: [f"sib200/{folder}/{stem}.tsv"] for split, stem in stems.items()}
  read = partial(_read_table, columns=named("text", label="category"), classes=_TOPICS)
  return _classes(read, paths, "text", _TOPICS, "topic")


def _xnli(language: str) -> Entry:
  """Posed as MNLI is, which is its training set."""
  mnli = glue.ENTRIES["mnli"]
  columns = {"premise": "sentence1", "hypothesis": "sentence2", "label": "gold"}
  read = partial(_read_table, columns=columns, classes=mnli.labels or ())
  paths = {"validation": [f"xnli/dev768.{language}.jsonl"]}
  return dataclasses.replace(mnli, tfds_name=None, read=read, paths=paths)


def _xquad(language: str) -> Entry:
  paths = {"validation": [f"xquad/xquad.{language}.json"]}
  return dataclasses.replace(generation.ENTRIES["squad"], tfds_name=None, paths=paths)


def _clinc150(domain: str) -> Entry:
  files = ["clinc150/data_full.json", "clinc150/domains.json"]
  splits = named("train", "test", validation="val")
  return Entry(
    None,
    partial(_read_intents, domain=domain),
    dict.fromkeys(splits, files),
    partial(generation.texts, inputs=["text"], target="intent"),
    Template("intent:"),
    ["accuracy"],
    for_heads=_CLASSIFY,
    pickers={split: partial(_of_split, split=name) for split, name in splits.items()},
    finds_labels=True,
  )


ENTRIES = (
  {f"amazon_{domain}": _amazon(domain) for domain in AMAZON}
  | {f"clinc150_{domain}": _clinc150(domain) for domain in CLINC150}
  | {f"sib200_{language}": _sib200(folder) for language, folder in SIB200.items()}
  | {f"xnli_{language}": _xnli(language) for language in SIB200}
  | {f"xquad_{language}": _xquad(language) for language in XQUAD}
)
