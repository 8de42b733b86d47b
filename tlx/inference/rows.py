"""One forward pass over many examples, packed into full rows of a few shapes."""

import bisect
import collections
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from tlx.core import hosts, meshes, placing, sharding
from tlx.core.ragged import Examples, Ragged, spans
from tlx.core.types import Batch
from tlx.inference.batching import power_of_two
from tlx.models.model import Model

_WIDTH, _NARROWEST, _MOST_IN_A_ROW = 128, 32, 32
_TOKENS_AT_ONCE = {"cpu": 2048}  # on a device; any other takes eight times as many
_WORTH_COMPILING = 2**16  # tokens, for a second shape


def run_packed(
  model: Model,
  examples: Examples,
  function: Callable[..., Any],
  *settings: Any,
  side: str = "target",
) -> Any:
  """`function(mesh, params, batch, network, *settings)` gives arrays [B, L, ...].

  This gathers them into arrays with a row for each target of `examples`, or each input token.
  """
  flat = getattr(examples, f"{side}s")
  gathered: list[np.ndarray] = []

  def gather(indices: np.ndarray, batch: Batch, results: Any) -> Any:
    arrays, tree = jax.tree.flatten(jax.tree.map(hosts.whole, results))
    if not gathered:
      gathered.extend(np.empty((len(flat.values), *each.shape[2:]), each.dtype) for each in arrays)
    places = spans(flat.offsets[indices], flat.lengths_of(indices))
    for whole, array in zip(gathered, arrays, strict=True):
      whole[places] = array[np.nonzero(batch[f"{side}_segments"])]
    bar.update(len(indices))
    return jax.tree.unflatten(tree, gathered)

  running = None
  with tqdm(total=examples.size, desc="Reading", leave=False, disable=None, delay=2) as bar:
    for indices, batch in _batches(examples, model.mesh):
      placed = placing.place_rows(model.mesh, batch)
      before, running = (
        running,
        (indices, batch, function(model.mesh, model.params, placed, model.network, *settings)),
      )
      if before:  # while the devices work
        gather(*before)
    assert running, "there must be an example"
    return gather(*running)


def one_target_each(inputs: Ragged) -> Examples:
  return Examples(inputs, Ragged.from_rows(np.zeros((len(inputs), 1), np.int32)))


def _batches(examples: Examples, mesh: jax.sharding.Mesh) -> Iterator[tuple[np.ndarray, Batch]]:
  lengths, shards = examples.inputs.lengths, sharding.row_shards(mesh)
  narrowest = int(np.clip(power_of_two(lengths.sum()), _NARROWEST, _WIDTH))
  if lengths.sum() < _WORTH_COMPILING:
    narrowest = max(narrowest, power_of_two(lengths.max()))
  tokens = _TOKENS_AT_ONCE.get(meshes.device_of(mesh).platform, 8 * _TOKENS_AT_ONCE["cpu"])
  counts = examples.targets.lengths
  for width, rows in _fill_rows(lengths, narrowest).items():
    targets = max(power_of_two(max(counts[row].sum() for row in rows)), 8)
    at_once = min(shards * max(tokens // width, 1), power_of_two(len(rows)))
    for start in range(0, len(rows), at_once):
      own = rows[start : start + at_once]
      indices, sizes = np.concatenate(own), np.array(list(map(len, own)))
      slots = spans(np.ones_like(sizes), sizes)
      batch = {}
      for name, side, size in zip(
        ("input", "target"), examples.take(indices), (width, targets), strict=True
      ):
        offsets = side.offsets[np.cumsum([0, *sizes])]
        batch[f"{name}s"] = Ragged(side.values, offsets).pad(at_once, size)[0]
        batch[f"{name}_segments"] = Ragged(slots.repeat(side.lengths), offsets).pad(at_once, size)[
          0
        ]
      yield indices, batch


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
