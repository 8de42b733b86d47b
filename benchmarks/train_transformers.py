"""The peer: t5-small training steps in `transformers`. Prints one JSON row.

Batches are made before the clock starts, so the peer pays nothing for its input pipeline.
"""

import argparse
import csv
import gzip
import json
import time
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer, T5ForConditionalGeneration
from transformers.trainer_pt_utils import get_length_grouped_indices

MODEL = "google-t5/t5-small"
HAS_BFLOAT16 = torch.cpu.get_capabilities()["avx512_bf16"]  # without it, autocast is far slower


def table_pairs(workload, data):
  if workload == "sst2":
    with gzip.open(data / "glue/SST-2/train.tsv.gz", "rt") as file:
      rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
      labels = {"0": "negative", "1": "positive"}
      return [(f"sst2 sentence: {row['sentence']}", labels[row["label"]]) for row in rows]
  with (data / "banking77/train.csv").open(newline="") as file:
    return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def table_batches(pairs, steps, batch_size, grouped):
  tokenizer = AutoTokenizer.from_pretrained(MODEL)
  pairs = [pairs[i] for i in np.random.default_rng(0).permutation(len(pairs))[: steps * batch_size]]
  order = range(len(pairs))
  if grouped:
    # Trainer's own grouping, at the size that it uses on a whole training set.
    lengths = [len(ids) for ids in tokenizer([text for text, _ in pairs]).input_ids]
    order = get_length_grouped_indices(lengths, batch_size, mega_batch_mult=50)
  batches = []
  for start in range(0, len(pairs), batch_size):
    texts, targets = zip(*(pairs[i] for i in order[start : start + batch_size]), strict=True)
    batch = tokenizer(list(texts), text_target=list(targets), padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    batches.append(batch)
  return batches


def span_batches(steps, batch_size):
  """Full rows of 512 and 114 tokens. With no padding, their values do not change the time."""
  return [
    {
      "input_ids": torch.randint(3, 32000, (batch_size, 512)),
      "labels": torch.randint(3, 32000, (batch_size, 114)),
    }
    for _ in range(steps)
  ]


def real_tokens(batch):
  return int((batch["input_ids"] > 0).sum() + (batch["labels"] >= 0).sum())


def main():
  parser = argparse.ArgumentParser()
  parser.add_argument("workload", choices=["sst2", "banking77", "span"])
  parser.add_argument("--data", type=Path, required=True)
  parser.add_argument("--steps", type=int, required=True)
  parser.add_argument("--batch-size", type=int, required=True)
  parser.add_argument("--defaults", action="store_true", help="float32 and random batches")
  parser.add_argument("--lora", type=json.loads, help="LoraConfig's settings, for peft")
  parser.add_argument("--half", action="store_true", help="holds the model in bfloat16, if fast")
  args = parser.parse_args()

  torch.manual_seed(0)
  if args.workload == "span":
    batches = span_batches(args.steps, args.batch_size)
  else:
    pairs = table_pairs(args.workload, args.data)
    batches = table_batches(pairs, args.steps, args.batch_size, grouped=not args.defaults)
  dtype = torch.bfloat16 if args.half and HAS_BFLOAT16 else torch.float32
  model = T5ForConditionalGeneration.from_pretrained(MODEL, dtype=dtype).train()
  if args.lora:
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(**args.lora))
  trained = [weight for weight in model.parameters() if weight.requires_grad]
  optimizer = torch.optim.AdamW(trained, lr=1e-3, fused=True)

  def train(batches):
    for batch in batches:
      with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16 and not args.defaults):
        loss = model(**batch, use_cache=False).loss
      loss.backward()
      optimizer.step()
      optimizer.zero_grad()

  train(batches[:2])
  start = time.perf_counter()
  train(batches)
  seconds = time.perf_counter() - start
  print(json.dumps({"tokens": sum(map(real_tokens, batches)), "seconds": seconds}))


if __name__ == "__main__":
  main()
