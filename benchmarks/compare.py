"""Times tlx and `transformers` in turn, and prints the ratios. Run it on an idle machine.

tlx is timed through its command, from reading batches to logging. Steady speed is the median of
the logged windows, which leaves out compilation; the time to the first step includes it.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

ROOT = Path(__file__).parents[1]
PEER = [ROOT / ".venv-peers/bin/python", ROOT / "benchmarks/train_transformers.py"]
# The allocator settings under which PyTorch ran fastest. tlx is given none.
PEER_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
WORKLOADS = {"sst2": (32, 50), "banking77": (32, 50), "span": (4, 10)}  # batch size, peer's steps


def measure(command, **environment):
  """A command's output, seconds and peak resident MiB."""
  start = time.perf_counter()
  with tempfile.TemporaryFile("w+") as log:
    process = subprocess.Popen(
      list(map(str, command)), stdout=subprocess.PIPE, stderr=log, env=os.environ | environment
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    log.seek(0)
    if status:
      sys.exit(log.read())
  return output, time.perf_counter() - start, usage.ru_maxrss / 1024


def tlx_command(workload, data):
  start = [sys.executable, "-m", "tlx"]
  if workload == "sst2":
    return [*start, "train", "runs/finetune.gin", "-b", "Run.eval_examples=1"]
  if workload == "span":
    return [
      *start,
      "pretrain",
      "google-t5/t5-small",
      "--text",
      data / "wikitext-2/wiki.train.tokens.gz",
    ]
  table = ["--train", data / "banking77/train.csv", "--input", "text", "--target", "category"]
  return [*start, "finetune", "google-t5/t5-small", *table]


def time_tlx(extra, workload, data, cache):
  batch_size, steps = WORKLOADS[workload]
  with tempfile.TemporaryDirectory() as scratch:
    options = ["--batch-size", batch_size, "--steps", 30 + steps, "--out", scratch, *extra]
    began = time.time()
    _, _, memory = measure([*tlx_command(workload, data), *options], TLX_CACHE_DIR=cache)
    log = Path(scratch, "metrics.jsonl")
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    first_step = log.stat().st_mtime - began - (rows[-1]["seconds"] - rows[0]["seconds"])
  return statistics.median(row["tokens_per_second"] for row in rows[2:]), memory, first_step


def time_peer(workload, data, *options, **environment):
  batch_size, steps = WORKLOADS[workload]
  sizes = ["--batch-size", batch_size, "--steps", steps]
  output, _, memory = measure([*PEER, workload, "--data", data, *sizes, *options], **environment)
  result = json.loads(output)
  return result["tokens"] / result["seconds"], memory


def main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
  parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
  args = parser.parse_args()
  if "TLX_DATA_DIR" not in os.environ:
    parser.error("set TLX_DATA_DIR; docs/data.md says what it holds")
  data, table = Path(os.environ["TLX_DATA_DIR"]), []

  for workload in args.workloads:
    variants = {workload: []}
    if workload == "sst2":
      variants["sst2, AdamW"] = ["-b", "Run.optimizer=@adamw"]
    ours, theirs = {name: [] for name in variants}, []
    with tempfile.TemporaryDirectory() as caches:
      for _ in range(args.rounds):
        for name, variant in variants.items():
          ours[name].append(time_tlx(variant, workload, data, f"{caches}/{name}"))
        theirs.append(time_peer(workload, data, **PEER_ALLOCATOR))
    best = statistics.median(run[0] for run in theirs)
    plain = time_peer(workload, data, "--defaults")[0]
    for name, runs in ours.items():
      speed = statistics.median(run[0] for run in runs)
      table.append(
        {
          "workload": name,
          "tlx tokens/s": round(speed),
          "peer at its best": round(best),
          "ratio": round(speed / best, 2),
          "peer's defaults": round(plain),
          "ratio to defaults": round(speed / plain, 2),
          "tlx MiB": round(max(run[1] for run in runs)),
          "peer MiB": round(max(run[1] for run in theirs)),
          "first step, cold s": round(runs[0][2], 1),
          "warm s": round(runs[-1][2], 1),
        }
      )
  print(tabulate(table, "keys", tablefmt="github"))
  seconds = statistics.median(measure([sys.executable, "-m", "tlx", "--help"])[1] for _ in range(5))
  print(f"\ntlx --help: {seconds:.2f} s")


if __name__ == "__main__":
  main()
