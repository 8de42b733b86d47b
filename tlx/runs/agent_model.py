"""A trained agent in use."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from tlx.core import hosts, placing, selectors, sharding
from tlx.core.checks import require_at_least, require_seed
from tlx.core.errors import UserError
from tlx.core.types import Batch, Params
from tlx.evaluation.episodes import summary, summary_by_step
from tlx.models import Execution
from tlx.rl import Agent, Environment, Rollout, Task, batching
from tlx.rl.policy import Memory
from tlx.runs.agent_blueprint import AgentBlueprint
from tlx.runs.saved import Saved

DEFAULT_TASKS, _AT_ONCE = 200, 200


class Mind(NamedTuple):
  """What `act` carries from one step to the next."""

  key: jax.Array
  memory: Memory | None


@dataclass(frozen=True, eq=False, repr=False)
class AgentModel:
  """What `tlx.load` returns for a run in an environment. A task is that one's parameters."""

  blueprint: AgentBlueprint
  params: Params
  mesh: Mesh
  execution: Execution

  @staticmethod
  def open(saved: Saved, mesh: Mesh, execution: Execution) -> "AgentModel":
    blueprint = AgentBlueprint.saved_in(saved)
    return AgentModel(blueprint, saved.read(blueprint.shapes(mesh)), mesh, execution)

  @property
  def agent(self) -> Agent:
    return self.blueprint.agent

  @property
  def environment(self) -> Environment:
    return self.blueprint.environment

  def using(
    self, *, environment: Environment | None = None, agent: Agent | None = None
  ) -> "AgentModel":
    """The same weights in another environment, or under other settings of the agent."""
    old = self.blueprint
    new = AgentBlueprint.of(old, agent or self.agent, environment or self.environment)
    if new.spec != old.spec or new.head_shapes != old.head_shapes:
      raise UserError(
        "These weights are for other observations, actions or heads. To carry their network over, "
        "train with this run as Run.model."
      )
    return replace(self, blueprint=new)

  def act(
    self,
    observation: Any,
    mind: Mind | None = None,
    *,
    reward: float = 0.0,
    ended: bool = False,
    greedy: bool = False,
    seed: int = 0,
  ) -> tuple[np.ndarray, Mind]:
    """An action for the environment, and the `mind` to pass with the next observation.

    A recurrent agent also needs the last action's `reward`, and whether it `ended` an episode.
    `seed` starts a new mind.
    """
    assert self.blueprint.spec
    array, shape = np.asarray(observation), self.blueprint.spec.input_shape
    if array.dtype.kind not in "biuf" or array.shape != shape:
      raise UserError(f"An observation must be numbers of the shape {shape}, not {array.shape}.")
    mind = mind or Mind(
      _key(seed), self.blueprint.policy(self.execution, self.params)[0].blank_memory()
    )
    told = float(reward), bool(ended), bool(greedy)
    action, mind = _act(self.blueprint, self.execution, self.params, array, mind, *told)
    return np.asarray(action), mind

  def play(self, task: Any = None, seed: int = 0) -> Rollout:
    """An episode of `task`, or a recurrent agent's several, without the steps after its end."""
    rollout = _play(self.blueprint, self.execution, self.params, self._task(task), _key(seed))
    return jax.tree.map(lambda rows: np.asarray(rows)[np.asarray(rollout.weights) > 0], rollout)

  def adapt(self, task: Any = None, seed: int = 0) -> "AgentModel":
    """After the agent's inner updates, from rollouts of `task`."""
    fast = _adapt(self.blueprint, self.execution, self.params, self._task(task), _key(seed))
    return replace(self, params=fast)

  def tasks(self, split: str = "validation", count: int = DEFAULT_TASKS) -> Any:
    """Those that `scores` plays, stacked."""
    batch = batching.numbered(self.environment, batching.stream_of(split), np.arange(count))
    return jax.device_get(batching.for_each(lambda task, _: task.params, self.environment, batch))

  def scores(self, split: str = "validation", count: int = DEFAULT_TASKS) -> dict[str, np.ndarray]:
    """Each as [tasks, updates], on tasks that training never draws, the same for every run."""
    require_at_least(1, count=count)
    stream, shards, parts = batching.stream_of(split), sharding.row_shards(self.mesh), []
    each = self.blueprint.tasks_at_once(min(math.ceil(count / shards), _AT_ONCE), self.mesh)
    for start in range(0, count, each * shards):
      batch = batching.numbered(self.environment, stream, start + np.arange(each * shards))
      placed = placing.place_rows(self.mesh, batch)
      part = _scores(self.mesh, self.blueprint, self.execution, self.params, placed)
      parts.append(jax.tree.map(hosts.whole, part))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count].astype(float), *parts)

  def evaluate(self, split: str = "validation", count: int | None = None) -> dict[str, float]:
    """Each score's mean and the half-width of its 95% interval, also by update and by kind.

    `count` is of the tasks of each kind.
    """
    require_at_least(2, count=count)
    kinds = self.environment.kinds
    results: dict[str, float] = {}
    total = (count or DEFAULT_TASKS) * (len(kinds) or 1)
    for name, scores_ES in self.scores(split, total).items():
      # The kinds' shares are fixed, so the spread between them is no part of the error.
      by_kind_EKS = scores_ES.reshape(-1, len(kinds) or 1, scores_ES.shape[1])
      level_ES = (by_kind_EKS - by_kind_EKS.mean(0) + scores_ES.mean(0)).reshape(scores_ES.shape)
      results |= summary(name, level_ES[:, -1]) | summary_by_step(name, level_ES)
      for number, kind in enumerate(kinds):
        results |= summary(f"{kind}/{name}", by_kind_EKS[:, number, -1])
    return results | {"tasks": total}

  def __repr__(self) -> str:
    return f"AgentModel({type(self.agent).__name__} in {type(self.environment).__name__})"

  def _task(self, task: Any) -> Any:
    like = self.environment.default_params
    if task is None:
      return like
    task = np.asarray(task) if isinstance(like, jax.Array | np.ndarray) else task
    if (shapes := jax.tree.map(np.shape, like)) != jax.tree.map(np.shape, task):
      raise UserError(f"A task must be like environment.default_params, of the shape {shapes}.")
    return jax.tree.map(lambda leaf, own: jnp.asarray(leaf, jnp.result_type(own, leaf)), task, like)


def _key(seed: int) -> jax.Array:
  require_seed(seed)
  return jax.random.key(seed)


@sharding.jit_on_mesh(static_argnums=(0, 1))
def _scores(blueprint: AgentBlueprint, execution: Execution, params: Params, batch: Batch) -> Any:
  score = functools.partial(blueprint.agent.scores, *blueprint.policy(execution, params))
  return batching.for_each(score, blueprint.environment, batch)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _play(
  blueprint: AgentBlueprint, execution: Execution, params: Params, task: Any, key: jax.Array
) -> Rollout:
  policy, tuned = blueprint.policy(execution, params)
  return blueprint.agent.play(policy, tuned, Task(blueprint.environment, task), key)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _adapt(
  blueprint: AgentBlueprint, execution: Execution, params: Params, task: Any, key: jax.Array
) -> Params:
  policy, tuned = blueprint.policy(execution, params)
  fast = blueprint.agent.adapt(policy, tuned, Task(blueprint.environment, task), key)
  return selectors.merge(fast, policy.frozen)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _act(
  blueprint: AgentBlueprint,
  execution: Execution,
  params: Params,
  observation: jax.Array,
  mind: Mind,
  reward: jax.Array,
  ended: jax.Array,
  greedy: jax.Array,
) -> tuple[jax.Array, Mind]:
  (policy, tuned), (key, noise_key) = (
    blueprint.policy(execution, params),
    jax.random.split(mind.key),
  )
  memory = mind.memory and mind.memory._replace(reward=reward, ended=jnp.float32(ended))
  decision = policy(tuned, observation, memory)
  noise = jnp.where(greedy, 0, policy.actions.noise(noise_key, 1)[0])
  action = policy.actions.pick(decision.outputs, noise)
  return policy.actions.for_environment(action), Mind(key, policy.remember(decision, action, 0, 0))
