"""Terms of the loss that depend on the parameters alone."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from tlx.core import selectors
from tlx.core.checks import check_fields, require_at_least, require_positive
from tlx.core.copies import copied
from tlx.core.errors import UserError
from tlx.core.precision import sum_of_squares
from tlx.core.selectors import Selector
from tlx.core.types import Params


@runtime_checkable
class Penalty(Protocol):
  def init(self, trainable: Params, new: Collection[str]) -> Any:
    """Its state, which is checkpointed. `new` has the paths that no earlier training has set."""
    ...

  def __call__(self, trainable: Params, state: Any) -> jax.Array: ...


@dataclass(frozen=True)
class PullToStart:
  """(strength / 2) · ‖θ − θ₀‖² over `pulled`: a normal prior centred on the parent model.

  This is L²-SP, of Li, Grandvalet and Davoine 2018, arXiv:1802.01483. A new head is left free.
  """

  strength: float = 1e-4
  pulled: Selector = "*"

  def __post_init__(self) -> None:
    check_fields(self)
    require_positive(strength=self.strength)
    require_at_least(1, pulled=len(self.pulled))

  def init(self, trainable: Params, new: Collection[str]) -> Params:
    chosen = selectors.flatten(selectors.split(trainable, self.pulled)[0])
    if not (start := {path: leaf for path, leaf in chosen.items() if path not in new}):
      raise UserError("PullToStart has nothing to pull: only a new head trains. Drop it.")
    return selectors.unflatten(copied(start))

  def __call__(self, trainable: Params, state: Params) -> jax.Array:
    now, start = selectors.flatten(trainable), selectors.flatten(state)
    distances = [sum_of_squares(now[path] - start[path]) for path in start]
    return self.strength / 2 * jnp.stack(distances).sum()
