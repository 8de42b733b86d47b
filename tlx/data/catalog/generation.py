"""The tasks whose answers are free text: SQuAD, translation and summaries."""

from collections.abc import Sequence
from functools import partial

from tlx.data import public_files, squad
from tlx.data.annotated import question_example
from tlx.data.catalog.entry import Entry, named
from tlx.data.examples import Example
from tlx.data.public_files import Row
from tlx.data.tables import json_records
from tlx.models.usage import Template, space_punctuation


def texts(row: Row, inputs: Sequence[str], target: str) -> Example:
  return Example([row[name] for name in inputs], [row[target]])


def _squad(row: Row) -> Example:
  answers = [space_punctuation(text) for text in row["answers"]["text"]]
  return Example([row["question"], row["context"]], answers)


def _scitldr(row: Row) -> Example:
  return Example([" ".join(map(str.strip, row["source"]))], row["target"])


def _translation(tfds_name: str | None, folder: str, language: str, **stems: str) -> Entry:
  name = {"de": "German", "fr": "French", "ro": "Romanian"}[language]
  return Entry(
    tfds_name,
    partial(public_files.aligned_lines, fields=("en", language)),
    {
      split: [f"{folder}/{stem}.en", f"{folder}/{stem}.{language}"] for split, stem in stems.items()
    },
    partial(texts, inputs=["en"], target=language),
    Template(f"translate English to {name}:"),
    ["bleu"],
  )


_WMT = {"train": "train", "validation": "newstest2013", "test": "newstest2014"}
_MULTI30K = {"train": "train", "validation": "val", "test": "test_2016_flickr"}
_SUMMARIZE = Template("summarize:")

ENTRIES = {
  "squad": Entry(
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
  "cnn_dailymail": Entry(
    "cnn_dailymail",
    partial(public_files.aligned_lines, fields=("article", "highlights")),
    {
      split: [f"cnn_dailymail/{stem}.source", f"cnn_dailymail/{stem}.target"]
      for split, stem in named("train", "test", validation="val").items()
    },
    partial(texts, inputs=["article"], target="highlights"),
    _SUMMARIZE,
    ["rouge"],
  ),
  "scitldr": Entry(
    None,
    json_records,
    {s: [f"scitldr/{stem}.jsonl"] for s, stem in named("train", "test", validation="dev").items()},
    _scitldr,
    _SUMMARIZE,
    ["rouge"],
  ),
}
