"""Every method on Omniglot, 5-way 1-shot: `python run.py OUT [NAME ...]`.

`converged` is `runs/omniglot.gin` as it stands. The others each get five minutes of training, for
as many steps as a short trial says will fit. Each row is kept in OUT.
"""

import json
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from tabulate import tabulate

import tlx
from tlx import data

SECONDS, TEST_EPISODES = 300, 2000
# A packaged method, and what it changes of `runs/omniglot.gin`.
ROWS = {
  "converged": ("maml", []),
  "ProtoNet": ("protonet", []),
  "Meta-SGD": ("meta_sgd", ["InnerLoop.eval_steps = 1"]),
  "First-order MAML": ("fomaml", []),
  "Reptile": (
    "reptile",
    [
      "InnerLoop.steps = 3",
      "InnerLoop.eval_steps = 10",
      "InnerLoop.rate = 0.1",
      "Run.batch_size = 5",
      "Run.optimizer = @optax.sgd",
      "Run.learning_rate = 1.0",
    ],
  ),
  "MAML++": ("maml_plus_plus", ["InnerLoop.steps = 3", "Run.batch_size = 8"]),
  "SNAIL": ("snail", ["SNAIL.width = 32", "Run.learning_rate = 0.001"]),
  "MANN": ("mann", ["MANN.hidden = 100", "MANN.slots = 24", "Run.learning_rate = 0.001"]),
  "iMAML": (
    "imaml",
    [
      "InnerLoop.steps = 10",
      "InnerLoop.eval_steps = 10",
      "InnerLoop.rate = 0.2",
      "Implicit.strength = 0.5",
      "Implicit.solver_steps = 2",
      "Run.batch_size = 8",
      "Run.clip_norm = 1.0",
    ],
  ),
  "LSTM optimiser": (
    "lstm",
    ["LSTMOptimizer.hidden = 4", "InnerLoop.eval_steps = 1", "Run.batch_size = 8"],
  ),
  "ANIL": ("anil", []),
  "Matching network": ("matching", []),
  "Semi-supervised ProtoNet": ("semi_protonet", ["Run.batch_size = 8"]),
  "Proto-MAML": ("proto_maml", ["InnerLoop.rate = 0.05"]),
}
HEADER = "from __gin__ import dynamic_registration\nimport optax\ninclude 'runs/omniglot.gin'\n"


def logged(run):
  return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def train(name, out):
  method, bindings = ROWS[name]
  with tempfile.TemporaryDirectory() as scratch:
    config = Path(scratch, "run.gin")
    config.write_text(f"{HEADER}include 'meta/{method}.gin'\n")
    if name == "converged":
      return tlx.train(config, out / name)
    trial = tlx.train(
      config, Path(scratch, "trial"), bindings, steps=40, log_every=20, eval_examples=2
    )
    steps = round(SECONDS / logged(trial)[-1]["seconds_per_step"])
    return tlx.train(config, out / name, bindings, steps=steps, eval_examples=2)


def measure(name, out, characters):
  run = train(name, out)
  rows, model = logged(run), tlx.load(run)
  episodes = data.FewShot(characters, queries=1, unlabelled=5 * name.startswith("Semi"))
  return {
    "steps": rows[-1]["step"],
    "minutes": (rows[-1]["seconds"] - rows[0]["seconds"]) / 60,
    "curve": [(row["seconds"] - rows[0]["seconds"], row["accuracy"]) for row in rows[1:]],
    "tests": [model.evaluate(episodes, "test", TEST_EPISODES, shared) for shared in (True, False)],
  }


def report(results):
  def cell(scores):
    return f"{100 * scores['accuracy']:.1f} ± {100 * scores['accuracy_interval']:.1f}"

  order = sorted(results, key=lambda name: -results[name]["tests"][0]["accuracy"])
  table = [
    (name, results[name]["steps"], results[name]["minutes"], *map(cell, results[name]["tests"]))
    for name in order
  ]
  headers = ["Method", "Steps", "Minutes", "Transductive", "Not transductive"]
  print(tabulate(table, headers, tablefmt="github", floatfmt=".1f", intfmt=","))

  figure = Figure(figsize=(8, 4.5), layout="constrained")
  axes = figure.subplots()
  for number, name in enumerate(order):
    seconds, accuracy = zip(*results[name]["curve"], strict=True)
    label = "MAML to convergence" if name == "converged" else name
    axes.plot(seconds, [100 * (1 - a) for a in accuracy], "--" if number > 9 else "-", label=label)
  axes.set(xscale="log", yscale="log", xlabel="Seconds", ylabel="Error on training episodes, %")
  figure.legend(loc="outside right", frameon=False)
  figure.savefig(Path(__file__).with_name("training.png"), dpi=100)


def main(out, names):
  out.mkdir(parents=True, exist_ok=True)
  for name in names or ROWS:
    if not (note := out / f"{name}.json").exists():
      note.write_text(json.dumps(measure(name, out, data.omniglot())))
  report({note.stem: json.loads(note.read_text()) for note in out.glob("*.json")})


if __name__ == "__main__":
  main(Path(sys.argv[1]), sys.argv[2:])
