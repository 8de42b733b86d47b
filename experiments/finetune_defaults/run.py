"""Compares optimisers and rates for `tlx finetune` on validation data.

BANKING77 has no validation set, so a tenth of its training file is held out. Its test file is
not read.
"""

import csv
import os
import sys
from pathlib import Path

import numpy as np

import tlx
from tlx.data.tables import read_columns

SETTINGS = [
  ("adamw", 3e-4),
  ("adamw", 1e-3),
  ("adamw", 3e-3),
  ("adafactor", 3e-3),
  ("adafactor", 1e-2),
]


def split_banking77(data, out):
  rows = list(read_columns(data / "banking77/train.csv", ["text", "category"]))
  order = np.random.default_rng(0).permutation(len(rows))
  for name, indices in (("validation", order[:1000]), ("train", order[1000:])):
    with (out / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
      csv.writer(file).writerows([("text", "category"), *(rows[i] for i in indices)])
  return {"train": out / "train.csv", "eval": out / "validation.csv"}


def main(out, names):
  data = Path(os.environ["TLX_DATA_DIR"])
  out.mkdir(parents=True, exist_ok=True)
  topics = data / "sib200/eng_Latn"
  by_category = {"input": "text", "target": "category"}
  sst2 = {"train": data / "glue/SST-2/train.tsv.gz", "eval": data / "glue/SST-2/dev.tsv"}
  jobs = {
    "banking77": split_banking77(data, out) | by_category | {"steps": 300},
    "sib200": {"train": topics / "train.tsv", "eval": topics / "dev.tsv"} | by_category,
    "sst2": sst2 | {"input": "sentence", "target": "label", "steps": 100},
    "sst2-long": sst2 | {"input": "sentence", "target": "label", "steps": 1200},
  }
  for name in names or jobs:
    for optimizer, rate in SETTINGS[-2:] if name.endswith("long") else SETTINGS:
      run = tlx.finetune(
        "google-t5/t5-small",
        out=out / f"{name}-{optimizer}-{rate}",
        learning_rate=rate,
        bindings=[f"Run.optimizer = @{optimizer}"],
        **jobs[name],
      )
      print(name, optimizer, rate, run.metrics, flush=True)


if __name__ == "__main__":
  main(Path(sys.argv[1]), sys.argv[2:])
