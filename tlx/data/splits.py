"""One split of one task, as an endless shuffled stream that can be read from any position."""

import bisect
import dataclasses
import functools
import logging
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tlx.core.errors import UserError
from tlx.core.fingerprints import digest
from tlx.core.ragged import Examples, Ragged, Unread, gather, groups, spans
from tlx.data import store
from tlx.data.balancing import balanced_order
from tlx.data.tasks import Task
from tlx.data.truncation import open_truncated
from tlx.models.family import NO_LIMIT
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import spell_labels

_log = logging.getLogger(__name__)
SHUFFLE_WINDOW = 16
"""Shards are shuffled, and then the examples within this many of them."""

_NOISE_TOKENS, _PAIR_TOKENS = 2**14, 64


class Lengths(NamedTuple):
  """The most tokens that an example keeps."""

  inputs: int = 512
  targets: int = 512


class Split:
  """The examples of a task's split. For a corpus, these are windows of its running text."""

  def __init__(
    self, task: Task, name: str, tokenizer: Tokenizer, lengths: Lengths, seed: int = 0
  ) -> None:
    if not (tokenizer.closes_texts or task.objective or task.format):
      task = dataclasses.replace(task, template=task.template.asking())
    self.task, self.name, self._tokenizer = task, name, tokenizer
    self._lengths = Lengths(NO_LIMIT, NO_LIMIT) if task.format else lengths  # it cuts its own
    if task.paired:
      self._lengths = Lengths(*[max((lengths.inputs - tokenizer.added(2)) // 2, 1)] * 2)
    self._seed = (seed, zlib.crc32(task.name.encode()))
    self._shards = task.source(name)
    if not self._shards:
      raise UserError(f"The task {task.name} has no {name} split.")
    self._check_tokenizer()
    self._window = (
      task.objective.window(lengths.inputs) if task.objective and task.is_corpus else None
    )
    self.max_tokens = task.max_tokens if name == "train" else None
    self._stored = functools.lru_cache(maxsize=4)(self._open)
    self._order = functools.lru_cache(maxsize=2)(self._shuffle_window)
    self.noisy = any(shard.noisy for shard in self._shards)
    self.stored = self._stored(0)
    self.size = self._epoch_size(0)
    self.content = digest([stored.content for stored in self.stored])
    self._epoch_ends = [self.size]

  def stretch(self, start: int, count: int) -> Unread:
    """Examples [start, start + count) of the stream, in which each epoch has a new order."""
    if self.task.objective is None:
      return self._cut_short(self._shuffled(start, count))
    # Noise comes in fixed blocks, so that a host need make only the blocks that it has rows in.
    size = min(max(_NOISE_TOKENS // (self._window or _PAIR_TOKENS), 1), self.size)
    first, skipped = start - start % size, start % size
    windows = self._shuffled(first, size * math.ceil((skipped + count) / size))

    def take(indices: np.ndarray) -> Examples:
      def from_block(block: int, own: np.ndarray) -> Examples:
        whole = windows.take(block * size + np.arange(size))
        return self._corrupt(whole, first + block * size).take((skipped + indices[own]) % size)

      return gather((skipped + indices) // size, from_block)

    if lengths_of := getattr(self.task.objective, "lengths", None):
      distinct, kinds = np.unique(windows.lengths[0, skipped:][:count], return_inverse=True)
      return Unread(
        self._checked(np.array(list(map(lengths_of, distinct.tolist()))).T)[:, kinds], take
      )
    examples = take(np.arange(count))
    return Unread(examples.lengths, examples.take)

  def shuffled(self, start: int, count: int) -> Examples:
    return self.stretch(start, count).read()

  def take(self, indices: np.ndarray, rng: np.random.Generator | None = None) -> Examples:
    """Examples by their places in the source. With no `rng`, noise repeats."""
    examples, position = self._unread(self.stored, indices), int(rng.integers(2**31)) if rng else 0
    if self.task.objective is None:
      return self._cut_short(examples).read()
    return self._corrupt(examples.read(), position)

  def answers(self) -> list[list[str]]:
    return [answers for stored in self.stored for answers in stored.answers()]

  def every_length(self, shards: Sequence[store.Stored] = ()) -> np.ndarray:
    """Of each example's input and target together, as they are kept. A corpus's are all alike."""
    if self._window:
      return np.full(self.size, self._window)
    sizes = [
      sum(
        np.minimum(side.lengths, limit)
        for side, limit in zip(stored.tokens(), self._lengths, strict=True)
      )
      for stored in shards or self.stored
    ]
    return np.concatenate(sizes)

  def stored_lengths(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each shard's input and target lengths before truncation. A corpus has none."""
    for stored in self.stored if self._window is None else ():
      yield stored.tokens().inputs.lengths, stored.tokens().targets.lengths

  @functools.cached_property
  def truncated(self) -> int:
    """How many examples are cut short."""
    limits = self._lengths
    return sum(stored.cut_rows for stored in self.stored) + sum(
      np.count_nonzero((inputs > limits.inputs) | (targets > limits.targets)).item()
      for inputs, targets in self.stored_lengths()
    )

  @property
  def answer_room(self) -> int:
    longest = max((targets.max(initial=0) for _, targets in self.stored_lengths()), default=128)
    return min(room_for(longest), self._lengths.targets)

  @property
  def unknown_share(self) -> float:
    tokens = sum(each.input_tokens + each.left_out + each.target_tokens for each in self.stored)
    return sum(stored.unknown_tokens for stored in self.stored) / tokens

  def report(self) -> None:
    """Logs whatever of the source does not reach the model."""
    where = f"{self.task.name} ({self.name})"
    if (tokens := sum(stored.input_tokens for stored in self.stored)) < (self.max_tokens or 0):
      _log.warning("%s: max_tokens drops nothing, since there are only %d tokens", where, tokens)
    if blank := sum(stored.blank_examples for stored in self.stored):
      _log.warning("%s: rows left out because their target is empty: %d", where, blank)
    if empty := sum(stored.empty_inputs for stored in self.stored):
      _log.warning("%s: rows kept although an input is empty: %d", where, empty)
    if self.truncated:
      room = (
        self.task.format.length
        if self.task.format
        else "{} input and {} target".format(*self._lengths)
      )
      _log.warning(
        "%s: %d of %d examples are cut short, to %s tokens", where, self.truncated, self.size, room
      )
    if lost := sum(stored.unlearnable_rows for stored in self.stored):
      _log.warning(
        "%s: rows left out because their answer is not in their context: %d", where, lost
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
    if self.task.labels and not self.task.format:
      spelt = list(spell_labels(self.task.labels, self._tokenizer).values())
      if (longest := self._tokenizer.encode_answers(spelt).lengths.max()) > self._lengths.targets:
        raise UserError(
          f"The longest label of {self.task.name} needs a target_length of {longest}."
        )

  def _open(self, epoch: int) -> list[store.Stored]:
    seeds = np.random.default_rng([*self._seed, 1, epoch]).integers(2**30, size=len(self._shards))

    def some(numbers: Sequence[int]) -> list[store.Stored]:
      shards = [self._shards[number] for number in numbers]
      return store.open_shards(self.task, shards, self._tokenizer, seeds[list(numbers)].tolist())

    if self.max_tokens and self._window:
      return open_truncated(some, len(self._shards), self.max_tokens, self._window)
    return some(range(len(self._shards)))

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
    return balanced_order(self.every_length(shards), rng, start)

  def _shuffled(self, start: int, count: int) -> Unread:
    parts, position = [], start
    while position < start + count:
      epoch, index = self._locate(position)
      stored = self._stored(epoch if self.noisy else 0)
      shards = np.random.default_rng([*self._seed, 0, epoch]).permutation(len(stored))
      for first in range(0, len(shards), SHUFFLE_WINDOW):
        window = tuple(stored[shard] for shard in shards[first : first + SHUFFLE_WINDOW])
        size = sum(map(self._size, window))
        if index < size:
          indices = self._order(window, position - index)[index : index + start + count - position]
          parts.append(self._unread(window, indices))
          position += len(indices)
          break
        index -= size
    return parts[0] if len(parts) == 1 else Unread.concatenate(parts)

  def _unread(self, shards: Sequence[store.Stored], indices: np.ndarray) -> Unread:
    """As they are stored, by their places among these shards."""
    starts = np.cumsum([0, *map(self._size, shards)])
    shard_N = np.searchsorted(starts, indices, side="right") - 1
    index_N, lengths_2N = indices - starts[shard_N], np.zeros((2, len(indices)), np.int64)
    for shard, own in groups(shard_N):
      if self._window:
        left_N = shards[shard].input_tokens - index_N[own] * self._window
        lengths_2N[0, own] = np.minimum(left_N, self._window)
      else:
        lengths_2N[:, own] = [side.lengths_of(index_N[own]) for side in shards[shard].tokens()]

    def read(shard: int, own: np.ndarray) -> Examples:
      tokens = shards[shard].tokens()
      if self._window is None:
        return tokens.take(index_N[own])
      starts_N = shards[shard].window_starts(index_N[own], self._window)
      text = tokens.inputs.values[spans(starts_N, lengths_2N[0, own])]
      return Examples(*map(Ragged.from_lengths, (text, text[:0]), lengths_2N[:, own]))

    def take(chosen: np.ndarray) -> Examples:
      return gather(shard_N[chosen], lambda shard, own: read(shard, chosen[own]))

    return Unread(lengths_2N, take)

  def _cut_short(self, examples: Unread) -> Unread:
    def take(indices: np.ndarray) -> Examples:
      inputs, targets = examples.take(indices)
      return Examples(
        self._tokenizer.cut(inputs, self._lengths.inputs), targets.truncate(self._lengths.targets)
      )

    return Unread(np.minimum(examples.lengths, np.array(self._lengths)[:, None]), take)

  def _corrupt(self, examples: Examples, position: int) -> Examples:
    objective, windows = self.task.objective, examples.inputs
    assert objective
    rng = np.random.default_rng([*self._seed, 3, position])
    if self.task.paired:
      pairs = Examples(*(side.slice(0, self._lengths.inputs) for side in examples))
      return objective.on_pairs(pairs, rng, self._tokenizer)  # type: ignore[attr-defined]

    def of_length(length: int, own: np.ndarray) -> Examples:  # a shard's last window is shorter
      alike = windows if len(own) == len(windows) else windows.take(own)
      return objective(alike.values.reshape(-1, length), rng, self._tokenizer)

    corrupted = gather(windows.lengths, of_length)
    self._checked(corrupted.lengths)
    return corrupted

  def _checked(self, lengths_2N: np.ndarray) -> np.ndarray:
    if (longest := lengths_2N[1].max()) > self._lengths.targets:
      raise UserError(f"{self.task.objective} needs a target_length of at least {longest}.")
    return lengths_2N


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
