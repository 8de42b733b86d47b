"""One split of one task, as an endless shuffled stream that can be read from any position."""

import bisect
import functools
import itertools
import logging
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tlx.core.errors import UserError
from tlx.core.fingerprints import digest
from tlx.core.ragged import Examples, Ragged, spans
from tlx.data import store
from tlx.data.balancing import balanced_order
from tlx.data.tasks import Task
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import spell_labels

_log = logging.getLogger(__name__)
SHUFFLE_WINDOW = 16
"""Shards are shuffled, and then the examples within this many of them."""


class Lengths(NamedTuple):
  """The most tokens that an example keeps."""

  inputs: int = 512
  targets: int = 512


class Split:
  """The examples of a task's split. For a corpus, these are windows of its running text."""

  def __init__(
    self, task: Task, name: str, tokenizer: Tokenizer, lengths: Lengths, seed: int = 0
  ) -> None:
    self.task, self.name, self._tokenizer, self._lengths = task, name, tokenizer, lengths
    self._seed = (seed, zlib.crc32(task.name.encode()))
    self._shards = task.source(name)
    if not self._shards:
      raise UserError(f"The task {task.name} has no {name} split.")
    self._check_tokenizer()
    self._window = task.objective.window(lengths.inputs) if task.objective else None
    self._stored = functools.lru_cache(maxsize=4)(self._open)
    self._order = functools.lru_cache(maxsize=2)(self._shuffle_window)
    self.noisy = any(shard.noisy for shard in self._shards)
    self.stored = self._stored(0)
    self.size = self._epoch_size(0)
    self.content = digest([stored.content for stored in self.stored])
    self._epoch_ends = [self.size]

  def shuffled(self, start: int, count: int) -> Examples:
    """Examples [start, start + count) of the stream, in which each epoch has a new order."""
    parts, position = [], start
    while position < start + count:
      epoch, index = self._locate(position)
      stored = self._stored(epoch if self.noisy else 0)
      shards = np.random.default_rng([*self._seed, 0, epoch]).permutation(len(stored))
      for first in range(0, len(shards), SHUFFLE_WINDOW):
        window = tuple(stored[shard] for shard in shards[first : first + SHUFFLE_WINDOW])
        size = sum(map(self._size, window))
        if index < size:
          order = self._order(window, position - index)
          indices = order[index : index + start + count - position]
          parts.append(self._gather(window, indices))
          position += len(indices)
          break
        index -= size
    return self._finish(Examples.concatenate(parts), start)

  def take(self, indices: np.ndarray, rng: np.random.Generator | None = None) -> Examples:
    """Examples by their ascending places in the source. With no `rng`, noise repeats."""
    return self._finish(self._gather(self.stored, indices), int(rng.integers(2**31)) if rng else 0)

  def answers(self) -> list[list[str]]:
    return [answers for stored in self.stored for answers in stored.answers()]

  def stored_lengths(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each shard's input and target lengths before truncation. A corpus has none."""
    for stored in self.stored if self._window is None else ():
      yield stored.tokens().inputs.lengths, stored.tokens().targets.lengths

  @functools.cached_property
  def truncated(self) -> int:
    """How many examples are cut short."""
    limits = self._lengths
    return sum(
      np.count_nonzero((inputs > limits.inputs) | (targets > limits.targets)).item()
      for inputs, targets in self.stored_lengths()
    )

  @property
  def answer_room(self) -> int:
    longest = max((targets.max(initial=0) for _, targets in self.stored_lengths()), default=128)
    return min(room_for(longest), self._lengths.targets)

  @property
  def unknown_share(self) -> float:
    tokens = sum(stored.input_tokens + stored.target_tokens for stored in self.stored)
    return sum(stored.unknown_tokens for stored in self.stored) / tokens

  def report(self) -> None:
    """Logs whatever of the source does not reach the model."""
    where = f"{self.task.name} ({self.name})"
    if blank := sum(stored.blank_examples for stored in self.stored):
      _log.warning("%s: rows left out because their target is empty: %d", where, blank)
    if empty := sum(stored.empty_inputs for stored in self.stored):
      _log.warning("%s: rows kept although an input is empty: %d", where, empty)
    if self.truncated:
      _log.warning(
        "%s: %d of %d examples are cut short, to %d input and %d target tokens",
        *(where, self.truncated, self.size, *self._lengths),
      )
    if unknown := sum(stored.unknown_tokens for stored in self.stored):
      _log.warning(
        "%s: unknown tokens, for text that the vocabulary cannot spell: %d (%.2g%%)",
        *(where, unknown, 100 * self.unknown_share),
      )

  def _check_tokenizer(self) -> None:
    for text, ids in (self.task.source_ids or {}).items():
      if list(ids) != self._tokenizer.encode([text], special_tokens=False).values.tolist():
        raise UserError(
          f"The task {self.task.name} works on the ids of a vocabulary that is not the model's. "
          "Give its output features the model's SentencePiece file."
        )
    if self.task.labels:
      spelt = list(spell_labels(self.task.labels, self._tokenizer).values())
      if (longest := self._tokenizer.encode(spelt).lengths.max()) > self._lengths.targets:
        raise UserError(
          f"The longest label of {self.task.name} needs a target_length of {longest}."
        )

  def _open(self, epoch: int) -> list[store.Stored]:
    seeds = np.random.default_rng([*self._seed, 1, epoch]).integers(2**30, size=len(self._shards))
    return [
      store.open_shard(self.task, shard, self._tokenizer, int(seed) if shard.noisy else None)
      for shard, seed in zip(self._shards, seeds, strict=True)
    ]

  def _size(self, stored: store.Stored) -> int:
    if self._window is None:
      return stored.examples
    whole, rest = divmod(stored.input_tokens, self._window)
    return whole + (rest > 1)  # one token cannot be split into an input and a target

  def _epoch_size(self, epoch: int) -> int:
    if size := sum(map(self._size, self._stored(epoch))):
      return size
    lacks = "no text" if self._window else "no example with a target"
    raise UserError(f"The {self.name} split of {self.task.name} has {lacks}. Check its files.")

  def _locate(self, position: int) -> tuple[int, int]:
    """The epoch of a position in the stream, and its place in that epoch."""
    if not self.noisy:
      return divmod(position, self.size)
    ends = self._epoch_ends  # noise may change the number of examples
    while ends[-1] <= position:
      ends.append(ends[-1] + self._epoch_size(len(ends)))
    epoch = bisect.bisect_right(ends, position)
    return epoch, position - (ends[epoch - 1] if epoch else 0)

  def _shuffle_window(self, shards: tuple[store.Stored, ...], start: int) -> np.ndarray:
    rng = np.random.default_rng([*self._seed, 2, start])
    if self._window:
      return rng.permutation(sum(map(self._size, shards)))
    sizes = [
      sum(
        np.minimum(side.lengths, limit)
        for side, limit in zip(stored.tokens(), self._lengths, strict=True)
      )
      for stored in shards
    ]
    return balanced_order(np.concatenate(sizes), rng, start)

  def _gather(self, shards: Sequence[store.Stored], indices: np.ndarray) -> Examples:
    starts = itertools.accumulate(map(self._size, shards), initial=0)
    parts = []
    for stored, (start, end) in zip(shards, itertools.pairwise(starts), strict=True):
      own = indices[(start <= indices) & (indices < end)] - start
      if own.size and self._window is None:
        parts.append(stored.tokens().take(own))
      elif own.size and self._window:
        text, starts_N = stored.tokens().inputs.values, own * self._window
        lengths_N = np.minimum(self._window, len(text) - starts_N)
        windows = Ragged.from_lengths(text[spans(starts_N, lengths_N)], lengths_N)
        parts.append(Examples(windows, Ragged.from_lists([()] * len(own))))
    return Examples.concatenate(parts)

  def _finish(self, examples: Examples, position: int) -> Examples:
    objective, limits = self.task.objective, self._lengths
    if objective is None:
      return Examples(*map(Ragged.truncate, examples, limits))
    rng = np.random.default_rng([*self._seed, 3, position])
    windows, parts = examples.inputs, []
    for length in np.unique(windows.lengths):  # a shard's last window is shorter
      tokens_NL = windows.take(np.flatnonzero(windows.lengths == length)).values.reshape(-1, length)
      parts.append(objective(tokens_NL, rng, self._tokenizer))
    corrupted = Examples.concatenate(parts).take(np.argsort(windows.lengths, stable=True).argsort())
    if (longest := corrupted.targets.lengths.max()) > limits.targets:
      raise UserError(f"{objective} needs a target_length of at least {longest}.")
    return corrupted


def open_splits(
  tasks: Sequence[Task], name: str, tokenizer: Tokenizer, lengths: Lengths
) -> dict[str, Split]:
  """Of the tasks that have such a split. Whatever they lose is logged."""
  splits = {task.name: Split(task, name, tokenizer, lengths) for task in tasks if task.source(name)}
  for split in splits.values():
    split.report()
  return splits


def room_for(longest_target: int) -> int:
  """Enough new tokens for an answer: half as many again, rounded up."""
  return 16 * math.ceil(1.5 * longest_target / 16)
