"""A short run of each head, objective and way of prompting on real data, with small models."""

import argparse
import csv
import gzip
import json
import os
from pathlib import Path

import numpy as np

import tlx
from tlx.data import conll
from tlx.data.tables import read_columns

DATA = Path(os.environ["TLX_DATA_DIR"])
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SST2 = {
  "data": DATA / "glue/SST-2/dev.tsv",
  "input": "sentence",
  "target": "label",
  "examples": 300,
}
SST2 |= {"prompt": "Review: {sentence}\nIt was {label}.", "labels": {0: "terrible", 1: "great"}}
TOPICS = {"input": "text", "target": "category"}


def write(path, header, rows):
  with path.open("w", newline="", encoding="utf-8") as file:
    csv.writer(file).writerows([header, *rows])
  return path


def qa(out):
  """Trains on 40 of SQuAD dev's articles, without XQuAD's paragraphs, and tests on the other 8."""
  articles = json.loads(gzip.decompress((DATA / "squad/dev-v1.1.json.gz").read_bytes()))["data"]
  xquad = json.loads((DATA / "xquad/xquad.en.json").read_bytes())["data"]
  taken = {q["id"] for article in xquad for each in article["paragraphs"] for q in each["qas"]}
  for article in articles[8:]:
    own = article["paragraphs"]
    article["paragraphs"] = [each for each in own if taken.isdisjoint(q["id"] for q in each["qas"])]
  files = {"train": out / "squad-train.json", "eval": out / "squad-test.json"}
  for path, own in zip(files.values(), (articles[8:], articles[:8]), strict=True):
    path.write_text(json.dumps({"data": own}))
  return tlx.finetune(
    MINILM, **files, out=out / "qa", steps=300, batch_size=16, eval_examples=500
  ).metrics


def choose(out):
  lines = (DATA / "swag_codah/codah_full_data.tsv").read_text("utf-8").splitlines()
  rows = np.random.default_rng(0).permutation([line.split("\t")[1:] for line in lines]).tolist()
  header = ["start", "ending0", "ending1", "ending2", "ending3", "label"]
  files = {
    "train": write(out / "codah-train.csv", header, rows[500:]),
    "eval": write(out / "codah-test.csv", header, rows[:500]),
  }
  return tlx.finetune(
    MINILM, **files, input=header[:-1], target="label", out=out / "choose", steps=100
  ).metrics


def regress(out):
  files = {"train": DATA / "glue/STS-B/train.tsv", "eval": DATA / "glue/STS-B/dev.tsv"}
  columns = {"input": ["sentence1", "sentence2"], "target": "score"}
  return tlx.finetune(MINILM, **files, **columns, out=out / "regress", steps=200).metrics


def multilabel(out):
  """Which kinds of entity a sentence names."""
  files = {}
  for name, split in (("train", "dev"), ("eval", "test")):
    rows = [
      (" ".join(each.words), "|".join(sorted({tag[2:] for tag in each.tags} - {""})))
      for each in conll.read(DATA / f"uner/en_ewt-ud-{split}.iob2")
    ]
    files[name] = write(out / f"kinds-{name}.csv", ["text", "kinds"], rows)
  return tlx.finetune(
    MINILM, **files, input="text", target="kinds", out=out / "multilabel", steps=300
  ).metrics


def generate(out):
  files = {"train": DATA / "sib200/eng_Latn/train.tsv", "eval": DATA / "sib200/eng_Latn/dev.tsv"}
  options = {"head": "generate", "steps": 80, "batch_size": 16}
  return tlx.finetune(
    "distilbert/distilgpt2", **files, **TOPICS, **options, out=out / "generate"
  ).metrics


def from_scratch(out):
  texts = {
    "text": DATA / "wikitext-2/wiki.test.tokens.gz",
    "eval": DATA / "wikitext-2/wiki.valid.tokens.gz",
  }
  options = {"from_scratch": True, "steps": 100, "input_length": 64, "eval_examples": 100}
  sizes = ("bert-tiny", "llama-tiny", "bart-tiny")
  return {
    size: tlx.pretrain(size, **texts, **options, out=out / size).metrics["loss"] for size in sizes
  }


def prompts(out):
  rows = list(read_columns(DATA / "glue/SST-2/train.tsv.gz", ["sentence", "label"]))
  shots = write(out / "shots.csv", ["sentence", "label"], rows[:4])
  gpt2, bert = (
    tlx.load(name, dtype="auto")
    for name in ("openai-community/gpt2", "distilbert/distilbert-base-uncased")
  )
  return {
    "gpt2": tlx.eval(gpt2, **SST2)["accuracy"],
    "gpt2, 4 shots": tlx.eval(gpt2, **SST2, shots=shots)["accuracy"],
    "distilbert": tlx.eval(bert, **SST2)["accuracy"],
  }


def entailment(out):
  model = tlx.load("facebook/bart-large-mnli", dtype="auto")
  return tlx.eval(model, data=DATA / "sib200/eng_Latn/dev.tsv", **TOPICS)


def closed_book(out):
  options = {"data": DATA / "squad/dev-v1.1.json.gz", "examples": 100, "max_new_tokens": 16}
  model = tlx.load("google/flan-t5-small")
  return {
    "closed": tlx.eval(model, **options, input="question")["f1"],
    "open": tlx.eval(model, **options)["f1"],
  }


if __name__ == "__main__":
  every = (
    regress,
    multilabel,
    choose,
    generate,
    from_scratch,
    prompts,
    closed_book,
    entailment,
    qa,
  )
  parts = {part.__name__: part for part in every}
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=Path)
  parser.add_argument("parts", nargs="*", default=list(parts))
  args = parser.parse_args()
  args.out.mkdir(parents=True, exist_ok=True)
  for name in args.parts:
    print(name, json.dumps(parts[name](args.out)), flush=True)
