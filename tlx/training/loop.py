"""The one train loop. It never asks which method it runs."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

import numpy as np
from jax.sharding import Mesh

from tlx.core.errors import RunError
from tlx.core.types import Batch, Params
from tlx.training import nans
from tlx.training.checkpoints import Checkpoints, Progress
from tlx.training.learner import Learner, TrainState
from tlx.training.reporting import Row, summarise
from tlx.training.stepper import Stepper

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loop:
  learner: Learner
  batches: Callable[[int], Batch]
  count_tokens: Callable[[Batch], int]
  mesh: Mesh
  checkpoints: Checkpoints
  steps: int
  seed: int = 0
  row_multiple: int = 1
  log_every: int = 10
  observe: Callable[[int, Params], Row] = lambda step, params: {}  # adds to each logged row
  checkpoint_every: int = 500
  evaluate: Callable[[Params], Row] = lambda params: {}
  eval_every: int | None = None
  keep_best: str | None = None  # a metric
  lower_is_better: bool | None = None  # by default, if its name ends in "loss"
  patience: int | None = None  # evaluations without a new best before stopping
  debug_nans: bool = False

  def run(
    self, state: TrainState, progress: Progress, record: Callable[[Row], None]
  ) -> tuple[TrainState, Progress]:
    """Trains from `progress` to the last step, and consumes `state`."""
    stepper = Stepper(
      self.learner,
      self.batches,
      self.mesh,
      state,
      seed=self.seed,
      row_multiple=self.row_multiple,
      donate=not self.debug_nans,
    )
    began = time.perf_counter() - progress.seconds
    try:
      while progress.step < self.steps and not self._out_of_patience(progress):
        step = self._next_stop(progress.step)
        state, tokens, means = self._train(stepper, state, progress.step, step)
        seconds = time.perf_counter() - began
        progress = replace(progress, step=step, tokens=progress.tokens + tokens, seconds=seconds)
        row = {"step": step, "tokens": progress.tokens, "seconds": seconds, **means}
        row |= self.observe(step, state.params)
        # The caller evaluates the final model, so the last step is scored here only to rank it.
        if self._due(step, self.eval_every) and (step < self.steps or self.keep_best):
          results = self.evaluate(state.params)
          _log.info("Step %d: %s", step, summarise(results))
          row |= {f"eval/{name}": value for name, value in results.items()}
          progress = self._rank(progress, results)
        record(row)
        is_best = progress.best_step == step
        if self._due(step, self.checkpoint_every) or is_best or self._out_of_patience(progress):
          if leaf := nans.first_non_finite(state):
            self._stop(f"{leaf} is not finite after step {step}")
          self.checkpoints.save(state, progress)
        self.checkpoints.wait(block=False)
    finally:
      self.checkpoints.wait()
    if self._out_of_patience(progress):
      _log.info("Stopped at step %d: %s no longer improves", progress.step, self.keep_best)
    return state, progress

  def _train(
    self, stepper: Stepper, state: TrainState, step: int, stop: int
  ) -> tuple[TrainState, int, Row]:
    """The state at `stop`, and the tokens and mean metrics of the steps on the way."""
    began, first, tokens = time.perf_counter(), step, 0
    sums: dict[str, np.ndarray] = {}
    while step < stop:
      before = state
      state, taken = stepper.advance(state, step, 1 if self.debug_nans else stop - step)
      for batch, metrics in taken:
        step, tokens = step + 1, tokens + self.count_tokens(batch)
        for name, mean in metrics.items():
          sums[name] = sums.get(name, 0) + np.array(mean, np.float64)
        for name in ("loss", "gradient_norm"):
          if not np.isfinite(sums.get(name, 0)).all():
            repeat = partial(stepper.repeat, before, batch)
            cause = nans.explain(repeat, before) if self.debug_nans else None
            self._stop(f"The {name.replace('_', ' ')} is not finite at step {step}", cause)
    seconds = time.perf_counter() - began
    means = {name: float(total / (weight or 1)) for name, (total, weight) in sums.items()}
    speeds = {"tokens_per_second": tokens / seconds, "seconds_per_step": seconds / (stop - first)}
    return state, tokens, means | speeds

  def _next_stop(self, step: int) -> int:
    """The next step that is logged. The first always is, to show that training has begun."""
    periods = (self.log_every, self.checkpoint_every, self.eval_every)
    due = [(step // every + 1) * every for every in periods if every]
    return min(self.steps, *due) if step else 1

  def _due(self, step: int, every: int | None) -> bool:
    return every is not None and (step % every == 0 or step == self.steps)

  def _rank(self, progress: Progress, results: Row) -> Progress:
    if self.keep_best is None:
      return progress
    value, best = results[self.keep_best], progress.best_value
    lower = (
      self.keep_best.endswith("loss") if self.lower_is_better is None else self.lower_is_better
    )
    sign = -1 if lower else 1
    if np.isfinite(value) and (best is None or sign * (value - best) > 0):
      return replace(progress, best_step=progress.step, best_value=value, evaluations_since_best=0)
    return replace(progress, evaluations_since_best=progress.evaluations_since_best + 1)

  def _out_of_patience(self, progress: Progress) -> bool:
    return self.patience is not None and progress.evaluations_since_best >= self.patience

  def _stop(self, fact: str, cause: str | None = None) -> NoReturn:
    self.checkpoints.wait()
    saved = self.checkpoints.steps()
    kept = f"The checkpoint of step {saved[-1]} is intact." if saved else "Nothing was saved yet."
    advice = "Lower the learning rate, or add -b Run.debug_nans=True to find the operation."
    raise RunError(f"{fact}. {kept} {cause or advice}")
