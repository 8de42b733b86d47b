"""What `import tlx` offers. Each command is one of these functions."""

from tlx.api.adapting import adapt
from tlx.api.training import Result, finetune, inspect, meta_train, plan, pretrain, train
from tlx.api.using import eval, export, load, predict, predict_file, score
from tlx.core.hosts import join

__all__ = [
  "Result",
  "adapt",
  "eval",
  "export",
  "finetune",
  "inspect",
  "join",
  "load",
  "meta_train",
  "plan",
  "predict",
  "predict_file",
  "pretrain",
  "score",
  "train",
]
