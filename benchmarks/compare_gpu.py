"""Times tlx and `transformers` on one GPU, from stored tokens and random weights.

`prepare DIR` needs the data and the network. `run DIR` needs neither, nor gin or TensorFlow.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZES = {  # width, the MLP's width, heads and layers
  "tiny": (64, 128, 1, 2),
  "small": (512, 2048, 8, 6),
  "base": (768, 3072, 12, 12),
  "large": (1024, 4096, 16, 24),
}
RANK, PROJECTIONS = 32, ["q", "k", "v", "o", "wi", "wo"]  # tlx's default LoRA, in peft's names
WORKLOADS = {"wikitext2": (32, 0.0), "sst2": (512, 0.1)}  # batch size and dropout


def prepare(folder):
  from tlx import data
  from tlx.runs.opening import open_tokenizer

  (folder / "tokenizer").mkdir(parents=True, exist_ok=True)
  (tokenizer := open_tokenizer("google-t5/t5-small")).save(folder / "tokenizer", "t5")
  for name in WORKLOADS:
    split = data.Split(data.builtin(name), "train", tokenizer, data.Lengths())
    inputs, targets = split.shuffled(0, split.size)
    np.savez_compressed(
      folder / name, inputs.values, inputs.offsets, targets.values, targets.offsets
    )


def stored_examples(folder, name):
  inputs, input_offsets, targets, target_offsets = np.load(folder / f"{name}.npz").values()
  sides = np.split(inputs, input_offsets[1:-1]), np.split(targets, target_offsets[1:-1])
  return list(zip(*sides, strict=True))


def time_tlx(args, name):
  from tlx import data, models, runs, training, tuning
  from tlx.data.examples import TokenExample
  from tlx.runs import in_folder
  from tlx.runs.text_job import TextJob

  def read():
    return (TokenExample(*example) for example in stored_examples(args.folder, name))

  shard, (batch_size, dropout) = data.Shard(read, [args.folder / f"{name}.npz"]), WORKLOADS[name]
  width, mlp_width, heads, layers = SIZES[args.size]
  run = runs.Run(
    data.Task(name, lambda split: [shard] if split == "train" else []),
    str(args.folder / "tokenizer"),
    architecture=models.T5(32128, width, mlp_width, heads, 64, layers, layers),
    tuner=tuning.LoRA(RANK) if args.lora else None,
    trainable="encoder/norm/*" if args.lora else None,  # or random weights would be refused
    optimizer=training.adamw,
    learning_rate=1e-4,
    steps=30 + args.steps,
    batch_size=batch_size // args.shrink,
    dropout=dropout,
    dtype="bfloat16",
    fused_attention=args.side == "tlx",
  )
  with tempfile.TemporaryDirectory() as out:
    in_folder.train(TextJob(run), Path(out))
    rows = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
  return statistics.median(row["tokens_per_second"] for row in rows[2:])


def time_transformers(args, name):
  import torch
  from transformers import T5Config, T5ForConditionalGeneration

  device = "cuda" if torch.cuda.is_available() else "cpu"
  batch_size, dropout = WORKLOADS[name][0] // args.shrink, WORKLOADS[name][1]
  width, mlp_width, heads, layers = SIZES[args.size]
  sizes = {"d_model": width, "d_ff": mlp_width, "num_heads": heads, "num_layers": layers}
  config = T5Config(**sizes, dropout_rate=dropout, decoder_start_token_id=0)
  model = T5ForConditionalGeneration(config).to(device).train()
  if args.lora:
    import peft

    settings = peft.LoraConfig(r=RANK, lora_alpha=64, target_modules=PROJECTIONS)
    model = peft.get_peft_model(model.to(torch.bfloat16), settings)
  trained = [weight for weight in model.parameters() if weight.requires_grad]
  optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
  forward = torch.compile(model) if args.side == "compiled" else model

  def pad(rows, value):  # to a multiple of 8, for the tensor cores and for few compiled shapes
    width = -(-max(map(len, rows)) // 8) * 8
    padded = [np.pad(row, (0, width - len(row)), constant_values=value) for row in rows]
    return torch.tensor(np.array(padded), device=device).long()

  examples = stored_examples(args.folder, name)[: args.steps * batch_size]
  examples.sort(key=lambda example: len(example[0]))  # as good as any grouping by length
  batches = []
  for start in range(0, len(examples) - batch_size + 1, batch_size):
    inputs, targets = zip(*examples[start : start + batch_size], strict=True)
    ids = pad(inputs, 0)
    batches.append({"input_ids": ids, "attention_mask": ids > 0, "labels": pad(targets, -100)})
  tokens = sum(int(each["attention_mask"].sum() + (each["labels"] >= 0).sum()) for each in batches)
  for _ in range(2):  # the first pass compiles
    start = time.perf_counter()
    for batch in batches:
      with torch.autocast(device, torch.bfloat16):
        loss = forward(**batch, use_cache=False).loss
      loss.backward()
      optimizer.step()
      optimizer.zero_grad()
    loss.item()  # waits for the device
  return tokens / (time.perf_counter() - start)


def compare(args):
  """Each side has a process of its own, since each takes most of the GPU's memory."""
  from compare import measure
  from tabulate import tabulate

  table = []
  for name in WORKLOADS:
    speeds = {}
    for side in ("tlx", "tlx-plain", *args.peers):
      python = sys.executable if side.startswith("tlx") else args.peer_python
      sizes = ["--size", args.size, "--steps", args.steps, "--shrink", args.shrink]
      command = [python, __file__, name, args.folder, "--side", side, *sizes]
      command += ["--lora"] * args.lora
      speeds[side] = float(measure(command, CUDA_VISIBLE_DEVICES=args.gpu)[0].split()[-1])
    table.append({"": name, **speeds, "ratio": speeds["tlx"] / max(map(speeds.get, args.peers))})
  print(tabulate(table, "keys", "github", floatfmt=".3g"))


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("what", choices=["prepare", "run", *WORKLOADS])
  parser.add_argument("folder", type=Path)
  parser.add_argument("--size", choices=SIZES, default="base")
  parser.add_argument("--steps", type=int, default=50)
  parser.add_argument("--shrink", type=int, default=1, help="divides the batch sizes")
  parser.add_argument("--lora", action="store_true", help="trains a LoRA, against peft")
  parser.add_argument("--gpu", default="0")
  parser.add_argument("--peers", nargs="+", default=["eager", "compiled"])
  parser.add_argument("--peer-python", default=sys.executable, help="one that has PyTorch")
  parser.add_argument("--side", help=argparse.SUPPRESS)
  args = parser.parse_args()
  if args.what == "prepare":
    prepare(args.folder)
  elif args.what == "run":
    compare(args)
  else:
    print((time_tlx if args.side.startswith("tlx") else time_transformers)(args, args.what))
