"""The peer: BERT and GPT-2 training steps, and embedding, in `transformers`. Prints one JSON row.

Training batches are made before the clock starts, so the peer pays nothing for them.
"""

import argparse
import csv
import json
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices


def mrpc_batches(name, data, steps):
  with (data / "glue/MRPC/train.tsv").open(encoding="utf-8-sig") as file:
    rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
  tokenizer = transformers.AutoTokenizer.from_pretrained(name)
  tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

  def encode(rows, **options):
    return tokenizer(*([row[f"#{n} String"] for row in rows] for n in (1, 2)), **options)

  # Trainer's own grouping, over the whole set. The batches timed are spread evenly through it.
  order = get_length_grouped_indices(list(map(len, encode(rows).input_ids)), 32, mega_batch_mult=50)
  for start in 32 * np.linspace(1, 98, steps).astype(int):
    own = [rows[index] for index in order[start : start + 32]]
    labels = torch.tensor([int(row["Quality"]) for row in own])
    yield {**encode(own, padding=True, return_tensors="pt"), "labels": labels}


def train(args):
  if args.workload == "gpt2-lm":
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model)
    ids = torch.randint(50000, (args.steps, 4, 512))  # with no padding, values do not matter
    batches = [{"input_ids": own, "labels": own, "use_cache": False} for own in ids]
  else:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(args.model)
    batches = list(mrpc_batches(args.model, args.data, args.steps))
    if args.workload == "gpt2-classify":
      model.config.pad_token_id, model.config.use_cache = model.config.eos_token_id, False
  optimizer = torch.optim.AdamW(model.train().parameters(), lr=3e-5, fused=True)

  def run(batches):
    for batch in batches:
      with torch.autocast("cpu", torch.bfloat16):
        loss = model(**batch).loss
      loss.backward()
      optimizer.step()
      optimizer.zero_grad()

  run(batches[:2])
  start = time.perf_counter()
  run(batches)
  real = (batch.get("attention_mask", torch.ones_like(batch["input_ids"])) for batch in batches)
  return time.perf_counter() - start, sum(int(mask.sum()) for mask in real)


@torch.inference_mode()
def embed(args):
  """From texts to an array, in batches of texts of one length."""
  with (args.data / "banking77/train.csv").open(newline="") as file:
    texts = [row["text"].strip() for row in csv.DictReader(file)][:10_000]
  model = transformers.AutoModel.from_pretrained(
    args.model, dtype=getattr(torch, args.dtype)
  ).eval()
  tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
  model(**tokenizer(texts[:8], padding=True, return_tensors="pt"))
  start = time.perf_counter()
  ids = tokenizer(texts).input_ids
  order, vectors = np.argsort(list(map(len, ids))), np.empty((len(ids), model.config.hidden_size))
  for first in range(0, len(ids), args.batch_size):
    own = order[first : first + args.batch_size]
    batch = tokenizer.pad({"input_ids": [ids[index] for index in own]}, return_tensors="pt")
    mask = batch["attention_mask"][..., None]
    vectors[own] = (model(**batch).last_hidden_state.float() * mask).sum(1) / mask.sum(1)
  return time.perf_counter() - start, sum(map(len, ids))


if __name__ == "__main__":
  parser = argparse.ArgumentParser()
  parser.add_argument("workload")
  parser.add_argument("model")
  parser.add_argument("--data", type=Path, required=True)
  parser.add_argument("--steps", type=int, default=12)
  parser.add_argument("--batch-size", type=int, default=128, help="for embedding")
  parser.add_argument("--dtype", default="bfloat16", help="for embedding")
  args = parser.parse_args()
  torch.manual_seed(0)
  seconds, tokens = (embed if args.workload.startswith("embed") else train)(args)
  print(json.dumps({"tokens": tokens, "seconds": seconds}))
