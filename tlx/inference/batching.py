"""Groups inputs of similar length into a few padded shapes, and batches into calls."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.ragged import Ragged
from tlx.core.types import Batch

_MAX_ROWS, _MAX_TOKENS, _MAX_ANSWERS, _MIN_WIDTH = 64, 4096, 256, 32


def power_of_two(at_least: int) -> int:
  return 1 << (int(at_least) - 1).bit_length()


def by_length(
  inputs: Ragged, answers: int = 1, shards: int = 1
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
  """Indices, and the batch that holds those inputs. Each row will have `answers` continuations."""
  order, start = np.argsort(-inputs.lengths, kind="stable"), 0
  lengths = inputs.lengths[order]
  while start < len(order):
    width = max(power_of_two(lengths[start]), _MIN_WIDTH)
    each_shard = max(min(_MAX_ROWS, _MAX_TOKENS // width, _MAX_ANSWERS // answers), 1)
    rows = min(shards * each_shard, power_of_two(len(order)))
    indices = order[start : start + rows]
    tokens, segments = inputs.take(indices).pad(rows, width)
    yield indices, {"inputs": tokens, "input_segments": segments}
    start += len(indices)


def over_first(count: int, batches: Batch, function: Callable[[Batch], Any]) -> Any:
  """Its results for the first few of stacked batches, since each call allocates scratch memory."""

  @jax.jit  # traced once for both uses
  def one(index: int) -> Any:
    return function(jax.tree.map(lambda array: array[index], batches))

  def add(index: int, results: Any) -> Any:
    return jax.tree.map(lambda every, new: every.at[index].set(new), results, one(index))

  room = len(batches["inputs"])
  empty = jax.tree.map(lambda x: jnp.zeros((room, *x.shape), x.dtype), one.eval_shape(0))
  return jax.lax.fori_loop(0, count, add, empty)
