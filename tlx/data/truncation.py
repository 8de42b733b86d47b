"""Keeps N tokens of a corpus, so that training repeats them. Raffel et al. 2020, §3.4.2."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from tlx.core import hosts
from tlx.data.store import Stored

POOL_TOKENS = 2**26
"""Shards are tokenised until they hold this many, or all that are to be kept if that is more."""

_GOLDEN = (math.sqrt(5) - 1) / 2


def open_truncated(
  open_shards: Callable[[Sequence[int]], list[Stored]], count: int, max_tokens: int, window: int
) -> list[Stored]:
  """Of `count` shards, which `open_shards` fills by number. No seed enters the choice."""
  pool = _pool(open_shards, count, max(max_tokens, POOL_TOKENS))
  total = sum(stored.input_tokens for stored in pool)
  if total <= max_tokens:
    return pool
  kept, seen, taken = [], 0, 0
  for stored in pool:
    # Each gives its share in whole windows, and the next makes up for the rounding.
    seen += stored.input_tokens
    owed = max(max_tokens * seen // total - taken, 0)
    own = min(-(-owed // window) * window, stored.input_tokens, max_tokens - taken)
    kept.append(dataclasses.replace(stored, input_tokens=own, left_out=stored.input_tokens - own))
    taken += own
  return kept


def _pool(
  open_shards: Callable[[Sequence[int]], list[Stored]], count: int, tokens: int
) -> list[Stored]:
  # However early this order is cut off, it has visited the list of shards evenly.
  order = sorted(range(count), key=lambda number: number * _GOLDEN % 1)
  pool: dict[int, Stored] = {}
  while tokens > 0 and (numbers := order[len(pool) : len(pool) + hosts.count()]):
    for number, stored in zip(numbers, open_shards(numbers), strict=True):
      if tokens > 0:  # so that the choice does not depend on the number of hosts
        pool[number], tokens = stored, tokens - stored.input_tokens
  return [pool[number] for number in sorted(pool)]
