"""Packs a fixed number of examples into rows, in a few shapes, with little padding.

The number of rows is the same at every step and the examples are spread evenly over them. Only
the rows' widths vary, along a short ladder, since each new shape is compiled.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tlx.core.ragged import Examples, spans
from tlx.core.types import Batch
from tlx.data.balancing import spread

Widths = tuple[int, int]

_COMMON = 0.85  # the quantile of each side's width that the lower rung holds
_MOST_IN_A_ROW = 32  # examples, on average
_GROWTH = 1.25  # between the rungs for rare batches, above those that were planned


@dataclass(frozen=True)
class Packer:
  rows: int
  ladder: tuple[Widths, ...]

  @staticmethod
  def plan(
    sample: Sequence[Examples], *, rows: int | None = None, row_multiple: int = 1, rungs: int = 2
  ) -> "Packer":
    """The cheapest widths for batches like these, and the cheapest `rows` if none is given."""
    lengths = [_lengths(examples) for examples in sample]

    def ladder(rows: int, batches: Sequence[np.ndarray]) -> list[Widths]:
      needed = [_widths(batch, spread(batch, rows)) for batch in batches]
      return [_round_up(*rung) for rung in np.quantile(needed, [_COMMON, 1], axis=0)]

    def cost(rows: int) -> float:
      return _cost(rows, ladder(rows, lengths[:32])[0])

    counts = _row_counts(-(-sample[0].size // row_multiple))
    rows = rows or min((row_multiple * count for count in counts), key=cost)
    common, widest = ladder(rows, lengths)
    worth_compiling = rungs > 1 and _cost(rows, common) < 0.95 * _cost(rows, widest)
    return Packer(rows, (common, widest) if worth_compiling else (widest,))

  def __call__(self, examples: Examples) -> Batch:
    """`inputs` and `targets`, with `input_segments` and `target_segments`.

    Segments number a row's examples from 1; 0 is padding. Column s of `examples` says which
    example is the row's segment s + 1, counting from 1, with 0 for none.
    """
    lengths = _lengths(examples)
    row_N = spread(lengths, self.rows)
    needed = _widths(lengths, row_N)
    widths = next(rung for rung in self._rungs() if rung[0] >= needed[0] and rung[1] >= needed[1])

    order_N = np.argsort(row_N, kind="stable")
    row_N = row_N[order_N]
    first_N = np.searchsorted(row_N, row_N)
    slot_N = np.arange(len(row_N)) - first_N
    batch = {"examples": np.zeros((self.rows, widths[1]), np.int32)}
    batch["examples"][row_N, slot_N] = order_N + 1
    for side, tokens, width in zip(
      ("input", "target"), examples.take(order_N), widths, strict=True
    ):
      column_N = tokens.offsets[:-1] - tokens.offsets[first_N]
      places = spans(row_N * width + column_N, tokens.lengths)
      segments = np.repeat(slot_N + 1, tokens.lengths)
      for name, values in ((f"{side}s", tokens.values), (f"{side}_segments", segments)):
        batch[name] = np.zeros((self.rows, width), np.int32)
        batch[name].reshape(-1)[places] = values
    return batch

  def _rungs(self) -> Iterator[Widths]:
    yield from self.ladder
    inputs, targets = self.ladder[-1]
    while True:
      inputs, targets = _round_up(inputs * _GROWTH, targets * _GROWTH)
      yield inputs, targets


def real_tokens(batch: Batch) -> int:
  return int(np.count_nonzero(batch["input_segments"]) + np.count_nonzero(batch["target_segments"]))


def _lengths(examples: Examples) -> np.ndarray:
  return np.stack([side.lengths for side in examples], axis=1)


def _widths(lengths_N2: np.ndarray, row_N: np.ndarray) -> list[int]:
  return [int(np.bincount(row_N, side_N).max()) for side_N in lengths_N2.T]


def _round_up(inputs: float, targets: float) -> Widths:
  """Input rows of whole vectors run faster. For targets the padding would cost more."""
  multiple = 8 if inputs > 32 else 2
  return multiple * math.ceil(inputs / multiple), 2 * math.ceil(targets / 2)


def _row_counts(examples: int) -> list[int]:
  """Counts that meshes divide, largest first so that a tie goes to more rows."""
  counts = {base << shift for base in (1, 3) for shift in range(examples.bit_length())}
  sensible = {count for count in counts if examples / _MOST_IN_A_ROW <= count < examples}
  return sorted(sensible | {examples}, reverse=True)


def _cost(rows: int, widths: Widths) -> float:
  """Time in units of one input token. A target token also pays for cross-attention and the
  vocabulary, and attention doubles a token's cost in a row of about a thousand."""
  inputs, targets = widths
  return rows * (inputs * (1 + inputs / 1000) + 2 * targets * (1 + (inputs + targets) / 2000))
