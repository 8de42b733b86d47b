"""Continual learning on MNIST and CLINC150. Finished runs are not repeated.

Where a method has several settings, the first seed's validation accuracy picks one. The table has
its test accuracy over the seeds.
"""

import argparse
import dataclasses
import json
from pathlib import Path

from tabulate import tabulate

import tlx
from tlx import continual as c
from tlx import data, models, tuning
from tlx.runs import Run
from tlx.studies.estimates import mean_of


def each(kind, *values):
  return [{"continual": kind(value)} for value in values]


def mnist_methods(setting):
  return {
    "Plain": [{}],
    "EWC": each(c.EWC, 1e2, 1e4, 1e6),
    "MAS": each(c.MAS, 0.01, 1.0, 100.0),
    "LwF": each(c.LwF, 1.0, 10.0),
    "LUCIR's term": each(c.LUCIR, 5.0),
    "PODNet's terms": each(c.PODNet, 3.0),
    "Own weights" if setting == "task" else "Key-value memory": [
      {"continual": c.OwnWeights() if setting == "task" else c.KeyValueMemory(2048)}
    ],
    "Rehearsal": each(c.Rehearsal, 1000),
    "Joint": [{"continual": c.Joint()}],
  }


def mnist(kind, setting):
  digits, is_split = data.mnist(), kind == "split"
  tasks = data.by_classes(digits, 2, setting == "domain") if is_split else data.permuted(digits, 5)
  sizes = {"steps": 200, "batch_size": 128, "learning_rate": 1e-3, "log_every": 100}
  network = models.Perceptron((400, 400))
  return Run(data.TaskSequence(tasks, setting), network=network, **sizes), mnist_methods(setting)


def clinc150():
  frozen = {"tuner": tuning.HeadOnly(), "learning_rate": 0.01}
  methods = {
    "Plain": [{}],
    "Joint": [{"continual": c.Joint()}],
    "Rehearsal": each(c.Rehearsal, 1500),
    "Key-value memory, frozen encoder": [
      frozen | {"continual": c.KeyValueMemory(), "dropout": 0.0}
    ],
    "Own classes, frozen encoder": [frozen | {"continual": c.OwnClasses()}],
    "L2P": [{"tuner": tuning.PromptPool(2), "continual": c.OwnClasses(), "learning_rate": 0.01}],
    "EWC": [{"continual": c.EWC(examples=128)}],
    "LwF": [{"continual": c.LwF()}],
  }
  sizes = {"steps": 100, "learning_rate": 3e-4, "mean_pooled": True}
  sequence = data.TaskSequence(data.builtins("clinc150"))
  return Run(sequence, "sentence-transformers/all-MiniLM-L6-v2", **sizes), methods


STUDIES = {
  "split-class": lambda: mnist("split", "class"),
  "split-domain": lambda: mnist("split", "domain"),
  "split-task": lambda: mnist("split", "task"),
  "permuted-domain": lambda: mnist("permuted", "domain"),
  "clinc150": clinc150,
}


def results(run, folder):
  if not (folder / "results.json").exists():
    tlx.train(run, folder, keep_checkpoints=1)
  return json.loads((folder / "results.json").read_text())


def row(run, name, options, out, seeds):
  runs = [dataclasses.replace(run, **own) for own in options]
  if len(runs) > 1:
    tried = [results(own, out / f"{name}-try{n}")["accuracy"] for n, own in enumerate(runs)]
    runs = [runs[tried.index(max(tried))]]
  tested = dataclasses.replace(runs[0], data=dataclasses.replace(run.data, split="test"))
  found = [results(dataclasses.replace(tested, seed=s), out / f"{name}-{s}") for s in range(seeds)]
  cells = {"method": name, "strength": getattr(tested.continual, "strength", None)}
  for metric in ("accuracy", "forgetting", "backward_transfer", "forward_transfer"):
    value, interval = mean_of([own[metric] for own in found])
    cells[metric] = f"{value:.3f}" + (f" ± {interval:.3f}" if seeds > 1 else "")
  return cells


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=Path)
  parser.add_argument("studies", nargs="*", default=list(STUDIES))
  parser.add_argument("--seeds", type=int, default=3)
  parser.add_argument("--only", nargs="+", metavar="METHOD")
  args = parser.parse_args()
  for study in args.studies:
    run, methods = STUDIES[study]()
    chosen = args.only or methods
    rows = [row(run, name, methods[name], args.out / study, args.seeds) for name in chosen]
    print(study, tabulate(rows, "keys", "github", disable_numparse=True), sep="\n\n", flush=True)
