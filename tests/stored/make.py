"""Writes a small run, an adapter over it and their answers: `python -m tests.stored.make FOLDER`.

Make one for each new format, and never make an old one again.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import tlx
from tests.families import tokenizer_for
from tests.helpers import random_model, sentiment_rows, write_csv
from tlx.models import T5

TEXTS, LABELS = ["the film 70 was good", "the film 71 was bad"], ["Yes", "no"]
CONFIG = """from __gin__ import dynamic_registration
from tlx import data
from tlx import runs

data.table_task:
  train = 'reviews.csv'
  inputs = ['text']
  target = 'label'

runs.Run:
  data = @data.table_task()
  model = 'start'
  steps = 40
  batch_size = 8
  learning_rate = 0.1
  dtype = 'float32'
"""

if __name__ == "__main__":
  out, small = Path(sys.argv[1]).absolute(), T5(192, 8, 16, 2, 4, 1, 1)
  with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    tlx.export(random_model(small, tokenizer_for("t5")), "start")
    write_csv(Path("reviews.csv"), [("text", "label"), *sentiment_rows(32)])
    Path("run.gin").write_text(CONFIG)
    tlx.train("run.gin", "run")
    lora = ["include 'tuning/lora.gin'", "LoRA.rank = 2", "Run.model = 'run'"]
    shutil.copy(tlx.train("run.gin", "lora", lora).folder / "adapter.safetensors", ".")
    scores = {x: tlx.score(x, TEXTS, LABELS).tolist() for x in ("run", "adapter.safetensors")}
    Path("scores.json").write_text(json.dumps(scores))
    shutil.copytree(".", out, ignore=shutil.ignore_patterns("lora", "run.gin", "tensorboard"))
