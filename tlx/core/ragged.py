"""Token sequences of many lengths, held so that NumPy can work on a whole batch at once."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Ragged:
  """Sequence i is `values[offsets[i] : offsets[i + 1]]`."""

  values: np.ndarray
  offsets: np.ndarray

  @staticmethod
  def from_lengths(values: np.ndarray, lengths: np.ndarray) -> "Ragged":
    return Ragged(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

  @staticmethod
  def from_lists(sequences: Sequence[Sequence[int] | np.ndarray]) -> "Ragged":
    values = np.fromiter(itertools.chain.from_iterable(sequences), np.int32)
    return Ragged.from_lengths(values, np.fromiter(map(len, sequences), np.int64))

  @staticmethod
  def from_rows(rows_NL: np.ndarray) -> "Ragged":
    return Ragged(rows_NL.ravel(), rows_NL.shape[1] * np.arange(len(rows_NL) + 1))

  @staticmethod
  def concatenate(parts: Sequence["Ragged"]) -> "Ragged":
    values = np.concatenate([part.values for part in parts])
    return Ragged.from_lengths(values, np.concatenate([part.lengths for part in parts]))

  @staticmethod
  def join(*parts: "Ragged | Sequence[int]") -> "Ragged":
    """Each sequence of the first part, followed by that of the next. A list goes in every one."""
    count = next(len(part) for part in parts if isinstance(part, Ragged))
    columns = [
      part if isinstance(part, Ragged) else Ragged.from_lists([part]).take(np.zeros(count, int))
      for part in parts
    ]
    in_turn = Ragged.concatenate(columns).take(
      np.arange(count * len(parts)).reshape(len(parts), count).T.ravel()
    )
    return Ragged(in_turn.values, in_turn.offsets[:: len(parts)])

  def __len__(self) -> int:
    return len(self.offsets) - 1

  def __iter__(self) -> Iterator[np.ndarray]:
    return (self.values[start:end] for start, end in itertools.pairwise(self.offsets))

  @property
  def lengths(self) -> np.ndarray:
    return np.diff(self.offsets)

  def lengths_of(self, indices: np.ndarray) -> np.ndarray:
    return self.offsets[indices + 1] - self.offsets[indices]

  def take(self, indices: np.ndarray) -> "Ragged":
    lengths = self.lengths_of(indices)
    return Ragged.from_lengths(self.values[spans(self.offsets[indices], lengths)], lengths)

  def slice(self, starts: np.ndarray | int, lengths: np.ndarray | int) -> "Ragged":
    return self.stretches(np.arange(len(self)), starts, lengths)

  def stretches(
    self, indices: np.ndarray, starts: np.ndarray | int, lengths: np.ndarray | int
  ) -> "Ragged":
    """A stretch of each of those sequences, or as much of it as there is."""
    lengths = np.clip(self.lengths_of(indices) - starts, 0, lengths)
    return Ragged.from_lengths(self.values[spans(self.offsets[indices] + starts, lengths)], lengths)

  def flagged(self, flag: int) -> "Ragged":
    return Ragged(self.values | np.int32(flag), self.offsets)

  def truncate(self, limit: int, keep_end: bool = False) -> "Ragged":
    """Cuts sequences to `limit` tokens and keeps their last one, the end-of-text mark.

    With `keep_end`, they keep their first one, and what comes after it is cut.
    """
    if self.lengths.max(initial=0) <= limit:
      return self
    lengths = np.minimum(self.lengths, limit)
    if keep_end:
      return Ragged.join(self.slice(0, 1), self.slice(self.lengths - lengths + 1, limit))
    places = spans(self.offsets[:-1], lengths)
    places[np.cumsum(lengths)[lengths > 0] - 1] = self.offsets[1:][lengths > 0] - 1
    return Ragged.from_lengths(self.values[places], lengths)

  def pad(self, rows: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """One sequence a row, and segments that are 1 on its tokens and 0 on padding."""
    real = np.arange(width) < np.pad(self.lengths, (0, rows - len(self)))[:, None]
    tokens = np.zeros((rows, width), np.int32)
    tokens[real] = self.values
    return tokens, real.astype(np.int32)


class Examples(NamedTuple):
  """Tokenised text-to-text examples."""

  inputs: Ragged
  targets: Ragged

  @staticmethod
  def concatenate(parts: Sequence["Examples"]) -> "Examples":
    return Examples(*(Ragged.concatenate(side) for side in zip(*parts, strict=True)))

  @property
  def size(self) -> int:
    return len(self.inputs)

  @property
  def lengths(self) -> np.ndarray:
    """Of the inputs and of the targets: [2, N]."""
    return np.stack([self.inputs.lengths, self.targets.lengths])

  def take(self, indices: np.ndarray) -> "Examples":
    return Examples(self.inputs.take(indices), self.targets.take(indices))


class Unread(NamedTuple):
  """Examples whose lengths are known, and whose tokens are read only when taken."""

  lengths: np.ndarray
  take: Callable[[np.ndarray], Examples]

  @staticmethod
  def concatenate(parts: Sequence["Examples | Unread"]) -> "Unread":
    starts = np.cumsum([0, *(part.size for part in parts)])

    def take(indices: np.ndarray) -> Examples:
      owners = np.searchsorted(starts, indices, side="right") - 1
      return gather(owners, lambda part, own: parts[part].take(indices[own] - starts[part]))

    return Unread(np.hstack([part.lengths for part in parts]), take)

  @property
  def size(self) -> int:
    return self.lengths.shape[1]

  def select(self, indices: np.ndarray) -> "Unread":
    return Unread(self.lengths[:, indices], lambda chosen: self.take(indices[chosen]))

  def read(self) -> Examples:
    return self.take(np.arange(self.size))


def groups(owners: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
  """Each distinct value, and the places that hold it."""
  order = np.argsort(owners, kind="stable")
  for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if owners.size else ():
    yield int(owners[places[0]]), places


def gather(owners: np.ndarray, read: Callable[[int, np.ndarray], Examples]) -> Examples:
  """An example for each place, by one `read(owner, places)` for each owner."""
  parts = [read(*group) for group in groups(owners)]
  if len(parts) < 2:
    return parts[0] if parts else Examples(Ragged.from_lists([]), Ragged.from_lists([]))
  return Examples.concatenate(parts).take(np.argsort(owners, kind="stable").argsort())


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
  """The ranges [start, start + length), one after another."""
  return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
