"""The learner, the train loop, optimisers, schedules and checkpoints."""

from tlx.training.adam import adamw
from tlx.training.by_depth import Unfreezing
from tlx.training.factored import adafactor
from tlx.training.learner import GradientLearner, Learner, TrainState
from tlx.training.linear import LinearFit
from tlx.training.loop import Loop
from tlx.training.penalties import Penalty, PullToStart
from tlx.training.schedules import (
  constant,
  cosine_decay,
  inverse_sqrt,
  linear_decay,
  slanted_triangular,
)

__all__ = [
  "GradientLearner",
  "Learner",
  "LinearFit",
  "Loop",
  "Penalty",
  "PullToStart",
  "TrainState",
  "Unfreezing",
  "adafactor",
  "adamw",
  "constant",
  "cosine_decay",
  "inverse_sqrt",
  "linear_decay",
  "slanted_triangular",
]
