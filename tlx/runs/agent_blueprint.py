"""The parameters of a run that learns from reward: a network's, then a policy's heads."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import jax
from jax.sharding import Mesh

from tlx.core import meshes, selectors
from tlx.core.episodes import VALUES, Spec
from tlx.core.types import Params
from tlx.models import Execution
from tlx.models.heads import READOUT
from tlx.rl import Agent, Environment, Policy
from tlx.rl.actions import Actions, actions_of
from tlx.runs import records
from tlx.runs.blueprint import Blueprint
from tlx.runs.saved import Saved

AGENT = "agent"
"""The entry of `run.json` that marks such a run."""


@dataclass(frozen=True, eq=False)
class AgentBlueprint(Blueprint):
  agent: Agent = field(kw_only=True)
  environment: Environment = field(kw_only=True)

  @staticmethod
  def of(plain: Blueprint, agent: Agent, environment: Environment) -> "AgentBlueprint":
    shape = environment.observation_space(environment.default_params).shape
    return AgentBlueprint(
      *(plain.architecture, plain.tuner, plain.trainable),
      spec=Spec(VALUES, input_shape=tuple(shape)),
      agent=agent,
      environment=environment,
    )

  @staticmethod
  def saved_in(saved: Saved) -> "AgentBlueprint":
    parts = (records.from_json(saved.record[name], saved.module) for name in (AGENT, "environment"))
    return AgentBlueprint.of(saved.blueprint(), *parts)

  def record(self) -> dict[str, Any]:
    settings = {AGENT: self.agent, "environment": self.environment}
    return records.to_json(settings)["items"] | {"heads": self.head_shapes}

  @property
  def head_shapes(self) -> dict[str, list[int]]:
    heads = jax.eval_shape(self._policy(Execution()).init, jax.random.key(0))
    return {path: list(leaf.shape) for path, leaf in selectors.flatten(heads).items()}

  def tasks_at_once(self, available: int, mesh: Mesh) -> int:
    if not self.agent.copies_weights:
      return available
    if meshes.device_of(mesh).platform == "cpu":
      return 1  # a task's rollouts already fill the cache, and batched products take twice as long
    return self.episodes_at_once(self.shapes(mesh), available, mesh)

  @property
  def starting_tuner(self) -> Any:
    return self.tuner.for_episodes() if self.tuner and self.agent.copies_weights else self.tuner

  @functools.cached_property
  def actions(self) -> Actions:
    return actions_of(self.environment)

  def policy(self, execution: Execution, params: Params) -> tuple[Policy, Params]:
    """A policy that holds the frozen ones of `params`, and the others, which it takes."""
    tuned, frozen = selectors.split(params, self.tuned)
    return replace(self._policy(execution), frozen=frozen), tuned

  def _policy(self, execution: Execution) -> Policy:
    heads = self.agent.memory_width, self.agent.has_critic, self.agent.first_deviation
    return Policy(self.base(execution), self.actions, *heads)

  def _tuned(self, own: Params, key: jax.Array) -> Params:
    own_key, heads_key = jax.random.split(key)
    tuned = {name: part for name, part in super()._tuned(own, own_key).items() if name != READOUT}
    return tuned | self._policy(Execution()).init(heads_key)
