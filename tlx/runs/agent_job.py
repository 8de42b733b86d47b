"""Trains an agent in an environment."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from tlx.core import meshes, placing, selectors, sharding
from tlx.core.errors import UserError, listing
from tlx.core.fingerprints import describe, digest
from tlx.core.precision import resolve_dtype
from tlx.core.types import Batch, Context, LossOutput, Params
from tlx.models import Execution, Usage
from tlx.rl import Environment, Impala, Rollout, Task, batching, rollouts
from tlx.rl.actors import ACTED, ActingLearner
from tlx.runs import origins
from tlx.runs.agent_blueprint import AgentBlueprint
from tlx.runs.agent_model import AgentModel
from tlx.runs.blueprint import Blueprint
from tlx.runs.job import Job
from tlx.runs.opening import open_saved
from tlx.runs.run import Run
from tlx.runs.saved import Saved
from tlx.training import GradientLearner

DEFAULT_STEPS = 500


class AgentJob(Job):
  blueprint: AgentBlueprint
  units = ("frames", "tasks")

  def __init__(self, run: Run, mesh: Mesh | None = None) -> None:
    mesh = mesh or (
      meshes.make_mesh(run.mesh) if run.mesh else meshes.mesh_of_cores(run.batch_size)
    )
    super().__init__(run, mesh)
    assert isinstance(run.data, Environment) and run.agent and run.network
    if getattr(run.network, "mixes_examples", False) or getattr(run.network, "dropout", 0):
      raise UserError(
        "A policy must give the same answer when it acts and when it learns, so Run.network can "
        "have no batch norm or dropout. Use models.Perceptron without dropout, or your own."
      )
    if run.batch_size % (kinds := len(run.data.kinds) or 1):
      raise UserError(
        f"{kinds} kinds of task share each batch. Make batch_size a multiple of that."
      )
    self.usage, self.agent, self.environment = Usage(), run.agent, run.data
    plain = Blueprint(run.network, run.tuner, run.trainable)
    self.blueprint = AgentBlueprint.of(plain, run.agent, run.data)
    self.origin = origins.find_for_arrays(run, mesh)
    origins.require_fit(self.origin, self.blueprint)
    # bfloat16 would round observations, and the ratios of two policies, to three digits.
    self.execution = Execution("float32" if run.dtype == "auto" else resolve_dtype(run.dtype, mesh))
    self.steps, self.rows = run.steps or DEFAULT_STEPS, run.batch_size

    each_device = math.ceil(run.batch_size / sharding.row_shards(mesh))
    at_once = self.blueprint.tasks_at_once(each_device, mesh)
    self.microbatches = run.microbatches or each_device // at_once
    is_apart = 1 < mesh.size == mesh.shape["data"] and not meshes.is_imagined(mesh)
    self.assemble(self.blueprint.tuned, apart=is_apart)

  def batch(self, step: int, rows: np.ndarray | None = None) -> Batch:
    rows = np.arange(self.rows) if rows is None else rows
    numbers = step * self.rows + rows[rows < self.rows]
    batch = batching.numbered(self.environment, self.run.seed, numbers)
    return {name: placing.pad_to(array, rows.shape) for name, array in batch.items()}

  def count(self, batch: Batch) -> Any:
    return (batch["weights"] != 0).sum() * self._frames

  def loss(self, trainable: Params, batch: Batch, context: Context) -> LossOutput:
    policy, params = self._policy(trainable, context.frozen)

    def one(task: Task, key: jax.Array) -> LossOutput:
      return self.agent.loss(policy, params, task, Context(key, context.step))

    return batching.losses(one, self.environment, batch)

  def model(self, params: Params, execution: Execution) -> AgentModel:
    return AgentModel(self.blueprint, params, self.mesh, execution)

  def evaluate(self, params: Params) -> dict[str, float]:
    return self.model(params, self.exact).evaluate(count=self.run.eval_examples)

  def contents(self) -> tuple[Any, Any]:
    content = digest(describe(self.environment), self.environment.kinds)
    return content, content

  def record(self) -> dict[str, Any]:
    return super().record() | self.blueprint.record()

  def first_extras(self) -> Params:
    kept = selectors.split(self.abstract_params, self._kept_heads)[0]
    return self._parent.read(kept) if self._parent and kept else {}

  def new_paths(self) -> Sequence[str]:
    heads = self.blueprint.head_shapes if self.origin else {}
    return [path for path in heads if path not in self._kept_heads]

  @property
  def weights_from(self) -> str:
    return super().weights_from + (f", but for {listing(new)}" if (new := self.new_paths()) else "")

  @functools.cached_property
  def _parent(self) -> Saved | None:
    return open_saved(self.run.model) if self.origin else None

  @functools.cached_property
  def _kept_heads(self) -> list[str]:
    """The paths of the parent's that fit."""
    theirs = self._parent.record.get("heads", {}) if self._parent else {}
    return [path for path, shape in self.blueprint.head_shapes.items() if theirs.get(path) == shape]

  @functools.cached_property
  def _frames(self) -> int:
    with jax.ensure_compile_time_eval():
      return self.agent.frames(self.environment)

  def _policy(self, trainable: Params, frozen: Params | None) -> Any:
    return self.blueprint.policy(self.execution, selectors.merge(trainable, frozen))


class ImpalaJob(AgentJob):
  """Its actors last from step to step, in the train state."""

  agent: Impala
  units = ("frames", "actors")

  def learner_from(self, plain: GradientLearner) -> GradientLearner:
    settings: dict[str, Any] = vars(plain) | {"loss": self._learn, "lag": self.agent.lag}
    return ActingLearner(**settings, first_actors=self._first_actors, act=self._act)

  def _first_actors(self) -> rollouts.Actor:
    policy, _ = self._policy(self.abstract_params, None)
    before_any = self.batch(-1)
    return batching.for_each(
      functools.partial(rollouts.begin, policy), self.environment, before_any
    )

  def _act(
    self, behaviour: Params, frozen: Params, actors: rollouts.Actor, batch: Batch
  ) -> tuple[rollouts.Actor, Rollout]:
    policy, params = self._policy(behaviour, frozen)

    def one(task: Task, key: jax.Array, actor: rollouts.Actor) -> tuple[rollouts.Actor, Rollout]:
      return self.agent.act(policy, params, task, actor, key)

    return batching.for_each(one, self.environment, batch, actors)

  def _learn(self, trainable: Params, batch: Batch, context: Context) -> LossOutput:
    policy, params = self._policy(trainable, context.frozen)

    def one(task: Task, key: jax.Array, acted: Rollout) -> LossOutput:
      return self.agent.learn(policy, params, acted, Context(key, context.step))

    return batching.losses(one, self.environment, batch, batch[ACTED])


def agent_job(run: Run, mesh: Mesh | None = None) -> AgentJob:
  return (ImpalaJob if isinstance(run.agent, Impala) else AgentJob)(run, mesh)
