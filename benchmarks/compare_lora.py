"""Times LoRA on t5-small in tlx and in `peft`, in turn. Run it on an idle machine.

The peer is timed with its frozen weights in float32 and in bfloat16, and the faster one counts.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

from compare import PEER_ALLOCATOR, time_peer, time_tlx
from tabulate import tabulate

TARGETS = {  # the rank, and their names in tlx and in peft
  "all": (32, "*/layer_*/kernel", ["q", "k", "v", "o", "wi", "wo"]),
  "qv": (8, ["*/query/kernel", "*/value/kernel"], ["q", "v"]),
}


def compare(workload, targets, rounds, data):
  rank, ours, theirs = TARGETS[targets]
  options = [
    "-b",
    "Run.tuner = @LoRA()",
    "-b",
    f"LoRA.rank = {rank}",
    "-b",
    f"LoRA.targets = {ours!r}",
  ]
  peer = ["--lora", json.dumps({"r": rank, "lora_alpha": 64, "target_modules": theirs})]
  turns = {"tlx": [], "float32": [], "bfloat16": []}
  with tempfile.TemporaryDirectory() as cache:
    for _ in range(rounds):
      turns["tlx"].append(time_tlx(options, workload, data, cache))
      turns["float32"].append(time_peer(workload, data, *peer, **PEER_ALLOCATOR))
      turns["bfloat16"].append(time_peer(workload, data, *peer, "--half", **PEER_ALLOCATOR))
  speeds = {side: statistics.median(turn[0] for turn in own) for side, own in turns.items()}
  row = {"workload": workload, "targets": targets}
  row |= {f"{side} tokens/s": round(speed) for side, speed in speeds.items()}
  row["ratio"] = round(speeds["tlx"] / max(speeds["float32"], speeds["bfloat16"]), 2)
  return row | {f"{side} MiB": round(own[-1][1]) for side, own in turns.items()}


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("workloads", nargs="*", default=["banking77", "span"])
  parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
  parser.add_argument("--rounds", type=int, default=2, help="turns that each side takes")
  args = parser.parse_args()
  folder = Path(os.environ["TLX_DATA_DIR"])
  rows = [compare(w, t, args.rounds, folder) for w in args.workloads for t in args.targets]
  print(tabulate(rows, "keys", tablefmt="github"))
