"""The seam between a model's parameters and whatever trains them."""

from typing import Protocol, runtime_checkable

import jax

from tlx.core.types import Params


@runtime_checkable
class Tuner(Protocol):
  """A frozen dataclass of JSON values. What it adds trains, and the model's own weights do not."""

  def init(self, params: Params, key: jax.Array) -> Params:
    """The parameters to add, with which the model must compute what it did."""
    ...

  def weights(self, params: Params) -> Params:
    """What the unedited network reads, from its own parameters and the added ones."""
    ...

  def merged(self, params: Params) -> Params:
    """Plain parameters that compute the same, for decoding and export."""
    ...
