"""The seam between a model's parameters and whatever trains them."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import jax

from tlx.core import selectors
from tlx.core.checks import check_fields
from tlx.core.errors import UserError, listing
from tlx.core.precision import sum_of_squares
from tlx.core.selectors import Selector
from tlx.core.types import Batch, Params
from tlx.models.family import Recipe
from tlx.models.media import MediaNetwork
from tlx.models.network import Network

LAYER_KERNELS = "*/layer_*/kernel"
Reader = Network | MediaNetwork


class NoTransformerError(UserError):
  """A tuner does not suit the model, though another may."""


@dataclass(frozen=True)
class Tuner:
  """A way to adapt a model. What it adds trains, and of the model's own, only what it names.

  A subclass is a frozen dataclass of JSON values, which overrides the methods that it needs.
  """

  adds: ClassVar[bool] = True  # if not, it trains with the optimiser of full fine-tuning

  def __post_init__(self) -> None:
    check_fields(self)

  def init(self, params: Params, key: jax.Array) -> Params:
    """The parameters to add."""
    return {}

  def trains(self, params: Params) -> Sequence[str]:
    """The paths of the model's own parameters that train too."""
    return ()

  def weights(self, params: Params) -> Params:
    """What the unedited network reads. `tlx.layers.additions` lists what it may find there."""
    return params

  def merged(self, params: Params) -> Params:
    """The same for use, with as much folded into the model's own weights as is worth it."""
    return self.weights(params)

  def added_loss(self, network: Reader, weights: Params, batch: Batch) -> jax.Array | None:
    """A term of its own for each target [B, L]. Meta-learners leave it out."""
    return None

  def pack(self, params: Params) -> Params:
    """Any of the model's own parameters, as they are held in memory and in checkpoints."""
    return params

  def unpack(self, params: Params) -> Params:
    """Undoes `pack`, as nearly as can be."""
    return params

  def rate(self, recipe: Recipe) -> float:
    """Adam's by default."""
    return recipe.new_rate

  def for_episodes(self) -> Self:
    """As it starts under a meta-learner."""
    return self

  @property
  def unties_head(self) -> bool:
    """Whether the vocabulary's output layer must be a matrix of its own."""
    return False


@dataclass(frozen=True)
class ScaledStart(Tuner):
  """For a branch beside a kernel, which may start at that kernel's scale.

  Adam then changes each by a like share, though T5's differ twentyfold in size.
  """

  scaled_start: bool | None = field(default=None, kw_only=True)  # by default, except in episodes

  def start_scale(self, kernel: jax.Array) -> Any:
    """How much it stretches a random vector."""
    return 1 if self.scaled_start is False else (sum_of_squares(kernel) / kernel.shape[1]) ** 0.5

  def for_episodes(self) -> Self:
    """An inner loop's plain descent would step by the square of that scale, and diverge."""
    return dataclasses.replace(self, scaled_start=bool(self.scaled_start))


class Sublayer(NamedTuple):
  """An attention or an MLP."""

  params: Params
  width: int  # of its input and output
  dtype: Any


def require_transformer(params: Params) -> None:
  if not any(path.endswith("mlp/down/kernel") for path in selectors.flatten(params)):
    raise NoTransformerError(
      "This tuner needs a transformer. Use --tuning full, head, top, lora or, for a ResNet, "
      "residual_adapter."
    )


def sublayers(params: Params, targets: Selector) -> dict[str, Sublayer]:
  """Those that match, by paths such as `encoder/layer_0/mlp`."""
  require_transformer(params)
  found = {}
  for path, kernel in selectors.flatten(params).items():
    if path.endswith(("attention/out/kernel", "mlp/down/kernel")):
      stack, layer, part = path.split("/")[:3]
      own = Sublayer(params[stack][layer][part], kernel.shape[1], kernel.dtype)
      found[f"{stack}/{layer}/{part}"] = own
  return selectors.flatten(selectors.split(selectors.unflatten(found), targets)[0])


def kernels(params: Params, targets: Selector, owner: object) -> dict[str, jax.Array]:
  """Those that match, by the path of their projection."""
  chosen = selectors.flatten(selectors.split(params, targets)[0])
  if others := [path for path, x in chosen.items() if not path.endswith("/kernel") or x.ndim != 2]:
    name = type(owner).__name__
    raise UserError(f"{name}.targets must select only kernels, and selects {listing(others)}.")
  return {path.removesuffix("/kernel"): kernel for path, kernel in chosen.items()}


def rewritten(params: Params, name: str, change: Callable[[Params], Params]) -> Params:
  """With `change` applied to every dict that has the key `name`."""
  parts = {
    key: rewritten(part, name, change) if isinstance(part, dict) else part
    for key, part in params.items()
  }
  return change(parts) if name in parts else parts


def without(params: Params, *names: str) -> Params:
  return {name: part for name, part in params.items() if name not in names}


def key_for(key: jax.Array, path: str) -> jax.Array:
  """The same, whichever other paths are chosen."""
  return jax.random.fold_in(key, zlib.crc32(path.encode()))


def uniform(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
  """Within ±1/√fan-in, as PyTorch starts a linear layer."""
  return jax.random.uniform(key, shape, dtype, -(shape[0] ** -0.5), shape[0] ** -0.5)
