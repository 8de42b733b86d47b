"""Does one task help another?"""

from common import ENCODER, SMALL_RUNS, T5, seeded, shown, side_by_side, table

import tlx
from tlx import data, multitask
from tlx.runs import Run

GLUE = {"sst2": "accuracy", "mrpc": "accuracy", "stsb": "pearson", "qqp_subset": "accuracy"}
SIZES = SMALL_RUNS | {"steps": 60, "input_length": 64, "eval_examples": 300, "learning_rate": 2e-4}


def glue(out, seeds):
  return tlx.transfer(ENCODER, task=list(GLUE), how="with", out=out, seeds=seeds, **SIZES)


def balances(out, seeds):
  mixture, sizes = data.Mixture(data.builtins(list(GLUE)), data.equal), SIZES | {"batch_size": 32}
  found = {
    kind.__name__: seeded(
      Run(mixture, ENCODER, balance=kind(), **sizes), out / kind.__name__, seeds
    )
    for kind in (multitask.Shares, multitask.Uncertainty, multitask.PCGrad)
  }
  return side_by_side(found, [f"{task}/{metric}" for task, metric in GLUE.items()])


def instructions(out, seeds):
  tasks = data.instruction_tasks(["sentiment", "topic"])
  held_out = [task for task in tasks if task.name in ("amazon_kitchen", "sib200_en")]
  trained = [data.views.only_trained(task) for task in tasks if task.source("train")]
  mixture = data.Mixture([*trained, *held_out], lambda sizes: data.proportional(sizes, cap=3000))
  run = Run(mixture, T5, steps=200, batch_size=16, input_length=64, eval_examples=60)
  before = tlx.eval(tlx.load(T5, input_length=64), task=data.Mixture(held_out), examples=60)
  after = seeded(run, out, seeds)
  names = [name for name in before if name.endswith("accuracy")]
  rows = [[name, f"{before[name]:.3f}", shown([own[name] for own in after])] for name in names]
  return table(rows, ["", "before", "after"])
