"""Several tuners at once."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax

from tlx.core import selectors
from tlx.core.checks import require_at_least
from tlx.core.errors import UserError, listing
from tlx.core.types import Params
from tlx.models.family import Recipe
from tlx.tuning.tuner import Tuner


@dataclass(frozen=True)
class Combined(Tuner):
  """All that any of the `tuners` adds or trains, at the lowest of their rates."""

  tuners: Sequence[Tuner]

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, tuners=len(self.tuners))
    kinds = [type(tuner).__name__ for tuner in each_of(self)]
    if twice := {kind for kind in kinds if kinds.count(kind) > 1}:
      raise UserError(
        f"{listing(sorted(twice))} is combined with itself. Give one all the targets."
      )

  def init(self, params: Params, key: jax.Array) -> Params:
    keys = jax.random.split(key, len(self.tuners))
    added: Params = {}
    for tuner, own_key in zip(self.tuners, keys, strict=True):
      own = selectors.flatten(tuner.init(params, own_key))
      for first, second in itertools.product(added, own):
        if f"{second}/".startswith(f"{first}/") or first.startswith(f"{second}/"):
          raise UserError(f"Two of the tuners both add {min(first, second)}. Keep one of them.")
      added |= own
    return selectors.unflatten(added)

  def trains(self, params: Params) -> Sequence[str]:
    return [path for tuner in self.tuners for path in tuner.trains(params)]

  def weights(self, params: Params) -> Params:
    return self._in_turn("weights", params)

  def merged(self, params: Params) -> Params:
    return self._in_turn("merged", params)

  def pack(self, params: Params) -> Params:
    return self._in_turn("pack", params)

  def unpack(self, params: Params) -> Params:
    return self._in_turn("unpack", params)

  def rate(self, recipe: Recipe) -> float:
    return min(tuner.rate(recipe) for tuner in self.tuners)

  def for_episodes(self) -> Self:
    return dataclasses.replace(self, tuners=[tuner.for_episodes() for tuner in self.tuners])

  @property
  def unties_head(self) -> bool:
    return any(tuner.unties_head for tuner in self.tuners)

  def _in_turn(self, method: str, params: Params) -> Params:
    # A packed kernel must be a kernel again before another tuner can wrap it.
    for tuner in sorted(self.tuners, key=packs, reverse=True):
      params = getattr(tuner, method)(params)
    return params


def packs(tuner: Tuner) -> bool:
  return any(type(each).pack is not Tuner.pack for each in each_of(tuner))


def each_of(tuner: Tuner | None) -> list[Tuner]:
  """Those that it is made of."""
  if isinstance(tuner, Combined):
    return [each for part in tuner.tuners for each in each_of(part)]
  return [tuner] if tuner else []
