"""Every setting of a run, as one value that gin or Python can make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import optax

from tlx import objectives, training
from tlx.core.errors import UserError, require_at_least
from tlx.core.selectors import Selector
from tlx.core.types import LossOutput
from tlx.data import Mixture, Task
from tlx.inference import Decoding
from tlx.models import Architecture, Model
from tlx.training.schedules import Schedule

Callback = Callable[[int, Model], Mapping[str, float] | None]
"""Called with the step and the model at each logged row, to which its numbers are added."""


@dataclass(frozen=True)
class Run:
  """`docs/configuration.md` describes each setting."""

  data: Task | Mixture
  model: str = "google-t5/t5-small"
  from_scratch: bool = False
  architecture: Architecture | None = None  # random weights, with the tokenizer of `model`

  steps: int | None = None
  epochs: float | None = None
  batch_size: int = 32
  input_length: int = 512
  target_length: int = 512
  pack: bool = True
  seed: int = 0

  loss: Callable[..., LossOutput] = objectives.text_to_text
  trainable: Selector = "*"
  optimizer: Callable[..., optax.GradientTransformation] = training.adamw
  learning_rate: float = 1e-3
  schedule: Schedule = training.linear_decay
  clip_norm: float | None = None
  dropout: float = 0.1

  dtype: str = "auto"
  microbatches: int = 1
  remat: bool = False
  scan_layers: bool = False
  mesh: Mapping[str, int] | None = None

  eval_every: int | None = None
  eval_examples: int | None = None
  decoding: Decoding = Decoding()  # noqa: RUF009
  keep_best: str | None = None
  patience: int | None = None

  log_every: int = 10
  checkpoint_every: int = 500
  keep_checkpoints: int = 2
  callbacks: Sequence[Callback] = ()
  debug_nans: bool = False

  def __post_init__(self) -> None:
    counts = ["steps", "batch_size", "microbatches", "eval_every", "eval_examples", "patience"]
    counts += ["log_every", "checkpoint_every", "keep_checkpoints"]
    require_at_least(1, **{name: getattr(self, name) for name in counts})
    require_at_least(3, input_length=self.input_length)
    require_at_least(2, target_length=self.target_length)
    if not (isinstance(self.seed, int) and 0 <= self.seed < 2**31):
      raise UserError(f"seed must be a whole number from 0 to 2**31 - 1, not {self.seed!r}.")
    for name in ("epochs", "learning_rate", "clip_norm"):
      value = getattr(self, name)
      if value is not None and not (isinstance(value, int | float) and value > 0):
        raise UserError(f"{name} must be a number above 0, not {value!r}.")
    for name in ("from_scratch", "pack", "remat", "scan_layers", "debug_nans"):
      if not isinstance(value := getattr(self, name), bool):
        raise UserError(f"{name} must be True or False, not {value!r}.")
    if not isinstance(self.data, Task | Mixture):
      raise UserError("Run.data must be a task or a mixture. In gin, end its reference with ().")
    if self.steps and self.epochs:
      raise UserError("Give steps or epochs, not both.")
    if self.patience and not self.keep_best:
      raise UserError("patience needs keep_best, the metric to watch.")
    if self.keep_best and not self.eval_every:
      raise UserError("keep_best needs eval_every, the steps between evaluations.")

  @property
  def mixture(self) -> Mixture:
    return self.data if isinstance(self.data, Mixture) else Mixture([self.data])
