"""Times an EWC step in tlx and in PyTorch, in turn. Run it on an idle machine."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from compare import PEER, PEER_ALLOCATOR, ROOT, measure
from tabulate import tabulate

STEPS = {"perceptron": 1000, "t5": 30}


def train(workload, folder):
  """Both tasks are all the data, so that batches are like the peer's."""
  import tlx
  from tlx import continual, data, models, training
  from tlx.runs import Run
  from tlx.training.reporting import logged_rows

  steps = STEPS[workload]
  if workload == "t5":
    files = folder / "banking77/train.csv", folder / "banking77/test.csv"
    task = data.table_task(files[0], "text", "category", files[1], metrics=())
    run = Run(data.TaskSequence({"a": task, "b": task}, metric="loss"), head="generate")
  else:
    sequence = data.TaskSequence(data.permuted(data.mnist(), 2), "domain")
    run = Run(sequence, network=models.Perceptron((400, 400)), batch_size=128, log_every=100)
  settings = {"optimizer": training.adamw, "learning_rate": 1e-4, "eval_examples": 2}
  with tempfile.TemporaryDirectory() as out:
    tlx.train(run, out, steps=steps, continual=continual.EWC(examples=2), **settings)
    rows = [row for row in logged_rows(Path(out)) if row["step"] > steps]
  print(statistics.median(row["tokens_per_second"] for row in rows))


def compare(workload, folder):
  output, _, memory = measure([sys.executable, __file__, workload, "--only-tlx"])
  row = {"workload": workload, "tlx": float(output), "tlx MiB": memory}
  peer = [PEER[0], ROOT / "benchmarks/ewc_torch.py", workload, "--data", folder]
  for name, options in {"fused": [], "autograd": ["--autograd"]}.items():
    output, _, memory = measure([*peer, "--steps", STEPS[workload], *options], **PEER_ALLOCATOR)
    speed = json.loads(output)["tokens"] / json.loads(output)["seconds"]
    row |= {name: speed, f"{name} ratio": row["tlx"] / speed, f"{name} MiB": memory}
  return row


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("workloads", nargs="*", default=list(STEPS))
  parser.add_argument("--only-tlx", action="store_true", help=argparse.SUPPRESS)
  args = parser.parse_args()
  data_dir = Path(os.environ["TLX_DATA_DIR"])
  if args.only_tlx:
    train(*args.workloads, data_dir)
  else:
    print(tabulate([compare(each, data_dir) for each in args.workloads], "keys", "github", ".5g"))
