"""Ways to adapt a model by adding parameters to it."""

from tlx.tuning.lora import LoRA
from tlx.tuning.tuner import Tuner

__all__ = ["LoRA", "Tuner"]
