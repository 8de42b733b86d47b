"""The one table that maps logical axes onto the mesh, for weights and for activations."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tlx.core import meshes

RULES: dict[str, tuple[str, ...]] = {
  "rows": ("data", "fsdp"),
  "episodes": ("data", "fsdp"),
  "embed": ("fsdp",),
  "vocab": ("model",),
  "heads": ("model",),
  "mlp": ("model",),
}
"""An axis is replicated if it is not here, does not divide, or an earlier one took its place."""

_WORTH_SHARDING = 1024  # elements


class _Layout(NamedTuple):
  mesh: Mesh | None = None
  taken: tuple[str, ...] = ()  # by an enclosing `map_episodes`


_layout = contextvars.ContextVar("layout", default=_Layout())  # noqa: B039


def replicated(mesh: Mesh) -> NamedSharding:
  return NamedSharding(mesh, PartitionSpec())


def by_logical_axes(mesh: Mesh, shape: Sequence[int], axes: Sequence[str]) -> NamedSharding:
  places = [place if _size(mesh, place) > 1 else None for place in _places(mesh, shape, axes)]
  return NamedSharding(mesh, PartitionSpec(*places))


def of(tree: Any) -> Any:
  return jax.tree.map(lambda leaf: leaf.sharding, tree)


def placed_like(mesh: Mesh, tree: Any, params: Any) -> Any:
  """`tree`'s shapes with shardings. A leaf with a parameter's path and shape lies as that does.

  Any other large one, such as a factored moment or a tuner's matrix, is split as `embed` is.
  """
  by_path = dict(jax.tree.leaves_with_path(params))

  def sharding(path: tuple[Any, ...], leaf: Any) -> NamedSharding:
    for start in range(len(path)):
      param = by_path.get(path[start:])
      if param is not None and param.shape == leaf.shape:
        return param.sharding
    if leaf.size < _WORTH_SHARDING:
      return replicated(mesh)
    axes = ["embed" if size == max(leaf.shape) else "" for size in leaf.shape]
    return by_logical_axes(mesh, leaf.shape, axes)

  return jax.tree.map_with_path(
    lambda path, leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding(path, leaf)),
    tree,
  )


def bytes_on_a_device(tree: Any) -> int:
  return sum(
    math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
    for leaf in jax.tree.leaves(tree)
  )


def row_shards(mesh: Mesh | None) -> int:
  return _size(mesh, RULES["rows"]) if mesh else 1


@contextlib.contextmanager
def laid_out(mesh: Mesh | None, taken: tuple[str, ...] = ()) -> Iterator[None]:
  """Code that is traced within it learns its mesh, and so `constrain` takes effect."""
  token = _layout.set(_Layout(mesh, taken))
  try:
    yield
  finally:
    _layout.reset(token)


def jit_on_mesh(static_argnums: Sequence[int], **options: Any) -> Callable[..., Callable[..., Any]]:
  """`jax.jit` for a function that is then called with a mesh first, and is laid out on that."""

  def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_mesh(mesh: Mesh, *args: Any) -> Any:
      with laid_out(mesh):
        return function(*args)

    static = [0, *(place + 1 for place in static_argnums)]
    return jax.jit(on_mesh, static_argnums=static, **options)

  return decorate


def current_mesh() -> Mesh | None:
  return _layout.get().mesh


def spec(mesh: Mesh, shape: Sequence[int], *axes: str) -> PartitionSpec:
  return PartitionSpec(*_places(mesh, shape, axes, _layout.get().taken))


def constrain(x: jax.Array, *axes: str) -> jax.Array:
  """Fixes where an array and its gradient lie.

  Left alone, the compiler may split activations as the weights are split, and so move them
  between devices at every product, where it should gather the weights.
  """
  mesh = current_mesh()
  if mesh is None or (mesh.size == 1 and not meshes.is_imagined(mesh)):
    return x
  return jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec(mesh, x.shape, *axes)))


def map_episodes(function: Callable[..., Any], *args: Any) -> Any:
  """`vmap`, with the devices sharing out the episodes and not the rows within each."""
  mesh, axes = current_mesh(), RULES["episodes"]
  with laid_out(mesh, taken=axes):
    return jax.vmap(function, spmd_axis_name=axes if mesh else None)(*args)


def _places(
  mesh: Mesh, shape: Sequence[int], axes: Sequence[str], taken: tuple[str, ...] = ()
) -> list[Any]:
  places: list[Any] = []
  used: set[str] = set()
  for size, logical in zip(shape, axes, strict=True):
    wanted = RULES.get(logical, ())
    if not set(taken).isdisjoint(wanted):
      places.append(PartitionSpec.UNCONSTRAINED)
    elif wanted and used.isdisjoint(wanted) and size % _size(mesh, wanted) == 0:
      places.append(wanted)
      used.update(wanted)
    else:
      places.append(None)
  return places


def _size(mesh: Mesh, axes: Sequence[str] | None) -> int:
  return math.prod(mesh.shape[axis] for axis in axes or ())
