"""Trains a text model on a task or a mixture."""

import dataclasses
import inspect
import logging
import math
from typing import Any

import numpy as np
from jax.sharding import Mesh

from tlx import objectives
from tlx.core import meshes, placing, selectors, sharding
from tlx.core.precision import resolve_dtype
from tlx.core.types import Batch, Context, LossOutput, Params
from tlx.data import Batches, Lengths, Mixture, Task
from tlx.data.mixtures import as_mixture
from tlx.data.packing import real_tokens
from tlx.data.splits import open_splits
from tlx.evaluation import SplitEvaluator, by_task
from tlx.models import Execution, Model, Usage
from tlx.models.model import Origin, build_network
from tlx.runs.blueprint import Blueprint
from tlx.runs.job import Job, find_origin
from tlx.runs.run import Run

_log = logging.getLogger(__name__)
DEFAULT_EPOCHS, MIN_DEFAULT_STEPS = 3, 100


class TextJob(Job):
  origin: Origin

  def __init__(self, run: Run, mesh: Mesh | None = None) -> None:
    super().__init__(run, mesh or meshes.make_mesh(run.mesh))
    assert isinstance(run.data, Task | Mixture)
    self.origin, self.mixture = find_origin(run, self.mesh), as_mixture(run.data)
    # A user's own loss may take second derivatives, which no fused kernel has.
    is_first_order = inspect.unwrap(run.loss) is objectives.text_to_text
    fused = is_first_order if run.fused_attention is None else run.fused_attention
    dtype = resolve_dtype(run.dtype, self.mesh)
    self.execution = Execution(dtype, run.dropout, run.remat, run.scan_layers, fused)
    self.microbatches, lengths = run.microbatches or 1, Lengths(run.input_length, run.target_length)
    self.batches = Batches(
      self.mixture,
      self.origin.tokenizer,
      batch_size=run.batch_size,
      lengths=lengths,
      seed=run.seed,
      rows=run.rows,
      row_multiple=self.microbatches,
    )
    for split in self.batches.splits.values():
      split.report()
    self.held_out = open_splits(self.mixture.tasks, "validation", self.origin.tokenizer, lengths)
    self.evaluators = {
      name: SplitEvaluator(split, run.decoding, run.eval_examples)
      for name, split in self.held_out.items()
    }
    self.blueprint = Blueprint(self.origin.architecture, run.tuner, run.trainable)
    self.usage, self.steps = self._usage(), run.steps or self._default_steps()
    self.rows = self.batches.packer.rows
    self.assemble(self.blueprint.tuned)

  def batch(self, step: int, rows: np.ndarray | None = None) -> Batch:
    return self.batches(step, rows)

  def widest_row(self) -> Batch:
    inputs, targets = self.batches.packer.ladder[-1]
    return {
      name: placing.pad_to(row[:, :0], (1, inputs if name.startswith("input") else targets))
      for name, row in super().widest_row().items()
    }

  def count(self, batch: Batch) -> Any:
    return real_tokens(batch)

  def loss(self, trainable: Params, batch: Batch, context: Context) -> LossOutput:
    network = build_network(self.origin.architecture, self.execution)
    weights = self.blueprint.weights(selectors.merge(trainable, context.frozen))
    return self.run.loss(network, weights, batch, context)

  def model(self, params: Params, execution: Execution) -> Model:
    origin = dataclasses.replace(self.origin, usage=self.usage)
    params = self.blueprint.merged(params) if self.run.tuner else params
    return origin.with_params(params, self.mesh, execution)

  def evaluate(self, params: Params) -> dict[str, float]:
    return by_task(
      self.evaluators, self.model(params, self.exact), prefix=len(self.mixture.tasks) > 1
    )

  def contents(self) -> tuple[Any, Any]:
    return self.batches.identity(), {name: split.content for name, split in self.held_out.items()}

  def announce(self) -> None:
    super().announce()
    if self.rows % (parts := sharding.row_shards(self.mesh) * self.microbatches):
      _log.warning(
        "Batches have %d rows, padded to split %d ways. Set Run.rows to a multiple of that.",
        *(self.rows, parts),
      )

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
