"""Divides a stream among its sources, by arithmetic alone."""

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np


def stretch(order: Callable[[int], np.ndarray], size: int, start: int, stop: int) -> np.ndarray:
  """Places [start, stop) of a stream that runs through `order(epoch)` for each epoch in turn."""
  epochs, places = np.divmod(np.arange(start, stop), size)
  parts = (order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist())
  return np.concatenate([places[:0], *parts])


def apportion(total: int, shares: Sequence[float]) -> list[int]:
  """How many of a stream's first `total` examples each task gives.

  Each task takes its share of what the ones before it leave, rounded down. So the counts add up,
  never fall as `total` grows, and need no walk through earlier steps.
  """
  counts = []
  for numerator, denominator in _shares_of_the_rest(tuple(shares)):
    counts.append(total * numerator // denominator)
    total -= counts[-1]
  return counts


@functools.lru_cache(maxsize=8)
def _shares_of_the_rest(shares: tuple[float, ...]) -> list[tuple[int, int]]:
  exact = list(map(Fraction, shares))
  return [(share and share / sum(exact[n:])).as_integer_ratio() for n, share in enumerate(exact)]
