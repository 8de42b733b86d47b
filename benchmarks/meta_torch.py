"""The peer: second-order MAML steps in PyTorch. Prints one JSON row.

Episodes are random tensors made before the clock starts. A step includes the outer Adam update.
"""

import argparse
import json
import statistics
import time
from functools import partial

import higher
import torch
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.nn.functional import cross_entropy
from transformers import T5ForConditionalGeneration

# The heap grows for the first few steps.
WARM_UP_STEPS = 4

OMNIGLOT_EPISODES, WAYS, FILTERS = 32, 5, 64
OMNIGLOT_INNER_RATE = 0.4

MODEL = "google-t5/t5-small"
EXAMPLES, INPUT_TOKENS, TARGET_TOKENS = 10, 16, 4
T5_INNER_STEPS, T5_INNER_RATE = 3, 1e-3
LORA_EPISODES, LORA_RANK, LORA_SCALE = 4, 8, 2


def convnet():
  layers = []
  for channels in (1, FILTERS, FILTERS, FILTERS):
    layers += [
      # Batch norm would cancel a bias.
      nn.Conv2d(channels, FILTERS, 3, stride=2, padding=1, bias=False),
      nn.BatchNorm2d(FILTERS, track_running_stats=False),
      nn.ReLU(),
    ]
  return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(FILTERS, WAYS))


def image_episodes():
  """Support and query images, one a class, in the order of their labels."""
  return torch.rand(2, OMNIGLOT_EPISODES, WAYS, 1, 28, 28)


def omniglot_func(dtype):
  # Under these transforms the built-in batch norm gives a meta-gradient about 0.15% off, even in
  # float64. A norm written out is exact but slower, so the peer keeps the built-in one.
  model, labels = convnet(), torch.arange(WAYS)
  weights = dict(model.named_parameters())

  def loss(weights, images):
    return cross_entropy(functional_call(model, weights, images).float(), labels)

  def query_loss(weights, support, query):
    grads = grad(loss)(weights, support)
    adapted = {name: w.sub(grads[name], alpha=OMNIGLOT_INNER_RATE) for name, w in weights.items()}
    return loss(adapted, query)

  def backward(episodes):
    cast = {name: w.to(dtype) for name, w in weights.items()}
    vmap(partial(query_loss, cast))(*episodes.to(dtype)).mean().backward()

  return model, image_episodes, backward


def omniglot_higher(dtype):
  model, labels = convnet(), torch.arange(WAYS)
  sgd = torch.optim.SGD(model.parameters(), lr=OMNIGLOT_INNER_RATE)

  def loss(learner, images):
    with autocast(dtype):
      return cross_entropy(learner(images), labels)

  def backward(episodes):
    for support, query in zip(*episodes, strict=True):
      with higher.innerloop_ctx(model, sgd, copy_initial_weights=False) as (learner, inner):
        inner.step(loss(learner, support))
        (loss(learner, query) / OMNIGLOT_EPISODES).backward()

  return model, image_episodes, backward


def autocast(dtype):
  return torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16)


def pretrained_t5():
  # The fused attention kernel has no second derivative.
  return T5ForConditionalGeneration.from_pretrained(MODEL, attn_implementation="eager").eval()


def token_episodes(episodes):
  """Support and query batches, each with the rows of all episodes, one episode after another."""
  rows = episodes * EXAMPLES
  return [
    {
      "input_ids": torch.randint(3, 32000, (rows, INPUT_TOKENS)),
      "labels": torch.randint(3, 32000, (rows, TARGET_TOKENS)),
    }
    for _ in range(2)
  ]


def t5_query_loss(model, weights, support, query, dtype, episodes=1):
  def loss(weights, batch):
    # `weights` names the embedding once, and `tie_weights` puts it in all its places.
    with autocast(dtype):
      inputs = {**batch, "use_cache": False}
      return functional_call(model, weights, kwargs=inputs, tie_weights=True).loss

  for _ in range(T5_INNER_STEPS):
    # Scaling the loss spares a pass over the gradients. `episodes` undoes the mean over episodes.
    scaled_loss = -T5_INNER_RATE * episodes * loss(weights, support)
    updates = torch.autograd.grad(scaled_loss, list(weights.values()), create_graph=True)
    weights = {name: w + u for (name, w), u in zip(weights.items(), updates, strict=True)}
  return loss(weights, query)


def t5_all(dtype):
  model = pretrained_t5()

  def backward(episode):
    t5_query_loss(model, dict(model.named_parameters()), *episode, dtype).backward()

  return model, partial(token_episodes, 1), backward


class LoRA(nn.Module):
  """Called with a pair of matrices an episode, so that episodes share the frozen products."""

  def __init__(self, frozen):
    super().__init__()
    self.frozen = frozen
    self.down = nn.Parameter(torch.randn(frozen.in_features, LORA_RANK) / frozen.in_features**0.5)
    self.up = nn.Parameter(torch.zeros(LORA_RANK, frozen.out_features))

  def forward(self, x):
    x = x.to(self.frozen.weight.dtype)  # Once, where autocast would cast for each product.
    y = self.frozen(x)
    by_episode = x.reshape(len(self.down), -1, x.shape[-1])
    return y + (LORA_SCALE * (by_episode @ self.down) @ self.up).view_as(y)


def t5_lora(dtype):
  model = pretrained_t5().requires_grad_(False)
  for module in list(model.modules()):
    if isinstance(module, nn.Linear):
      # Autocast would cast a frozen weight again at every use.
      module.weight = nn.Parameter(module.weight.to(dtype), requires_grad=False)
    if hasattr(module, "q"):
      module.q, module.v = LoRA(module.q), LoRA(module.v)
  adapters = {name: w for name, w in model.named_parameters() if w.requires_grad}

  def backward(episodes):
    weights = {name: w.expand(LORA_EPISODES, -1, -1) for name, w in adapters.items()}
    t5_query_loss(model, weights, *episodes, dtype, LORA_EPISODES).backward()

  return model, partial(token_episodes, LORA_EPISODES), backward


WORKLOADS = {
  "omniglot-func": omniglot_func,
  "omniglot-higher": omniglot_higher,
  "t5-all": t5_all,
  "t5-lora": t5_lora,
}


def main():
  parser = argparse.ArgumentParser()
  parser.add_argument("workload", choices=WORKLOADS)
  parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
  parser.add_argument("--steps", type=int, default=5)
  args = parser.parse_args()

  torch.manual_seed(0)
  model, make_episodes, backward = WORKLOADS[args.workload](getattr(torch, args.dtype))
  batches = [make_episodes() for _ in range(WARM_UP_STEPS + args.steps)]
  optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], fused=True)

  seconds = []
  for batch in batches:
    start = time.perf_counter()
    backward(batch)
    optimizer.step()
    optimizer.zero_grad()
    seconds.append(time.perf_counter() - start)
  print(json.dumps({"seconds_per_step": statistics.median(seconds[WARM_UP_STEPS:])}))


if __name__ == "__main__":
  main()
