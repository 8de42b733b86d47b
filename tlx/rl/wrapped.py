"""gymnax's environments, and any others with its interface."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from tlx.core.errors import UserError, listing, suggest
from tlx.rl.environment import FINAL, Environment, Transition

_INTERFACE = ("reset", "step", "action_space", "observation_space", "default_params")


@dataclass(frozen=True)
class Gymnax(Environment):
  """An environment by its name in gymnax, or from a function that makes one.

  An observation that is a category becomes one-hot, and one with several parts becomes a vector.

  >>> Gymnax("CartPole-v1", params={"max_steps_in_episode": 200}, varied={"gravity": (5, 15)})
  """

  make: str | Callable[..., Any]
  arguments: Mapping[str, Any] = field(default_factory=dict)  # for its constructor
  params: Mapping[str, Any] = field(default_factory=dict)  # in place of the defaults
  varied: Mapping[str, Sequence[float]] = field(default_factory=dict)  # uniformly, by task

  def __post_init__(self) -> None:
    super().__post_init__()
    for name, bounds in self.varied.items():
      if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise UserError(f"Gymnax.varied needs (least, most) for {name!r}, not {bounds}.")
    if clash := self.varied.keys() & {*self.params, "max_steps_in_episode"}:
      raise UserError(f"{listing(sorted(clash))} is fixed by Gymnax.params. Drop it from varied.")

  @functools.cached_property
  def inner(self) -> Any:
    with jax.ensure_compile_time_eval():  # it outlives any trace that first asks for it
      made = (_maker(self.make) if isinstance(self.make, str) else self.make)(**self.arguments)
    environment = made[0] if isinstance(made, tuple) else made
    if missing := [name for name in _INTERFACE if not hasattr(environment, name)]:
      raise UserError(f"{type(environment).__name__} needs gymnax's {listing(missing)}. Add them.")
    return environment

  @property
  def default_params(self) -> Any:
    return _changed(self.inner.default_params, self.params)

  @property
  def longest(self) -> int:
    if not hasattr(params := self.default_params, "max_steps_in_episode"):
      raise UserError(f"{type(params).__name__} has no max_steps_in_episode. Add that field.")
    return int(params.max_steps_in_episode)

  def draw(self, key: jax.Array) -> Any:
    drawn = {
      name: jax.random.uniform(jax.random.fold_in(key, number), minval=least, maxval=most)
      for number, (name, (least, most)) in enumerate(sorted(self.varied.items()))
    }
    return _changed(self.default_params, drawn)

  def action_space(self, params: Any) -> Any:
    return self.inner.action_space(params)

  def reset(self, key: jax.Array, params: Any) -> tuple[jax.Array, Any]:
    observation, state = self.inner.reset(key, params)
    return self.encoded(observation), state

  def step(self, key: jax.Array, state: Any, action: jax.Array, params: Any) -> Transition:
    observation, state, reward, *ends, info = self.inner.step(key, state, action, params)
    # Before 1.0 there was one flag and no last observation, so every end counts as terminal.
    terminated, truncated = (jnp.asarray(end, bool).reshape(()) for end in (*ends, False)[:2])
    if len(ends) > 1 and FINAL not in info:
      raise UserError(f"A step that tells of truncation needs info[{FINAL!r}]. Add it.")
    final, reward = self.encoded(info.get(FINAL, observation)), jnp.reshape(reward, ())
    return Transition(
      self.encoded(observation), state, reward, terminated, truncated, {**info, FINAL: final}
    )

  def encoded(self, observation: Any) -> jax.Array:
    """As the policy reads it."""
    if categories := self._categories:
      return jax.nn.one_hot(observation, categories).ravel()
    parts = [jnp.atleast_1d(part).astype(jnp.float32) for part in jax.tree.leaves(observation)]
    return parts[0] if len(parts) == 1 else jnp.concatenate(list(map(jnp.ravel, parts)))

  @functools.cached_property
  def _categories(self) -> int:
    with jax.ensure_compile_time_eval():
      return int(getattr(self.inner.observation_space(self.default_params), "n", 0))


def _maker(name: str) -> Callable[..., Any]:
  try:
    gymnax = importlib.import_module("gymnax")
  except ImportError as error:
    raise UserError(
      f"{name} needs gymnax ({error}). It pins an older JAX, so install it with: pip install "
      "'gymnasium<1.4' seaborn && pip install --no-deps gymnax"
    ) from error
  if name not in gymnax.registered_envs:
    raise UserError(f"gymnax has no {name!r}. {suggest(name, gymnax.registered_envs)}")
  return functools.partial(gymnax.make, name)


def _changed(params: Any, changes: Mapping[str, Any]) -> Any:
  if not changes:
    return params
  is_tuple = isinstance(params, tuple)
  known = params._fields if is_tuple else [each.name for each in dataclasses.fields(params)]
  for name in changes.keys() - known:
    raise UserError(f"The environment has no parameter {name!r}. {suggest(name, known)}")
  return params._replace(**changes) if is_tuple else dataclasses.replace(params, **changes)
