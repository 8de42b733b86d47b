"""The peer: EWC's training step in PyTorch, on a task after the first. Prints one JSON row.

The penalty's gradient is added by fused list operations, which is faster than autograd.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from train_transformers import HAS_BFLOAT16, real_tokens, table_batches, table_pairs

STRENGTH = 1000.0


def perceptron(args):
  layers = [torch.nn.Linear(a, b) for a, b in ((784, 400), (400, 400), (400, 10))]
  model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
  batches = [(torch.rand(128, 784), torch.randint(10, (128,))) for _ in range(50)]

  def loss(batch):
    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])

  return model, loss, batches * (args.steps // 50), 128 * args.steps


def t5(args):
  import transformers

  batches = table_batches(table_pairs("banking77", args.data), args.steps, 32, grouped=True)
  model = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small").train()
  tokens = sum(map(real_tokens, batches))
  return model, lambda batch: model(**batch, use_cache=False).loss, batches, tokens


def main():
  parser = argparse.ArgumentParser()
  parser.add_argument("workload", choices=["perceptron", "t5"])
  parser.add_argument("--data", type=Path, required=True)
  parser.add_argument("--steps", type=int, required=True)
  parser.add_argument("--autograd", action="store_true", help="as most code has the penalty")
  args = parser.parse_args()
  model, loss_of, batches, tokens = globals()[args.workload](args)
  weights = list(model.parameters())
  anchors = [each.detach().clone() for each in weights]
  importances = [torch.rand_like(each) * 1e-6 for each in weights]
  optimizer = torch.optim.Adam(weights, lr=1e-4, fused=True)

  def train(batches):
    for batch in batches:
      with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
        loss = loss_of(batch)
      if args.autograd:
        terms = zip(weights, anchors, importances, strict=True)
        loss = loss + STRENGTH / 2 * sum((f * (w - a) ** 2).sum() for w, a, f in terms)
      loss.backward()
      with torch.no_grad():
        if not args.autograd:
          moved = torch._foreach_sub(weights, anchors)
          torch._foreach_addcmul_([w.grad for w in weights], moved, importances, STRENGTH)
      optimizer.step()
      optimizer.zero_grad()

  train(batches[:2])
  start = time.perf_counter()
  train(batches)
  print(json.dumps({"tokens": tokens, "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
  main()
