"""Groups inputs of similar length into a few padded shapes."""

from collections.abc import Iterator

import numpy as np

from tlx.core.ragged import Ragged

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
