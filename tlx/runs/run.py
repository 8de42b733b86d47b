"""Every setting of a run, as one value that gin or Python can make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import optax

from tlx import objectives, training
from tlx.core.checks import check_fields, require_at_least, require_seed
from tlx.core.errors import UserError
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
  rows: int | None = None
  seed: int = 0

  loss: Callable[..., LossOutput] = objectives.text_to_text
  trainable: Selector = "*"
  optimizer: Callable[..., optax.GradientTransformation] = training.adafactor
  learning_rate: float = 3e-3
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
  lower_is_better: bool | None = None
  patience: int | None = None

  log_every: int = 10
  checkpoint_every: int = 500
  keep_checkpoints: int = 2
  callbacks: Sequence[Callback] = ()
  debug_nans: bool = False

  def __post_init__(self) -> None:
    check_fields(self)
    counts = ["steps", "batch_size", "microbatches", "eval_every", "eval_examples", "patience"]
    counts += ["rows", "log_every", "checkpoint_every", "keep_checkpoints"]
    require_at_least(1, **{name: getattr(self, name) for name in counts})
    require_at_least(3, input_length=self.input_length)
    require_at_least(2, target_length=self.target_length)
    require_seed(self.seed)
    for name in ("epochs", "learning_rate", "clip_norm"):
      if (value := getattr(self, name)) is not None and value <= 0:
        raise UserError(f"{name} must be above 0, not {value!r}.")
    if not self.trainable:
      raise UserError("trainable selects nothing. Give at least one pattern.")
    if self.rows and (self.rows > self.batch_size or self.rows % self.microbatches):
      raise UserError("rows must be at most batch_size, and a multiple of microbatches.")
    if self.microbatches > self.batch_size:
      raise UserError("microbatches must be at most batch_size.")
    if self.steps and self.epochs:
      raise UserError("Give steps or epochs, not both.")
    if (self.patience or self.lower_is_better is not None) and not self.keep_best:
      raise UserError("patience and lower_is_better need keep_best, the metric to watch.")
    if self.keep_best and not self.eval_every:
      raise UserError("keep_best needs eval_every, the steps between evaluations.")

  @property
  def mixture(self) -> Mixture:
    return self.data if isinstance(self.data, Mixture) else Mixture([self.data])
