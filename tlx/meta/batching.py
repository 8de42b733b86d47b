"""From a method's one episode to a batch of them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tlx.core import sharding
from tlx.core.episodes import Episode
from tlx.core.types import Context, LossOutput, Mean, Params
from tlx.meta.base import Base
from tlx.meta.method import Method

_FITS_A_CACHE, _FITS_AN_ACCELERATOR, _MOST_SHARING = 2**16, 2**27, 8


def losses(
  method: Method, base: Base, params: Params, episodes: Episode, context: Context
) -> LossOutput:
  """Each episode weighs 1, or 0 if it is padding."""

  def one(episode: Episode, number: jax.Array) -> LossOutput:
    output = method.loss(base, params, episode, context.fold(number))
    real = (jnp.sum(output.loss.weight) > 0).astype(jnp.float32)
    metrics = {name: Mean(real * mean.value, real) for name, mean in output.metrics.items()}
    return LossOutput(Mean(real * output.loss.value, real), metrics)

  return _for_each(one, episodes)


def curves(
  method: Method, base: Base, params: Params, frozen: Params, episodes: Episode
) -> dict[str, jax.Array]:
  """Each score as [episodes, steps]."""

  def one(episode: Episode, number: jax.Array) -> dict[str, jax.Array]:
    output = method.curve(base, params, episode, Context(frozen=frozen))
    means = {**output.metrics, "loss": output.loss}
    return {name: jax.vmap(lambda step: step.value)(mean) for name, mean in means.items()}

  return _for_each(one, episodes)


def episodes_at_once(tuned: int, frozen: int, available: int, platform: str) -> int:
  """How many of a device's episodes to run side by side, from the counts of parameters.

  Each has its own copy of the tuned ones. On a CPU that pays only while the copies fit in the
  cache, or share the cost of reading many frozen weights.
  """
  if platform == "cpu":
    most = max(_FITS_A_CACHE // tuned, min(frozen // (8 * tuned), _MOST_SHARING))
  else:
    most = _FITS_AN_ACCELERATOR // tuned
  return max(
    count for count in range(1, max(min(most, available), 1) + 1) if available % count == 0
  )


def _for_each(function: Callable[[Episode, jax.Array], Any], episodes: Episode) -> Any:
  numbers = jnp.arange(len(jax.tree.leaves(episodes)[0]))
  if len(numbers) > 1:
    return sharding.map_episodes(function, episodes, numbers)
  only = function(*jax.tree.map(lambda leaf: leaf[0], (episodes, numbers)))  # plain products
  return jax.tree.map(lambda leaf: leaf[None], only)
