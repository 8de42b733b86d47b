"""Which examples each step of a sequence takes. It follows from the seed, so it has no state."""

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tlx.continual.strategy import Strategy
from tlx.core.checks import require_at_least, require_share
from tlx.core.shares import apportion, stretch

Sources = list[tuple[np.ndarray, float]]


@dataclass(frozen=True)
class Rehearsal(Strategy):
  """A `share` of each batch is from a buffer of at most `size` earlier examples.

  The buffer has equally many of each class of each task, and never regains one that it has
  dropped. By default every task so far has an equal share.
  """

  size: int = 1000
  share: float | None = None

  def __post_init__(self) -> None:
    super().__post_init__()
    require_at_least(1, size=self.size)
    require_share(share=self.share or 0.0)

  def buffer(self, task: int, classes: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """While `task` is learnt. An example's turn in its class decides, and then its lot."""
    turns, lots = [], []
    for earlier, own in enumerate(classes[:task]):
      lots.append(np.random.default_rng([seed, 1, earlier]).random(len(own)))
      order = np.lexsort((lots[-1], own))
      turns.append(order.argsort() - np.searchsorted(own[order], own))
    return np.lexsort((np.concatenate(lots), np.concatenate(turns)))[: self.size]

  def sources(self, task: int, classes: Sequence[np.ndarray], seed: int) -> Sources | None:
    if not task:
      return None
    share = task / (task + 1) if self.share is None else self.share
    return [(_examples_of(task, classes), 1 - share), (self.buffer(task, classes, seed), share)]


@dataclass(frozen=True)
class Joint(Strategy):
  """The upper bound: all tasks at once, for as many steps in all, under one schedule."""

  def sources(self, task: int, classes: Sequence[np.ndarray], seed: int) -> Sources:
    return [(np.arange(sum(map(len, classes))), 1.0)]


class Stream:
  def __init__(
    self,
    classes: Sequence[np.ndarray],
    steps_for: Callable[[float], int],  # an epoch of that many examples
    batch_size: int,
    strategies: Sequence[Strategy],
    seed: int,
    shuffle: Callable[[np.ndarray, np.random.Generator], np.ndarray],
  ) -> None:
    self._classes, self._batch_size, self._strategies = classes, batch_size, strategies
    self._seed, self._shuffle = seed, shuffle
    self.is_joint = any(isinstance(each, Joint) for each in strategies)
    self._sources = functools.lru_cache(2)(self._find_sources)
    self._order = functools.lru_cache(4)(self._shuffled)
    sizes = (len(own) / self._sources(task)[0][1] for task, own in enumerate(classes))
    self.starts = [0, *itertools.accumulate(map(steps_for, sizes))]

  def task_at(self, step: int) -> int:
    """Batches are made a little beyond the last step, and those are the last task's."""
    return min(bisect.bisect_right(self.starts, step), len(self._classes)) - 1

  def examples(self, task: int, step: int) -> np.ndarray:
    """`step` counts from the task's start."""
    task, step = (0, self.starts[task] + step) if self.is_joint else (task, step)
    sources, parts = self._sources(task), []
    shares = [share for _, share in sources]
    before, after = (apportion(self._batch_size * each, shares) for each in (step, step + 1))
    for number, (own, _) in enumerate(sources):
      order = functools.partial(self._order, task, number)
      parts.append(stretch(order, len(own), before[number], after[number]))
    return np.concatenate(parts)

  def sample(self, task: int, count: int) -> np.ndarray:
    """Of one task's own examples."""
    rng = np.random.default_rng([self._seed, 2, task])
    return rng.permutation(_examples_of(task, self._classes))[:count]

  def _find_sources(self, task: int) -> Sources:
    offered = (each.sources(task, self._classes, self._seed) for each in self._strategies)
    return next(filter(None, offered), [(_examples_of(task, self._classes), 1.0)])

  def _shuffled(self, task: int, source: int, epoch: int) -> np.ndarray:
    rng = np.random.default_rng([self._seed, 0, task, source, epoch])
    return self._shuffle(self._sources(task)[source][0], rng)


def _examples_of(task: int, classes: Sequence[np.ndarray]) -> np.ndarray:
  return sum(map(len, classes[:task])) + np.arange(len(classes[task]))
