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

Widths = tuple[int, int]
_Lengths = tuple[np.ndarray, np.ndarray]  # of a batch's inputs and targets

_COMMON = 0.85  # the quantile of each side's width that the lower rung holds
_GROWTH = 1.25  # between the rungs for rare batches, above those that were planned


@dataclass(frozen=True)
class Packer:
  rows: int
  ladder: tuple[Widths, ...]

  @staticmethod
  def plan(sample: Sequence[Examples], *, pack: bool = True, rungs: int = 2) -> "Packer":
    """The cheapest rows and widths for batches like these. Without `pack`, one example a row."""
    lengths = [(examples.inputs.lengths, examples.targets.lengths) for examples in sample]

    def needed(rows: int, batches: Sequence[_Lengths]) -> np.ndarray:
      return np.array([_widths(batch, _spread(batch, rows)) for batch in batches])

    def cost(rows: int) -> float:
      return _cost(rows, _rung(needed(rows, lengths[:24]), _COMMON))

    rows = min(_row_counts(sample[0].size), key=cost) if pack else sample[0].size
    widths = needed(rows, lengths)
    common, widest = _rung(widths, _COMMON), _rung(widths, 1.0)
    worth_compiling = rungs > 1 and _cost(rows, common) < 0.92 * _cost(rows, widest)
    return Packer(rows, (common, widest) if worth_compiling else (widest,))

  def __call__(self, examples: Examples) -> Batch:
    """`inputs` and `targets`, with `input_segments` and `target_segments`.

    Segments number a row's examples from 1; 0 is padding. Column s of `examples` says which
    example is the row's segment s + 1, counting from 1, with 0 for none.
    """
    lengths = (examples.inputs.lengths, examples.targets.lengths)
    row_N = _spread(lengths, self.rows)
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
      inputs, targets = _round_up(inputs * _GROWTH), _round_up(targets * _GROWTH)
      yield inputs, targets


def real_tokens(batch: Batch) -> int:
  return int(np.count_nonzero(batch["input_segments"]) + np.count_nonzero(batch["target_segments"]))


def _spread(lengths: _Lengths, rows: int) -> np.ndarray:
  """A row for each example: longest first, each into an emptiest row, many rows at a time."""
  sizes_N = lengths[0] + lengths[1]
  order_N = np.argsort(-sizes_N, kind="stable")
  row_N, load_B, done = np.empty_like(order_N), np.zeros(rows, np.int64), 0
  while done < len(order_N):
    emptiest_B = np.argsort(load_B, kind="stable")
    behind = np.count_nonzero(load_B <= load_B[emptiest_B[0]] + sizes_N[order_N[done]] // 2)
    placed = order_N[done : done + behind]
    row_N[placed] = emptiest_B[: len(placed)]
    load_B[row_N[placed]] += sizes_N[placed]
    done += len(placed)
  return row_N


def _widths(lengths: _Lengths, row_N: np.ndarray) -> Widths:
  return int(np.bincount(row_N, lengths[0]).max()), int(np.bincount(row_N, lengths[1]).max())


def _rung(widths: np.ndarray, quantile: float) -> Widths:
  inputs, targets = np.quantile(widths, quantile, axis=0, method="higher")
  return _round_up(inputs), _round_up(targets)


def _round_up(width: float) -> int:
  return 2 * math.ceil(width / 2)


def _row_counts(examples: int) -> list[int]:
  """Counts that meshes divide, largest first so that a tie goes to more rows."""
  counts = {base << shift for base in (1, 3) for shift in range(examples.bit_length())}
  return sorted({count for count in counts if count < examples} | {examples}, reverse=True)


def _cost(rows: int, widths: Widths) -> float:
  """Time in units of one input token. A target token also pays for cross-attention and the
  vocabulary, and attention doubles a token's cost in a row of about a thousand."""
  inputs, targets = widths
  return rows * (inputs * (1 + inputs / 1000) + 2 * targets * (1 + (inputs + targets) / 2000))
