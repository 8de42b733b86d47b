"""Few-shot intents in domains never trained on: `python run.py OUT`.

Each score is kept in OUT, so the script can be stopped and run again.
"""

import csv
import gzip
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import optax
from matplotlib.figure import Figure
from tabulate import tabulate

import tlx
from tlx import data, meta, runs, tuning

# As `tlx meta-train` sets it.
LORA = tuning.LoRA(8, 16, ["*/query/kernel", "*/value/kernel"])
MODEL = "google-t5/t5-small"
HELD_OUT = {"validation": ["home", "travel"], "test": ["kitchen_and_dining", "work"]}
SHORT_STEPS, EPISODES = 100, {"validation": 160, "test": 400}
CANDIDATES = {
  "protonet": ("protonet", []),
  "maml": ("maml", []),
  "proto_maml": ("proto_maml", []),
  "anil": ("anil", []),
  "fomaml": ("fomaml", []),
  "maml, one rate of 1": ("maml", ["InnerLoop.rate = 1.0", "InnerLoop.rate_factors = None"]),
}
# What adapts, with which optimiser, for how many steps and at what rate.
FINE_TUNINGS = [
  ("lora", "sgd", 10, 1.0),
  ("lora", "adam", 10, 0.003),
  ("lora", "adam", 10, 0.03),
  ("full", "adam", 10, 0.001),
]


@dataclass(frozen=True)
class FineTuning(meta.MAML):
  """Never meta-trained, so it fine-tunes the pretrained model. Only its last step is scored."""

  curve = meta.Method.curve


def write_tables(out):
  folder = Path(os.environ["TLX_DATA_DIR"], "clinc150")
  rows = json.loads(gzip.decompress((folder / "data_full.json.gz").read_bytes()))
  domains = json.loads((folder / "domains.json").read_text())
  held_out = [name for names in HELD_OUT.values() for name in names]
  for split, names in (HELD_OUT | {"train": domains.keys() - held_out}).items():
    intents = {intent for name in names for intent in domains[name]}
    own = [row for part in ("train", "val", "test") for row in rows[part] if row[1] in intents]
    with (out / f"{split}.csv").open("w", newline="", encoding="utf-8") as file:
      csv.writer(file).writerows([("text", "intent"), *own])
  files = [out / f"{split}.csv" for split in ("train", "validation", "test")]
  return data.FewShot(data.labelled_table(files[0], "text", "intent", *files[1:]))


def main(out):
  out.mkdir(parents=True, exist_ok=True)
  episodes = write_tables(out)
  table = {"train": out / "train.csv", "input": "text", "target": "intent"}

  def score(name, split, make_model):
    if not (note := out / f"{name} on {split}.json").exists():
      note.write_text(json.dumps(make_model().evaluate(episodes, split, EPISODES[split])))
    return {"name": name} | json.loads(note.read_text())

  def meta_trained(name, split, **settings):
    def make_model():
      return tlx.load(tlx.meta_train(MODEL, **table, out=out / name, **settings), dtype="auto")

    return score(name, split, make_model)

  def untrained(name, split, method, tuner=None):
    run = runs.Run(episodes, MODEL, method=method, tuner=tuner)
    return score(name, split, lambda: tlx.load(run, dtype="auto"))

  def candidate(name):
    method, bindings = CANDIDATES[name]
    return meta_trained(name, "validation", method=method, steps=SHORT_STEPS, bindings=bindings)

  def fine_tuned(split, part, optimizer, steps, rate):
    method = FineTuning(meta.InnerLoop(steps, rate, getattr(optax, optimizer)))
    name = f"fine-tuning {part}, {optimizer}, {steps} steps at {rate}"
    return untrained(name, split, method, LORA if part == "lora" else None)

  def nearest_mean(split):
    return untrained("nearest class mean", split, meta.ProtoNet(), LORA)

  tunings = {each: fine_tuned("validation", *each) for each in FINE_TUNINGS}
  best = max(tunings, key=lambda each: tunings[each]["accuracy"])
  report(
    validation=[*map(candidate, CANDIDATES), *tunings.values(), nearest_mean("validation")],
    test=[meta_trained("default", "test"), fine_tuned("test", *best), nearest_mean("test")],
  )


def report(**splits):
  figure = Figure(figsize=(8, 5), layout="constrained")
  panels = figure.subplots(2, sharex=True, height_ratios=list(map(len, splits.values())))
  for axes, (split, rows) in zip(panels, splits.items(), strict=True):
    scores = [(row["name"], row["accuracy"], row["accuracy_interval"]) for row in rows]
    print(tabulate(scores, [split, "Accuracy", "±"], tablefmt="github", floatfmt=".3f"))
    names, accuracies, intervals = zip(*reversed(scores), strict=True)
    axes.errorbar(accuracies, names, xerr=intervals, fmt="o", markersize=4)
    axes.set(title=f"The {split} domains", ylim=(-0.6, len(rows) - 0.4))
    axes.grid(axis="x", alpha=0.3)
  axes.set(xlabel="5-way 1-shot accuracy, with its 95% interval")
  figure.savefig(Path(__file__).with_name("accuracy.png"), dpi=100)


if __name__ == "__main__":
  main(Path(sys.argv[1]))
