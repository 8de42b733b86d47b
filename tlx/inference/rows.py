"""One forward pass over many examples, packed into full rows of a few shapes."""

import bisect
import collections
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from tlx.core import hosts, meshes, placing, selectors, sharding
from tlx.core.ragged import Examples, Ragged, spans
from tlx.core.types import Batch, Params
from tlx.data.packing import with_slots
from tlx.inference.batching import over_first, power_of_two
from tlx.models.model import Model, has_prompt
from tlx.models.network import Network

_WIDTH, _NARROWEST, _MOST_IN_A_ROW = 128, 32, 32
_TOKENS_AT_ONCE, _BATCHES_IN_A_CALL = 2048, 16  # an accelerator takes eight times the tokens
_WORTH_COMPILING = 2**16  # tokens, for a second shape


def run_packed(
  model: Model,
  examples: Examples,
  function: Callable[..., Any],
  *arrays: np.ndarray,
  side: str = "target",
  **settings: Hashable,
) -> Any:
  """`function(network, params, batch, *arrays, **settings)` gives arrays [B, L, ...].

  This gathers them into arrays with a row for each target of `examples`, or each input token.
  """
  flat, static = getattr(examples, f"{side}s"), (model.network, function, tuple(settings.items()))
  gathered: list[np.ndarray] = []
  with tqdm(total=examples.size, desc="Reading", leave=False, disable=None, delay=2) as bar:
    for indices, batches, count in _calls(examples, model.mesh):
      placed = placing.place_rows(model.mesh, fitted(model, batches), axis=1)
      results, tree = jax.tree.flatten(
        _run(model.mesh, model.params, placed, count, arrays, *static)
      )
      gathered = gathered or [np.empty((len(flat.values), *x.shape[3:]), x.dtype) for x in results]
      places = spans(flat.offsets[indices], flat.lengths_of(indices))
      for whole, result in zip(gathered, results, strict=True):
        whole[places] = hosts.whole(result)[np.nonzero(batches[f"{side}_segments"])]
      bar.update(len(indices))
  return jax.tree.unflatten(tree, gathered)


@sharding.jit_on_mesh(static_argnums=(4, 5, 6))
def _run(
  params: Params,
  batches: Batch,
  count: int,
  arrays: tuple[jax.Array, ...],
  network: Network,
  function: Callable[..., Any],
  settings: tuple[tuple[str, Any], ...],
) -> Any:
  """The weights are rounded once for all of a call's batches."""
  if network.dtype == "bfloat16":
    rounded = selectors.matches(params, "*/layer_*/kernel")
    params = jax.tree.map(
      lambda is_so, x: x.astype(network.dtype) if is_so and isinstance(x, jax.Array) else x,
      *(rounded, params),
    )
  return over_first(
    count, batches, lambda own: function(network, params, own, *arrays, **dict(settings))
  )


def fitted(model: Model, batch: Batch) -> Batch:
  """With the slots that the model's learnt prompt needs, if it has one."""
  is_choice = model.architecture.kind == "choose"
  return with_slots(batch, is_choice) if has_prompt(model.params) else batch


def one_target_each(inputs: Ragged) -> Examples:
  return Examples(inputs, Ragged.from_rows(np.zeros((len(inputs), 1), np.int32)))


def _calls(examples: Examples, mesh: Mesh) -> Iterator[tuple[np.ndarray, Batch, int]]:
  """Examples' indices, the stacked batches [G, B, L] that hold them, and how many are in use."""
  lengths, counts = examples.lengths
  narrowest = int(np.clip(power_of_two(lengths.sum()), _NARROWEST, _WIDTH))
  if lengths.sum() < _WORTH_COMPILING:
    narrowest = max(narrowest, power_of_two(lengths.max()))
  tokens = _TOKENS_AT_ONCE * (1 if meshes.device_of(mesh).platform == "cpu" else 8)
  for width, rows in _fill_rows(lengths, narrowest).items():
    widths = (width, max(power_of_two(max(counts[row].sum() for row in rows)), 8))
    at_once = min(sharding.row_shards(mesh) * max(tokens // width, 1), power_of_two(len(rows)))
    room = at_once * (_BATCHES_IN_A_CALL if len(rows) > at_once else 1)
    for own in (rows[start : start + room] for start in range(0, len(rows), room)):
      indices, sizes = np.concatenate(own), np.array(list(map(len, own)))
      slots, batches = spans(np.ones_like(sizes), sizes), {}
      for name, side, size in zip(("input", "target"), examples.take(indices), widths, strict=True):
        offsets = side.offsets[np.cumsum([0, *sizes])]
        for key, values in (
          (f"{name}s", side.values),
          (f"{name}_segments", slots.repeat(side.lengths)),
        ):
          batches[key] = Ragged(values, offsets).pad(room, size)[0].reshape(-1, at_once, size)
      yield indices, batches, -(-len(own) // at_once)


def _fill_rows(lengths_N: np.ndarray, narrowest: int) -> dict[int, list[list[int]]]:
  """The rows of each width. A row takes the longest example that fits, until none does."""
  waiting = collections.defaultdict(list)
  for index, length in enumerate(lengths_N.tolist()):
    waiting[length].append(index)
  lengths, rows = sorted(waiting), collections.defaultdict(list)
  while lengths:
    room = width = max(power_of_two(lengths[-1]), narrowest)
    row: list[int] = []
    while (
      len(row) < _MOST_IN_A_ROW * max(width // _WIDTH, 1)
      and (place := bisect.bisect_right(lengths, room) - 1) >= 0
    ):
      row.append(waiting[lengths[place]].pop())
      room -= lengths[place]
      if not waiting[lengths[place]]:
        del lengths[place]
    rows[width].append(row)
  return rows
