"""Trains a network on labelled arrays, pictures or clips."""

import functools
import logging
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from tlx.core import hosts, meshes, placing, selectors
from tlx.core.errors import UserError
from tlx.core.fingerprints import describe, digest
from tlx.core.precision import resolve_dtype
from tlx.core.ragged import Ragged
from tlx.core.shares import stretch
from tlx.core.types import Batch, Context, LossOutput, Params
from tlx.data import Labelled, Layout
from tlx.data.labelled import Pool, array_pools, make_batch
from tlx.data.labels import are_scores
from tlx.data.media import Media
from tlx.evaluation.evaluators import sample
from tlx.layers.convolution import RUNNING, STATISTICS
from tlx.models import Execution, Head, Multimodal, ResNet
from tlx.models.heads import READOUT, TASK_LAYERS
from tlx.models.media import MediaFamily, reads_frames
from tlx.models.model import ArrayOrigin
from tlx.runs import array_goals, origins
from tlx.runs.array_model import ArrayModel
from tlx.runs.blueprint import Blueprint
from tlx.runs.frozen_states import FrozenStates
from tlx.runs.job import Job
from tlx.runs.run import Run
from tlx.runs.written_answers import Answers
from tlx.training import GradientLearner, TrainState
from tlx.training.learner import StatisticsLearner

_log = logging.getLogger(__name__)


class ArrayJob(Job):
  origin: ArrayOrigin | None
  units = ("examples", "examples")

  def __init__(
    self, run: Run, mesh: Mesh | None = None, origin: Any = None, is_in_sequence: bool = False
  ) -> None:
    super().__init__(run, mesh or meshes.make_mesh(run.mesh))
    assert isinstance(run.data, Labelled)
    self.origin = origins.find_for_arrays(run, self.mesh, origin)
    is_wanted = run.is_random if run.train_statistics is None else run.train_statistics
    self.network = origins.network_of(run, self.origin)
    self._trains_statistics = isinstance(self.network, ResNet) and is_wanted and not is_in_sequence
    if getattr(self.network, "mixes_examples", False):
      raise UserError(
        f"{type(self.network).__name__} normalises over its batch, which suits only episodes. Use "
        "models.ResNet, models.Perceptron, or a network of your own."
      )
    pools = array_pools(run.data, Layout(network=self.network))
    self.pool, self._held_out = pools["train"], pools.get("validation")
    self.goal = self._goal(run.data)
    for pool in filter(None, (self.pool, self._held_out)):
      self.goal.check(pool)
    if (run.frozen_features or is_in_sequence) and not isinstance(self.goal, array_goals.Classes):
      raise UserError("Frozen features and sequences need labels, with a class for each example.")
    if run.frozen_features and getattr(self.network, "task_layers", None):
      raise UserError("Frozen features have no task layers. Drop those, or use --tuning head.")
    spec = self.goal.spec(self.pool.input_shape or ())
    self.blueprint = Blueprint(self.network, run.tuner, run.trainable, spec=spec)
    origins.require_fit(self.origin, self.blueprint)
    self.usage, dtype = self.goal.usage, resolve_dtype(run.dtype, self.mesh)
    how = (run.dropout, run.remat, run.scan_layers, True) if self._reads_media else ()
    self.execution = Execution(dtype, *how)
    self.rows, self.microbatches = run.batch_size, run.microbatches or 1
    self.steps = 0 if run.frozen_features else self.steps_for(len(self.pool.labels))
    self._order = functools.lru_cache(2)(self._shuffled)
    self._states: FrozenStates | None = None
    readout = [f"{READOUT}/kernel", f"{READOUT}/bias"]
    self._trained = readout if run.frozen_features else self.blueprint.tuned
    self.assemble(self._trained)

  def batch(self, step: int, rows: np.ndarray | None = None) -> Batch:
    start, size = step * self.rows, len(self.pool.labels)
    return self.batch_of(stretch(self._order, size, start, start + self.rows), rows, step)

  def batch_of(self, indices: np.ndarray, rows: np.ndarray | None = None, step: int = 0) -> Batch:
    rows = np.arange(len(indices)) if rows is None else rows
    own = indices[rows[rows < len(indices)]]
    batch = self._states.batch(own) if self._states else make_batch(self.pool.inputs, own)
    batch = self.goal.with_targets(batch, self.pool, own, step)
    return jax.tree.map(lambda array: placing.pad_to(array, rows.shape), batch)

  def widest_row(self) -> Batch:
    lengths = getattr(self.pool.inputs, "lengths", None)
    return self.batch_of(np.array([0 if lengths is None else lengths.argmax()]))

  def count(self, batch: Batch) -> Any:
    return (batch["weights"] != 0).sum()

  def loss(self, trainable: Params, batch: Batch, context: Context) -> LossOutput:
    network, base = self.blueprint.backbone(self.execution), self.blueprint.base(self.execution)
    params = selectors.merge(selectors.merge(trainable, context.frozen), context.state)
    weights, shown = self.blueprint.weights(params), self.goal.shown(batch, context)
    if self._has_frozen_body and "states" not in shown:  # with no dropout, as when they are stored
      shown = {**shown, "states": network.run("body", weights, shown)}
    collections = [STATISTICS] * self._trains_statistics
    features, written = network.apply(
      {"params": weights}, shown, context.key, None, mutable=collections
    )
    output = self.goal.loss(base, base.readout(params, features), batch)
    return self.with_tuners_loss(output._replace(state=written.get(STATISTICS)), weights, batch)

  def tuners_view(self, batch: Batch) -> tuple[Any, jax.Array]:
    return self.blueprint.backbone(self.execution), batch["weights"][:, None]

  def learner_from(self, plain: GradientLearner) -> GradientLearner:
    return StatisticsLearner(**vars(plain)) if self._trains_statistics else plain

  def prepare(self, params: Params) -> None:
    is_repeated = self.steps * self.rows > len(self.pool.labels)
    if self._has_frozen_body and is_repeated and hosts.count() == 1:
      assert isinstance(self.pool.inputs, Media)
      _log.info("Computing the frozen network's states")
      self._states = FrozenStates.of(self.model(params, self.execution), self.pool.inputs)

  def model(self, params: Params, execution: Execution) -> ArrayModel:
    return ArrayModel(self.blueprint, params, self.mesh, self.usage, execution)

  def evaluate(self, params: Params) -> dict[str, float]:
    if self._held_out is None:
      return {}
    return self.goal.scores(self.model(params, self.exact), self.scored(self._held_out))

  def scored(self, pool: Pool) -> Pool:
    return pool.part(sample(len(pool.labels), self.run.eval_examples))

  def contents(self) -> tuple[Any, Any]:
    data: Any = self.run.data
    trained = [self.pool.content, describe(data.objective) or data.noise]
    if isinstance(self.goal, array_goals.Transcripts | Answers):
      trained.append(digest(self.pool.labels.tolist()))  # the pool knows only their order
    return trained, self._held_out and self._held_out.content

  def kept_in_adapter(self, params: Params) -> Params:
    return selectors.split(params, [*self._trained, *RUNNING * self._trains_statistics])[0]

  def first_extras(self) -> Params:
    """The readout of the model that it starts from, if that answers the same question."""
    if not (self.origin and self._keeps_readout):
      return {}
    return self.origin.read({READOUT: self.abstract_params[READOUT]})

  def new_parts(self) -> tuple[str, ...]:
    return (*super().new_parts(), *[READOUT] * (not self._keeps_readout))

  def first_state(self) -> TrainState:
    state = super().first_state()
    if not self.run.frozen_features:
      return state
    features_ND = self.model(state.params, self.exact).features(self.pool.inputs)
    targets = Ragged.from_rows(self.classes[:, None])
    head = Head("classify", len(self.usage.labels or ()))
    return self.with_fitted(
      state, READOUT, self.run.frozen_features(head, features_ND, targets, self.run.seed)
    )

  @property
  def classes(self) -> np.ndarray:
    return self.numbers(self.pool)

  def numbers(self, pool: Pool) -> np.ndarray:
    assert isinstance(self.goal, array_goals.Classes)
    return self.goal.numbers(pool.labels)

  def _goal(self, data: Labelled) -> array_goals.Goal:
    if data.noise is not None:
      return array_goals.Reconstruction(data.noise)
    if isinstance(self.network, Multimodal):
      return Answers.fitted(self.pool, self.network)
    if data.objective:
      if not reads_frames(self.network):
        raise UserError("Speech units need a model of audio, such as models.Wav2Vec2.")
      return array_goals.Units(data.objective, self.pool, self.run.seed)
    known = self.origin.usage.labels if self.origin and self.origin.has_readout else None
    if reads_frames(self.network):
      return array_goals.Transcripts.fitted(self.pool, known)
    classes = array_goals.Classes(tuple(map(str, np.unique(self.pool.labels))))
    if not self._reads_media:
      return classes
    if not self.run.head and (data.has_free_text or are_scores(classes.labels, is_closed=True)):
      raise UserError(
        f"The targets in {self.pool.name} look like numbers or free text. If they are classes, "
        "give --head classify."
      )
    return classes.checked(self.pool.name, known)

  @property
  def _reads_media(self) -> bool:
    return isinstance(self.network, MediaFamily)

  @property
  def _keeps_readout(self) -> bool:
    origin, spec = self.origin, self.blueprint.spec
    if not (origin and origin.spec and spec and origin.has_readout):
      return False
    return (origin.spec.outputs, origin.usage.labels) == (spec.outputs, self.usage.labels)

  @property
  def _has_frozen_body(self) -> bool:
    is_on_top = all(path.startswith((READOUT, TASK_LAYERS)) for path in self.blueprint.tuned)
    return (
      self._reads_media and is_on_top and not (self._trains_statistics or self.goal.changes_inputs)
    )

  def _shuffled(self, epoch: int) -> np.ndarray:
    return np.random.default_rng([self.run.seed, epoch]).permutation(len(self.pool.labels))
