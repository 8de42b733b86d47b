"""Trains a small network on labelled arrays, or to denoise them."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh

from tlx.core import meshes, placing, selectors
from tlx.core.episodes import CLASSES, VALUES, Spec
from tlx.core.errors import UserError
from tlx.core.fingerprints import describe, digest
from tlx.core.precision import resolve_dtype
from tlx.core.ragged import Ragged
from tlx.core.shares import stretch
from tlx.core.types import Batch, Context, LossOutput, Mean, Params
from tlx.data import Labelled
from tlx.data.labelled import Pool, array_pools, make_batch
from tlx.data.labels import report_unseen
from tlx.evaluation.evaluators import sample
from tlx.meta.base import READOUT
from tlx.models import Execution, Head, Usage
from tlx.runs.array_model import ArrayModel
from tlx.runs.blueprint import Blueprint
from tlx.runs.job import Job
from tlx.runs.opening import open_saved
from tlx.runs.run import Run
from tlx.runs.saved import Saved


class ArrayJob(Job):
  units = ("examples", "examples")

  def __init__(self, run: Run, mesh: Mesh | None = None) -> None:
    super().__init__(run, mesh or meshes.make_mesh(run.mesh))
    assert isinstance(run.data, Labelled) and run.network
    if getattr(run.network, "mixes_examples", False):
      raise UserError(
        f"{type(run.network).__name__} normalises over its batch, which suits only episodes. Use "
        "models.Perceptron, or a network of your own."
      )
    self.origin, self._noise, pools = None, run.data.noise, array_pools(run.data)
    self.pool, self._held_out = pools["train"], pools.get("validation")
    shape, labels = self.pool.input_shape or (), None
    if self._noise is None:
      names, self.classes = np.unique(self.pool.labels, return_inverse=True)
      labels, spec = tuple(map(str, names)), Spec(CLASSES, len(names), shape)
      if self._held_out:
        report_unseen(set(map(str, self._held_out.labels)), labels, self._held_out.name)
    else:
      spec = Spec(VALUES, math.prod(shape), shape)
      inputs = np.asarray(self.pool.inputs)
      if inputs.dtype != np.uint8 and not 0 <= inputs.min() <= inputs.max() <= 1:
        raise UserError("Denoising needs inputs from 0 to 1, or bytes. Scale them.")
      if run.frozen_features:
        raise UserError("Frozen features need labels, and denoising has none.")
    self.usage, self.execution = (
      Usage(labels=labels),
      Execution(resolve_dtype(run.dtype, self.mesh)),
    )
    self.blueprint = Blueprint(run.network, run.tuner, run.trainable, spec=spec)
    self._parent = None if run.model == Run.model else self._open_parent()
    self.rows, self.microbatches = run.batch_size, run.microbatches or 1
    self.steps = 0 if run.frozen_features else self.steps_for(len(self.pool.labels))
    self._order = functools.lru_cache(2)(self._shuffled)
    readout = [f"{READOUT}/kernel", f"{READOUT}/bias"]
    self.assemble(readout if run.frozen_features else self.blueprint.tuned)

  def batch(self, step: int, rows: np.ndarray | None = None) -> Batch:
    start, size = step * self.rows, len(self.pool.labels)
    return self.batch_of(stretch(self._order, size, start, start + self.rows), rows)

  def batch_of(self, indices: np.ndarray, rows: np.ndarray | None = None) -> Batch:
    rows = np.arange(len(indices)) if rows is None else rows
    own = indices[rows[rows < len(indices)]]
    columns = {} if self._noise is not None else {"targets": self.classes[own].astype(np.int32)}
    batch = make_batch(self.pool.inputs, own, 1, **columns)
    return {name: placing.pad_to(array, rows.shape) for name, array in batch.items()}

  def count(self, batch: Batch) -> Any:
    return (batch["weights"] != 0).sum()

  def loss(self, trainable: Params, batch: Batch, context: Context) -> LossOutput:
    base, params = self.blueprint.base(self.execution), selectors.merge(trainable, context.frozen)
    if self._noise is None:
      return base.loss(params, batch, context)
    inputs, key = batch["inputs"], jax.random.key(0) if context.key is None else context.key
    kept = jax.random.bernoulli(jax.random.fold_in(key, 1), 1 - self._noise, inputs.shape)
    # Scaled up, so that whole inputs give features of the size that were trained.
    noisy = {**batch, "inputs": jnp.where(kept, inputs / (1 - self._noise), 0)}
    nats_N = _reconstruction(base.outputs(params, noisy, context), inputs)
    return LossOutput(Mean(batch["weights"] * nats_N, batch["weights"]))

  def model(self, params: Params, execution: Execution) -> ArrayModel:
    return ArrayModel(self.blueprint, params, self.mesh, self.usage, execution)

  def evaluate(self, params: Params) -> dict[str, float]:
    if self._held_out is None:
      return {}
    inputs, targets = self.scored(self._held_out)
    logits_NC = self.model(params, self.exact).outputs(inputs)
    if self._noise is not None:
      clean = make_batch(inputs, np.arange(len(inputs)))["inputs"]
      return {"loss": float(_reconstruction(logits_NC, clean).mean())}
    nats_N = optax.softmax_cross_entropy_with_integer_labels(logits_NC, targets)[targets >= 0]
    accuracy = np.mean(logits_NC.argmax(axis=1) == targets)
    return {"accuracy": float(accuracy), "loss": float(nats_N.mean())}

  def scored(self, pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """The inputs to evaluate on, and their classes: −1 for one that training lacks."""
    chosen = sample(len(pool.labels), self.run.eval_examples)
    numbers = {label: number for number, label in enumerate(self.usage.labels or ())}
    targets = [numbers.get(str(label), -1) for label in pool.labels[chosen]]
    return np.asarray(pool.inputs)[chosen], np.array(targets, np.int32)

  def contents(self) -> tuple[Any, Any]:
    return [self.pool.content, self._noise], self._held_out and self._held_out.content

  def first_extras(self) -> Params:
    """The network of the run that it starts from, and that run's readout if it asks the same."""
    if not self._parent:
      return {}
    spec, parts = self._parent.blueprint().spec, list(self.blueprint.own_shapes(self.mesh))
    if spec and spec.outputs == self.blueprint.spec.outputs and self._parent.usage == self.usage:  # type: ignore[union-attr]
      parts.append(READOUT)
    shapes = self.blueprint.shapes(self.mesh)
    return self._parent.read({part: shapes[part] for part in parts})

  def first_state(self) -> Any:
    state = super().first_state()
    if not self.run.frozen_features:
      return state
    features_ND = self.model(state.params, self.exact).features(self.pool.inputs)
    targets = Ragged.from_rows(self.classes[:, None].astype(np.int32))
    head = Head("classify", len(self.usage.labels or ()))
    return self.with_fitted(
      state, READOUT, self.run.frozen_features(head, features_ND, targets, self.run.seed)
    )

  @property
  def weights_from(self) -> str:
    return self._parent.name if self._parent else super().weights_from

  @functools.cached_property
  def weights_digest(self) -> str:
    return digest(self._parent.fingerprint() if self._parent else self.run.seed)

  def _open_parent(self) -> Saved:
    saved = open_saved(self.run.model)
    theirs = saved and "network" in saved.record and saved.blueprint()
    if not (saved and theirs) or theirs.tuner or _shape(theirs) != _shape(self.blueprint):
      raise UserError(
        f"Run.network starts from a run of the same shape with no tuner, and {self.run.model} is "
        "none. Give such a run as Run.model, or drop it."
      )
    return saved

  def _shuffled(self, epoch: int) -> np.ndarray:
    return np.random.default_rng([self.run.seed, epoch]).permutation(len(self.pool.labels))


def _shape(blueprint: Blueprint) -> Any:
  return describe(jax.tree.map(lambda leaf: leaf.shape, blueprint.own_shapes(meshes.imagined())))


def _reconstruction(logits_ND: Any, inputs: Any) -> jax.Array:
  return optax.sigmoid_binary_cross_entropy(logits_ND, inputs.reshape(logits_ND.shape)).sum(axis=1)
