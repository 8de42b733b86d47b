"""Ways to learn tasks in sequence without forgetting the earlier ones."""

from tlx.continual.distillation import LUCIR, LwF, PODNet
from tlx.continual.importance import EWC, MAS
from tlx.continual.isolation import OwnClasses, OwnWeights
from tlx.continual.memory import KeyValueMemory
from tlx.continual.strategy import Strategy
from tlx.continual.streams import Joint, Rehearsal

__all__ = [
  "EWC",
  "LUCIR",
  "MAS",
  "Joint",
  "KeyValueMemory",
  "LwF",
  "OwnClasses",
  "OwnWeights",
  "PODNet",
  "Rehearsal",
  "Strategy",
]
