"""Frozen features, fine-tuning and no pre-training, at several training-set sizes.

Finished runs are not repeated, so tasks can be split over processes and then drawn together.
"""

import argparse
import csv
import json
import os
from pathlib import Path

import numpy as np
from tabulate import tabulate

import tlx
from tlx import data
from tlx.data import conll

MODEL = "distilbert/distilbert-base-uncased"
SIZES = (100, 500, 2000)
METHODS = {
  "fine-tuning": {},
  "frozen features": {"tuning": "frozen"},
  "no pre-training": {"from_scratch": True, "learning_rate": 0.003},
}
TASKS = {"mrpc": ("MRPC", "f1"), "cola": ("CoLA", "matthews"), "wnut17": ("WNUT-17", "f1")}


def subset(rows, size):
  """Each smaller one is a part of the larger."""
  return [rows[index] for index in np.sort(np.random.default_rng(0).permutation(len(rows))[:size])]


def files_for(task, size, out):
  """The options that name a training file of that size, and its number of rows."""
  if task == "wnut17":
    folder, path = Path(os.environ["TLX_DATA_DIR"], task), out / f"{task}-{size}.conll"
    sentences = subset(list(conll.read(folder / "wnut17train.conll")), size)
    path.write_text("".join("\n".join(each.lines) + "\n\n" for each in sentences), "utf-8")
    return {"train": path, "eval": folder / "emerging.test.annotated"}, len(sentences)
  source = data.builtin(task)
  options = {"input": list(source.template.fields), "target": "label"}
  for name, split, kept in (("eval", "validation", None), ("train", "train", size)):
    rows = subset(list(source.rows(split)), kept)
    options[name] = out / f"{task}-{split}-{kept}.csv"
    with options[name].open("w", newline="", encoding="utf-8") as file:
      cells = ([*row.texts, source.labels.index(row.answers[0])] for row in rows)
      csv.writer(file).writerows([[*options["input"], "label"], *cells])
  return options, len(rows)


def curves(task, out):
  """For each size, each method's metrics."""
  found = {}
  for size in SIZES[::-1]:
    options, count = files_for(task, size, out)
    for number, (method, own) in enumerate(METHODS.items()):
      results = (run := out / f"{task}-{count}-{number}") / "results.json"
      if not results.exists():
        tlx.finetune(MODEL, out=run, **options, **own)
      found.setdefault(count, {})[method] = json.loads(results.read_text())
  return dict(sorted(found.items()))


def draw(results, path):
  import matplotlib.pyplot as plt

  figure, panels = plt.subplots(1, len(results), figsize=(10, 3.2), layout="constrained")
  for panel, (task, by_size) in zip(panels, results.items(), strict=True):
    title, metric = TASKS[task]
    for method, marker in zip(METHODS, "os^", strict=True):
      scores = [each[method][metric] for each in by_size.values()]
      panel.plot(list(by_size), scores, marker=marker, label=method)
    panel.set(title=title, xscale="log", xlabel="training examples", ylabel=metric)
    panel.set_xticks(list(by_size), [f"{size:,}" for size in by_size])
    panel.minorticks_off()
    panel.grid(alpha=0.3)
  figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
  figure.savefig(path, dpi=110)


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=Path)
  parser.add_argument("tasks", nargs="*", default=list(TASKS))
  args = parser.parse_args()
  args.out.mkdir(parents=True, exist_ok=True)
  results = {task: curves(task, args.out) for task in args.tasks}
  rows = [
    [f"{TASKS[task][0]}, {TASKS[task][1]}", size, *(own[m][TASKS[task][1]] for m in METHODS)]
    for task, by_size in results.items()
    for size, own in by_size.items()
  ]
  print(tabulate(rows, ["task", "examples", *METHODS], tablefmt="github", floatfmt=".3f"))
  if len(results) > 1:
    draw(results, args.out / "figure.png")
