"""Compares optimisers and rates under a task head, on validation data."""

import argparse
import csv
import os
from pathlib import Path

import numpy as np
from tabulate import tabulate

import tlx
from tlx import data
from tlx.data.tables import read_columns

DISTILBERT = "distilbert/distilbert-base-uncased"
ADAFACTOR = [("adafactor", 1e-3), ("adafactor", 3e-3)]
STUDIES = {
  "distilbert-banking77": (DISTILBERT, [*ADAFACTOR, ("adamw", 5e-5)]),
  "distilbert-wnut17": (DISTILBERT, [*ADAFACTOR, ("adamw", 5e-5)]),
  "roberta-cola": ("FacebookAI/roberta-base", ADAFACTOR),
  "gpt2-banking77": ("openai-community/gpt2", ADAFACTOR),
}


def held_out(name, rows, out):
  """A thousand of the training rows are the validation set."""
  parts = np.split(np.random.default_rng(0).permutation(len(rows)), [1000])
  files = {"eval": out / f"{name}-dev.csv", "train": out / f"{name}-train.csv"}
  for path, part in zip(files.values(), parts, strict=True):
    with path.open("w", newline="", encoding="utf-8") as file:
      csv.writer(file).writerows([("text", "label"), *(rows[index] for index in part)])
  return files | {"input": "text", "target": "label"}


def options_for(task, out):
  """And the metric that counts."""
  folder = Path(os.environ["TLX_DATA_DIR"], task)
  if task == "wnut17":
    files = {"train": folder / "wnut17train.conll", "eval": folder / "emerging.dev.conll"}
    return files | {"steps": 100}, "f1"
  if task == "cola":
    rows = [(*row.texts, *row.answers) for row in data.builtin(task).rows("train")]
    return held_out(task, rows, out) | {"steps": 100}, "matthews"
  rows = list(read_columns(folder / "train.csv", ["text", "category"]))
  return held_out(task, rows, out) | {"steps": 200}, "accuracy"


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=Path)
  parser.add_argument("studies", nargs="*", default=list(STUDIES))
  args = parser.parse_args()
  args.out.mkdir(parents=True, exist_ok=True)
  table = []
  for study in args.studies:
    (model, settings), (options, metric) = (
      STUDIES[study],
      options_for(study.split("-")[1], args.out),
    )
    table.append({"study": f"{study}, {metric}"})
    for name, rate in settings:
      options |= {"bindings": [f"Run.optimizer = @{name}"], "learning_rate": rate}
      run = tlx.finetune(model, out=args.out / f"{study}-{name}-{rate:g}", **options)
      table[-1][f"{name} {rate:g}"] = run.metrics[metric]
  print(tabulate(table, "keys", tablefmt="github", floatfmt=".3f"))
