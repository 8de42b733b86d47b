"""The one train loop. It never asks which method it runs."""

import collections
import dataclasses
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import numpy as np
from jax.sharding import Mesh

from tlx.core import sharding
from tlx.core.errors import RunError
from tlx.core.types import Batch, Params
from tlx.training import nans
from tlx.training.checkpoints import Checkpoints, Progress
from tlx.training.learner import Learner, Metrics, TrainState
from tlx.training.reporting import Row, summarise

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loop:
  learner: Learner
  batches: Callable[[int], Batch]
  count_tokens: Callable[[Batch], int]
  mesh: Mesh
  steps: int
  seed: int = 0
  row_multiple: int = 1
  log_every: int = 10
  observe: Callable[[int, Params], Row] = lambda step, params: {}  # adds to each logged row
  checkpoint_every: int = 500
  evaluate: Callable[[Params], Row] = lambda params: {}
  eval_every: int | None = None
  keep_best: str | None = None  # a metric; lower is better if its name ends in "loss"
  patience: int | None = None  # evaluations without a new best before stopping
  debug_nans: bool = False

  def run(
    self,
    state: TrainState,
    progress: Progress,
    checkpoints: Checkpoints,
    record: Callable[[Row], None],
  ) -> tuple[TrainState, Progress]:
    """Trains from `progress` to the last step, and consumes `state`."""
    shardings = jax.tree.map(lambda leaf: leaf.sharding, state)
    train_step = jax.jit(
      self._step,
      donate_argnums=() if self.debug_nans else 0,
      out_shardings=(shardings, sharding.replicated(self.mesh)),
    )
    window, began = _Window(), time.perf_counter() - progress.seconds
    try:
      while progress.step < self.steps and not self._out_of_patience(progress):
        step, batch = progress.step + 1, self.batches(progress.step)
        placed = sharding.shard_rows(self.mesh, batch, self.row_multiple)
        before, (state, metrics) = state, train_step(state, placed)
        tokens = self.count_tokens(batch)
        progress = dataclasses.replace(progress, step=step, tokens=progress.tokens + tokens)
        evaluates = self._due(step, self.eval_every) and (step < self.steps or self.keep_best)
        saves = self._due(step, self.checkpoint_every)
        logs = step == 1 or saves or evaluates or self._due(step, self.log_every)

        # Metrics are read a step late, so that the device need not wait for the host.
        window.add(step, metrics, tokens)
        if failed := window.settle(leave=0 if logs or self.debug_nans else 1):
          raise self._stopped(failed, checkpoints, before, placed)
        checkpoints.wait(block=False)
        if not logs:
          continue
        progress = dataclasses.replace(progress, seconds=time.perf_counter() - began)
        row = {"step": step, "tokens": progress.tokens, "seconds": progress.seconds}
        row |= {**window.close(), **self.observe(step, state.params)}
        if evaluates:
          results = self.evaluate(state.params)
          _log.info("Step %d: %s", step, summarise(results))
          row |= {f"eval/{name}": value for name, value in results.items()}
          progress = self._rank(progress, results)
        record(row)
        if saves or progress.best_step == step or self._out_of_patience(progress):
          if leaf := nans.first_non_finite(state):
            raise self._stopped(
              f"{leaf} is not finite after step {step}", checkpoints, before, placed
            )
          checkpoints.save(state, progress)
        window = _Window()
    finally:
      checkpoints.wait()
    if self._out_of_patience(progress):
      _log.info("Stopped at step %d: %s no longer improves", progress.step, self.keep_best)
    return state, progress

  def _step(self, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
    key = jax.random.fold_in(jax.random.key(self.seed), state.step)
    return self.learner.step(state, batch, key)

  def _due(self, step: int, every: int | None) -> bool:
    return every is not None and (step % every == 0 or step == self.steps)

  def _rank(self, progress: Progress, results: Row) -> Progress:
    if self.keep_best is None:
      return progress
    value, sign = results[self.keep_best], -1 if self.keep_best.endswith("loss") else 1
    if np.isfinite(value) and (
      progress.best_value is None or sign * (value - progress.best_value) > 0
    ):
      best = {"best_step": progress.step, "best_value": value}
      return dataclasses.replace(progress, **best, evaluations_since_best=0)
    return dataclasses.replace(progress, evaluations_since_best=progress.evaluations_since_best + 1)

  def _out_of_patience(self, progress: Progress) -> bool:
    return self.patience is not None and progress.evaluations_since_best >= self.patience

  def _stopped(
    self, cause: str, checkpoints: Checkpoints, before: TrainState, batch: Batch
  ) -> RunError:
    checkpoints.wait()
    saved = checkpoints.steps()
    kept = f"The checkpoint of step {saved[-1]} is intact." if saved else "Nothing was saved yet."
    if self.debug_nans:
      return RunError(f"{cause}: {nans.explain(self._step, before, batch)} {kept}")
    return RunError(
      f"{cause}. {kept} Try a lower learning rate in a new folder, or add "
      "-b Run.debug_nans=True to find the operation."
    )


class _Window:
  """The steps since the last logged row."""

  def __init__(self) -> None:
    self._began, self._steps, self._tokens = time.perf_counter(), 0, 0
    self._pending: collections.deque[tuple[int, Metrics]] = collections.deque()
    self._sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))

  def add(self, step: int, metrics: Metrics, tokens: int) -> None:
    self._pending.append((step, metrics))
    self._steps, self._tokens = self._steps + 1, self._tokens + tokens

  def settle(self, leave: int) -> str | None:
    """Waits for all but the last `leave` steps. Says what was not finite, if anything."""
    while len(self._pending) > leave:
      step, metrics = self._pending.popleft()
      for name, mean in jax.device_get(metrics).items():
        self._sums[name] += mean
      for name in ("loss", "gradient_norm"):
        if name in metrics and not np.isfinite(self._sums[name]).all():
          return f"The {name.replace('_', ' ')} is not finite at step {step}"
    return None

  def close(self) -> Mapping[str, float]:
    seconds = time.perf_counter() - self._began
    means = {name: float(total / (weight or 1)) for name, (total, weight) in self._sums.items()}
    speeds = {
      "tokens_per_second": self._tokens / seconds,
      "seconds_per_step": seconds / self._steps,
    }
    return means | speeds
