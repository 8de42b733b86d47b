"""Learns rates, example weights and task weights against a validation loss: `python run.py OUT`."""

import gzip
import os
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from tabulate import tabulate

import tlx
from tlx import data, meta, models, runs, tuning

TRAIN, VALIDATION, INNER_STEPS = 1000, 1000, 50


def noisy_digits():
  """MNIST with half of its training labels replaced by wrong ones, and which those are."""
  folder = Path(os.environ["TLX_DATA_DIR"], "mnist")
  images, labels = (
    np.frombuffer(gzip.decompress((folder / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8)
    for name in ("images-idx3", "labels-idx1")
  )
  images, labels, rng = images[16:].reshape(-1, 784), labels[8:], np.random.default_rng(0)
  train, validation, _ = np.split(rng.permutation(len(labels)), [TRAIN, TRAIN + VALIDATION])
  wrong = rng.permutation(TRAIN) < TRAIN // 2
  noisy = (labels[train] + wrong * rng.integers(1, 10, TRAIN)) % 10
  splits = (images[train], noisy), (images[validation], labels[validation])
  return data.labelled_arrays(*splits), wrong


def before_and_after(name, run, result, episodes):
  before = tlx.load(run).evaluate(run.data, count=episodes)
  return [
    name,
    *(f"{each[key]:.3f}" for key in ("loss", "accuracy") for each in (before, result.metrics)),
  ]


def main(out):
  digits, wrong = noisy_digits()
  trials, table = data.Trials(digits, INNER_STEPS, batch_size=100, queries=500), []
  for learn, outer_rate in [("rates", 0.1), ("rates", 0.02), ("examples", 0.1)]:
    run = runs.Run(
      trials,
      network=models.Perceptron((32,)),
      method=meta.Hyperparameters(meta.InnerLoop(INNER_STEPS, 0.3), learn=[learn]),
      steps=200,
      batch_size=1,
      learning_rate=outer_rate,
      eval_examples=20,
    )
    result = tlx.train(run, out / f"{learn} at {outer_rate}")
    table.append(before_and_after(f"MNIST, {learn}, at {outer_rate}", run, result, 20))
  weights = run.method.values(tlx.load(result).params)["examples"]
  print(f"A low weight finds a wrong label with an AUC of {roc_auc_score(wrong, -weights):.3f}.")

  tasks = data.Mixture(data.builtins(["sst2", "mrpc", "cola"]))
  run = runs.Run(
    data.Trials(tasks, batches=2, batch_size=4, queries=16, target="sst2"),
    "google/flan-t5-small",
    tuner=tuning.LoRA(8, 16, ["*/query/kernel", "*/value/kernel"]),
    method=meta.Hyperparameters(meta.InnerLoop(2, 0.03), learn=["tasks"]),
    steps=30,
    batch_size=1,
    learning_rate=0.2,
    dropout=0.0,
    input_length=64,
    eval_examples=16,
  )
  result = tlx.train(run, out / "tasks")
  table.append(before_and_after("GLUE, tasks", run, result, 16))
  print({name: round(value, 2) for name, value in result.metrics.items() if "share/" in name})
  print(tabulate(table, ["Learnt", "Loss before", "after", "Accuracy before", "after"], "github"))


if __name__ == "__main__":
  main(Path(sys.argv[1]))
