"""Times BERT and GPT-2 in tlx and in `transformers`, in turn. Run it on an idle machine.

The share is of the rate at which this machine multiplies large matrices, measured here. It counts
the model's usual FLOPs on real tokens: 2 for each weight of a product forward, and 4 backward.
"""

import argparse
import csv
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
from compare import PEER_ALLOCATOR, ROOT, measure
from tabulate import tabulate

PEER = [ROOT / ".venv-peers/bin/python", ROOT / "benchmarks/families_transformers.py"]
BERT, GPT2 = "google-bert/bert-base-uncased", "openai-community/gpt2"
LAYERS, VOCABULARY = (
  12 * 12 * 768**2,
  50257 * 768,
)  # weights in products; both models have 12 layers
ATTENTION = 12 * 2 * 768  # the same, for each token that a token sees
WORKLOADS = {  # the model, FLOPs a token, and the peer's steps
  "bert": (BERT, 6 * (LAYERS + 53 * ATTENTION), 10),
  "gpt2-classify": (GPT2, 6 * (LAYERS + 25 * ATTENTION), 10),
  "gpt2-lm": (GPT2, 6 * (LAYERS + VOCABULARY + 256 * ATTENTION), 4),
  "embed": (BERT, 2 * (LAYERS + 16 * ATTENTION), 0),
}
EMBED = """
import json, sys, time, tlx
from tlx.data.tables import read_columns
model = tlx.load(sys.argv[1], dtype="bfloat16")
texts = [text for (text,) in read_columns(sys.argv[2], ["text"])]
start = time.perf_counter()
tlx.embed(model, texts)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "tokens": len(model.tokenizer.encode(texts).values)}))
"""


def product_rate():
  a, b = jnp.ones((2048, 768), jnp.bfloat16), jnp.ones((768, 3072), jnp.bfloat16)
  product, seconds = jax.jit(lambda a, b: jnp.dot(a, b, preferred_element_type=jnp.float32)), []
  for _ in range(100):
    start = time.perf_counter()
    product(a, b).block_until_ready()
    seconds.append(time.perf_counter() - start)
  return 2 * a.size * b.shape[1] / statistics.median(seconds)


def speed(command, **environment):
  output, _, memory = measure(command, **environment)
  result = json.loads(output)
  return result["tokens"] / result["seconds"], memory


def time_tlx(workload, model, data, scratch):
  if workload == "embed":
    with (data / "banking77/train.csv").open(newline="") as file:
      rows = list(csv.reader(file))[:10_001]
    with (scratch / "texts.csv").open("w", newline="") as file:
      csv.writer(file).writerows(rows)
    return speed([sys.executable, "-c", EMBED, model, scratch / "texts.csv"])
  options = ["finetune", model, "--train", data / "glue/MRPC/train.tsv", "--target", "Quality"]
  options += ["--input", "#1 String", "--input", "#2 String", "--steps", 30]
  if workload == "gpt2-lm":
    options = ["pretrain", model, "--text", data / "wikitext-2/wiki.valid.tokens.gz"]
    options += ["--batch-size", 4, "--steps", 20]
  _, _, memory = measure([sys.executable, "-m", "tlx", *options, "--out", scratch])
  rows = [json.loads(line) for line in (scratch / "metrics.jsonl").read_text().splitlines()]
  return statistics.median(row["tokens_per_second"] for row in rows[2:]), memory


def main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
  data, table = Path(os.environ["TLX_DATA_DIR"]), []
  for workload in parser.parse_args().workloads:
    (model, flops, steps), rate = WORKLOADS[workload], product_rate()
    with tempfile.TemporaryDirectory() as scratch:
      ours, memory = time_tlx(workload, model, data, Path(scratch))
    theirs, their_memory = speed(
      [*PEER, workload, model, "--data", data, "--steps", steps], **PEER_ALLOCATOR
    )
    row = [ours, theirs, ours / theirs, rate / 1e9, ours * flops / rate, memory, their_memory]
    table.append([workload, *row])
  names = ["", "tlx tokens/s", "peer", "ratio", "GFLOP/s", "share", "tlx MiB", "peer MiB"]
  print(
    tabulate(
      table,
      names,
      tablefmt="github",
      floatfmt=["", ".0f", ".0f", ".2f", ".0f", ".1%", ".0f", ".0f"],
    )
  )


if __name__ == "__main__":
  main()
