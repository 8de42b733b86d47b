"""Turns a `Run` into its parts, and trains it in a folder."""

import dataclasses
import functools
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from tlx.core import selectors, sharding
from tlx.core.cache import keep_compiled_programs, write_atomically
from tlx.core.errors import UserError, suggest
from tlx.core.fingerprints import describe, digest
from tlx.core.precision import resolve_dtype
from tlx.core.types import Batch, Context, LossOutput, Params
from tlx.data import Batches, Lengths, Split, worker
from tlx.data.packing import real_tokens
from tlx.evaluation import SplitEvaluator, by_task
from tlx.models import Execution, Model, Usage
from tlx.models.model import Origin, abstract_params, build_network, from_scratch
from tlx.runs.folder import RunFolder, open_model, open_tokenizer
from tlx.runs.run import Run
from tlx.training import GradientLearner, Loop, TrainState
from tlx.training.checkpoints import Checkpoints, Progress
from tlx.training.reporting import reporter, summarise

_log = logging.getLogger(__name__)
DEFAULT_EPOCHS, MIN_DEFAULT_STEPS = 3, 100

_MAY_CHANGE = {"steps", "epochs", "mesh", "remat", "scan_layers", "debug_nans", "callbacks"}
_MAY_CHANGE |= {"log_every", "checkpoint_every", "keep_checkpoints"}
_EVALUATION = {"eval_every", "eval_examples", "decoding"}  # may change unless they pick the best
_KNOWN_BY_CONTENT = {"data", "model", "from_scratch", "architecture"}


class Job:
  """A run with its data stored and its model found, and as yet no weights in memory."""

  def __init__(self, run: Run) -> None:
    keep_compiled_programs()
    self.run, self.mesh = run, sharding.make_mesh(run.mesh)
    self.execution = Execution(resolve_dtype(run.dtype), run.dropout, run.remat, run.scan_layers)
    origin, lengths = self._find_origin(), Lengths(run.input_length, run.target_length)
    self.batches = Batches(
      run.mixture,
      origin.tokenizer,
      batch_size=run.batch_size,
      lengths=lengths,
      seed=run.seed,
      rows=run.rows,
      row_multiple=run.microbatches,
    )
    self.held_out = {
      task.name: Split(task, "validation", origin.tokenizer, lengths)
      for task in run.mixture.tasks
      if task.source("validation")
    }
    for name in sorted(_EVALUATION) if not self.held_out else ():
      if getattr(run, name) != getattr(Run, name):
        raise UserError(f"{name} needs data to evaluate on. Give --eval or a validation split.")
    for split in (*self.batches.splits.values(), *self.held_out.values()):
      split.report()
    self.origin = dataclasses.replace(origin, usage=self._usage())
    self.evaluators = {
      name: SplitEvaluator(split, run.decoding, run.eval_examples)
      for name, split in self.held_out.items()
    }
    self.steps = run.steps or self._default_steps()
    optimizer = run.optimizer(learning_rate=self._learning_rate)
    self.learner = GradientLearner(
      self._loss, optimizer, run.trainable, run.microbatches, run.clip_norm
    )
    self.abstract_params = abstract_params(origin.architecture, self.mesh)
    self.abstract_state = self._abstract_state()
    # Mistakes in the loss and the schedule show now, before a folder is made.
    context = Context(jax.random.key(0), 0, self.abstract_state.frozen)
    jax.eval_shape(self._loss, self.abstract_state.trainable, self.batches(0), context)
    jax.eval_shape(self._learning_rate, 0)

  def train(
    self, out: Path, config: str | None = None, other_settings: Mapping[str, Any] | None = None
  ) -> dict[str, float]:
    """Trains in `out` or resumes there, and returns the final metrics.

    `config` is saved as `config.gin`. `other_settings` must stay the same for a run to resume.
    """
    folder = RunFolder(out)
    state = None if folder.record() else self._first_state()
    with folder.claim(self.origin, {**self._identity(), **(other_settings or {})}):
      checkpoints = folder.checkpoints(self.run.keep_checkpoints)
      if progress := checkpoints.recover():
        state, progress = self._resume(out, checkpoints, progress)
      else:
        state, progress = state or self._first_state(), Progress(self.steps)
      saved_results = out / "results.json"
      if progress.step < self.steps:
        saved_results.unlink(missing_ok=True)
      elif saved_results.exists() and not self.evaluators:  # nothing to do, and scores to keep
        return json.loads(saved_results.read_bytes())
      if config:
        write_atomically(out / "config.gin", config)
      self._announce()
      with reporter(out, progress.step, self.steps) as record:
        state, progress = self._loop(checkpoints).run(state, progress, record)
      params, state = state.params, None  # frees the optimiser's memory for evaluation
      results = self._final_results(params, progress, checkpoints)
      write_atomically(saved_results, json.dumps(results, indent=2) + "\n")
    return results

  def model(self, params: Params) -> Model:
    """In float32, so that a run's scores are those that `tlx eval` and an export give."""
    return self.origin.with_params(params, self.mesh, Execution(scan=self.run.scan_layers))

  def evaluate(self, params: Params) -> dict[str, float]:
    return by_task(self.evaluators, self.model(params), prefix=len(self.run.mixture.tasks) > 1)

  def _find_origin(self) -> Origin:
    run = self.run
    if run.architecture:
      return from_scratch(run.architecture, open_tokenizer(run.model), run.seed)
    base = open_model(run.model)
    return from_scratch(base.architecture, base.tokenizer, run.seed) if run.from_scratch else base

  def _usage(self) -> Usage:
    split, *others = self.batches.splits.values()
    if others or split.task.objective:
      return Usage(input_length=self.run.input_length)
    labels = tuple(split.task.labels) if split.task.labels else None
    return Usage(split.task.template, labels, self.run.input_length, split.answer_room)

  def _default_steps(self) -> int:
    epoch = sum(split.size for split in self.batches.splits.values()) / self.run.batch_size
    if self.run.epochs:
      return math.ceil(self.run.epochs * epoch)
    return max(math.ceil(DEFAULT_EPOCHS * epoch), MIN_DEFAULT_STEPS)

  def _learning_rate(self, step: jax.Array) -> jax.Array:
    return self.run.learning_rate * self.run.schedule(step, self.steps)

  def _loss(self, trainable: Params, batch: Batch, context: Context) -> LossOutput:
    network = build_network(self.origin.architecture, self.execution)
    return self.run.loss(network, selectors.merge(trainable, context.frozen), batch, context)

  def _abstract_state(self) -> TrainState:
    shapes = jax.eval_shape(self.learner.init, self.abstract_params)
    return jax.tree.map(
      lambda leaf, placed: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=placed),
      shapes,
      sharding.like_params(self.mesh, shapes, self.abstract_params),
    )

  def _first_state(self) -> TrainState:
    _log.info("Weights: %s", self.origin.name)
    params = self.origin.read(self.abstract_params)
    if self.run.keep_best:
      results = self.evaluate(params)
      _log.info("Step 0: %s", summarise(results))
      if self.run.keep_best not in results:
        hint = suggest(self.run.keep_best, results)
        raise UserError(f"keep_best names {self.run.keep_best!r}, which is not reported. {hint}")
    shardings = jax.tree.map(lambda leaf: leaf.sharding, self.abstract_state)
    return jax.jit(self.learner.init, out_shardings=shardings, donate_argnums=0)(params)

  def _resume(
    self, out: Path, checkpoints: Checkpoints, progress: Progress
  ) -> tuple[TrainState, Progress]:
    if self.steps < progress.last_step:
      raise UserError(
        f"{out} holds a run of {progress.last_step} steps. Ask for at least as many, or choose a "
        "new folder."
      )
    _log.info("Weights: resuming %s from step %d", out, progress.step)
    if self.steps > progress.last_step:
      _log.info("The schedule now runs to step %d, not %d", self.steps, progress.last_step)
    state = checkpoints.restore(progress.step, self.abstract_state)
    return state, dataclasses.replace(progress, last_step=self.steps)

  def _identity(self) -> dict[str, Any]:
    """All that must be the same for a resumed run to be the same run."""
    skipped = _MAY_CHANGE | _KNOWN_BY_CONTENT | (set() if self.run.keep_best else _EVALUATION)
    settings = {name: value for name, value in vars(self.run).items() if name not in skipped}
    identity = describe(settings | {"architecture": self.origin.architecture})
    identity["dtype"] = self.execution.dtype
    identity["weights"] = digest(self.origin.fingerprint())
    identity["labels"] = digest(self.origin.usage.labels)
    identity["data"] = self.batches.identity()
    if self.run.keep_best:
      identity["held_out"] = {name: split.content for name, split in self.held_out.items()}
    return identity

  def _announce(self) -> None:
    trained = selectors.count(self.abstract_state.trainable)
    _log.info(
      "Training %s parameters for %d steps of %d examples, in %s on %d × %s",
      *(f"{trained:,}", self.steps, self.run.batch_size, self.execution.dtype),
      *(self.mesh.size, self.mesh.devices.flat[0].device_kind),
    )
    rows, parts = self.batches.packer.rows, sharding.row_shards(self.mesh) * self.run.microbatches
    if rows % parts:
      _log.warning(
        "Batches have %d rows, padded to split %d ways. Set Run.rows to a multiple of that.",
        *(rows, parts),
      )

  def _loop(self, checkpoints: Checkpoints) -> Loop:
    run = self.run
    return Loop(
      self.learner,
      self.batches,
      real_tokens,
      self.mesh,
      checkpoints,
      self.steps,
      seed=run.seed,
      row_multiple=run.microbatches,
      log_every=run.log_every,
      observe=self._observe,
      checkpoint_every=run.checkpoint_every,
      evaluate=self.evaluate,
      eval_every=run.eval_every,
      keep_best=run.keep_best,
      lower_is_better=run.lower_is_better,
      patience=run.patience,
      debug_nans=run.debug_nans,
    )

  def _observe(self, step: int, params: Params) -> dict[str, float]:
    values = {"learning_rate": self._compiled_rate(step - 1)}
    for callback in self.run.callbacks:
      values.update(callback(step, self.model(params)) or {})
    return {name: float(value) for name, value in values.items()}

  @functools.cached_property
  def _compiled_rate(self) -> Any:
    return jax.jit(self._learning_rate)

  def _final_results(
    self, params: Params, progress: Progress, checkpoints: Checkpoints
  ) -> dict[str, float]:
    step, best = progress.step, progress.best_step
    if best in checkpoints.steps() and best != step and checkpoints.keep_if_whole(best):
      step, params = best, checkpoints.params(best, self.abstract_params)
    results = self.evaluate(params)
    if results:
      _log.info("Results at step %d: %s", step, summarise(results))
    worker.stop()
    return results | {"step": step}
