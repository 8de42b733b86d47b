"""Times meta-steps in tlx and PyTorch in turn, and measures memory. Run it on an idle machine.

tlx is timed through `tlx.train`, from drawing episodes to logging, in a process of its own.
"""

import argparse
import dataclasses
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from compare import PEER, PEER_ALLOCATOR, ROOT, measure
from tabulate import tabulate

TORCH = [PEER[0], ROOT / "benchmarks/meta_torch.py"]
# For Omniglot, each peer has the faster of its two precisions.
PEERS = {
  "omniglot": [("omniglot-func", "bfloat16"), ("omniglot-higher", "float32")],
  "t5-all": [("t5-all", "bfloat16"), ("t5-all", "float32")],
  "t5-lora": [("t5-lora", "bfloat16"), ("t5-lora", "float32")],
}


@dataclasses.dataclass
class RandomText:
  """10 + 10 examples with 4 target tokens, all of one length so that neither side has padding."""

  length: int

  def open(self, split, layout):
    from tlx import data
    from tlx.core.episodes import TEXT, Spec

    def batch(rng):
      tokens = {
        "input": rng.integers(3, 32000, (10, self.length)),
        "target": rng.integers(3, 32000, (10, 4)),
      }
      segments = {f"{side}_segments": np.ones_like(ids) for side, ids in tokens.items()}
      return {f"{side}s": ids for side, ids in tokens.items()} | segments

    def draw(rng):
      return {"support": batch(rng), "query": batch(rng)}

    return data.Sampler(split, Spec(TEXT), draw, "random") if split == "train" else None


def t5_run(lora, steps=3, length=16, **method):
  from tlx import meta, runs, tuning

  return runs.Run(
    RandomText(length),
    tuner=tuning.LoRA(8, 16, ["*/query/kernel", "*/value/kernel"]) if lora else None,
    method=meta.MAML(meta.InnerLoop(steps, 0.001), **method),
    batch_size=4 if lora else 1,
    learning_rate=0.001,
    dropout=0.0,
  )


def train(workload):
  import tlx

  with tempfile.TemporaryDirectory() as out:
    if workload == "omniglot":
      tlx.train("runs/omniglot.gin", out, steps=300, log_every=50, eval_examples=2)
    else:
      tlx.train(t5_run("lora" in workload), out, steps=20)
    rows = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
  steady = statistics.median(row["seconds_per_step"] for row in rows[2:])
  print(json.dumps({"seconds_per_step": steady, "first_step": rows[0]["seconds"]}))


def speed(workloads, rounds):
  table = []
  for workload in workloads:
    ours, theirs = [], {peer: [] for peer in PEERS[workload]}
    with tempfile.TemporaryDirectory() as cache:
      for _ in range(rounds):
        ours.append(measure([sys.executable, __file__, "train", workload], TLX_CACHE_DIR=cache))
        for (name, dtype), runs in theirs.items():
          runs.append(measure([*TORCH, name, "--dtype", dtype, "--steps", 7], **PEER_ALLOCATOR))
    first_steps = [json.loads(ours[turn][0])["first_step"] for turn in (0, -1)]
    for peer, runs in theirs.items():
      seconds = [
        statistics.median(json.loads(run[0])["seconds_per_step"] for run in side)
        for side in (ours, runs)
      ]
      memory = [round(max(run[2] for run in side)) for side in (ours, runs)]
      table.append([" ".join(peer), *seconds, seconds[1] / seconds[0], *memory, *first_steps])
  headers = ["peer", "tlx s", "peer s", "ratio", "tlx MiB", "peer MiB", "first step s", "warm s"]
  print(tabulate(table, headers, "github", floatfmt=".3g"))


def memory():
  import jax

  from tlx import meta
  from tlx.runs.meta_job import MetaJob

  plain = meta.ReverseOverReverse()
  cases = [(True, 5, 16, meta.Exact()), (True, 50, 16, meta.Exact())]
  cases += [(False, 20, 16, each) for each in (plain, meta.Exact(), meta.Exact(states=1))]
  cases += [(False, 20, 64, each) for each in (plain, meta.Exact())]
  for lora, steps, length, differentiation in cases:
    run = t5_run(lora, steps, length, differentiation=differentiation)
    run = dataclasses.replace(run, batch_size=1)
    job = MetaJob(run)
    step = jax.jit(job.learner.step, donate_argnums=0)
    compiled = step.lower(job.abstract_state, job.batch(0), jax.random.key(0)).compile()
    size = compiled.memory_analysis().temp_size_in_bytes / 2**20
    adapting = "LoRA" if lora else "All weights"
    print(f"{adapting}, {steps} steps, {length} tokens, {differentiation}: {size:,.0f} MiB")


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("what", choices=["speed", "memory", "train"])
  parser.add_argument("workloads", nargs="*", default=list(PEERS))
  parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
  args = parser.parse_args()
  if args.what == "speed":
    speed(args.workloads, args.rounds)
  elif args.what == "memory":
    memory()
  else:
    train(*args.workloads)
