"""What the studies share."""

import dataclasses
import json

from tabulate import tabulate

import tlx
from tlx.studies.estimates import mean_of

ENCODER, T5 = "sentence-transformers/all-MiniLM-L6-v2", "google-t5/t5-small"
SMALL_RUNS = {"mean_pooled": True, "frozen": "*embedding/*", "batch_size": 16}


def results(run, folder):
  if not (folder / "results.json").exists():
    tlx.train(run, folder, keep_checkpoints=1)
  return json.loads((folder / "results.json").read_text())


def shown(values):
  mean, interval = mean_of(values)
  return f"{mean:.3f}" + (f" ± {interval:.3f}" if interval is not None else "")


def table(rows, headers):
  return tabulate(rows, headers, "github", disable_numparse=True)


def side_by_side(found, metrics):
  """A row for each name in `found`, which has the results of each seed."""
  rows = [
    [name, *(shown([own[metric] for own in seeds]) for metric in metrics)]
    for name, seeds in found.items()
  ]
  return table(rows, ["", *metrics])


def seeded(run, folder, seeds):
  return [results(dataclasses.replace(run, seed=s), folder / str(s)) for s in range(seeds)]
