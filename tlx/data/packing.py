"""Packs a fixed number of examples into rows, in a few shapes, with little padding.

The number of rows is the same at every step and the examples are spread evenly over them. Only
the rows' widths vary, along a short ladder, since each new shape is compiled.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tlx.core import marks
from tlx.core.ragged import Examples, Unread, spans
from tlx.core.types import Batch
from tlx.data.balancing import slots, spread

Widths = tuple[int, int]

_SIDES = ("input", "target")
_COMMON = 0.85  # the quantile of each side's width that the lower rung holds
_MOST_IN_A_ROW = 32  # examples, on average
_GROWTH = 1.25  # between the rungs for rare batches, above those that were planned


@dataclass(frozen=True)
class Packer:
  rows: int
  ladder: tuple[Widths, ...]

  @staticmethod
  def plan(
    sample: Sequence[Examples | Unread],
    *,
    rows: int | None = None,
    row_multiple: int = 1,
    rungs: int = 2,
  ) -> "Packer":
    """The cheapest widths for batches like these, and the cheapest `rows` if none is given."""
    lengths_2GN = np.zeros((2, len(sample), max(each.size for each in sample)), np.int64)
    for number, examples in enumerate(sample):
      lengths_2GN[:, number, : examples.size] = examples.lengths

    def ladder(rows: int, lengths_2GN: np.ndarray) -> list[Widths]:
      needed_G2 = _widths(lengths_2GN, spread(lengths_2GN, rows), rows)
      return [_round_up(*rung) for rung in np.quantile(needed_G2, [_COMMON, 1], axis=0)]

    def cost(rows: int) -> float:
      return _cost(rows, ladder(rows, lengths_2GN[:, :32])[0])

    counts = _row_counts(-(-sample[0].size // row_multiple))
    rows = rows or min((row_multiple * count for count in counts), key=cost)
    common, widest = ladder(rows, lengths_2GN)
    worth_compiling = rungs > 1 and _cost(rows, common) < 0.95 * _cost(rows, widest)
    return Packer(rows, (common, widest) if worth_compiling else (widest,))

  def __call__(self, examples: Examples) -> Batch:
    """`inputs` and `targets`, with `input_segments` and `target_segments`.

    Segments number a row's examples from 1; 0 is padding. Column s of `examples` says which
    example is the row's segment s + 1, counting from 1, with 0 for none. `slots` is all false,
    and at least as wide as a row has examples.
    """
    return self.pack(examples, batches=1)[0]

  def pack(
    self, examples: Examples | Unread, batches: int, rows: np.ndarray | None = None
  ) -> list[Batch]:
    """Equal runs of `examples`, as a batch each.

    Given `rows`, a batch has only those, and no other row's tokens are read. Any beyond the last
    are padding.
    """
    rows = np.arange(self.rows) if rows is None else rows
    lengths_2GN = examples.lengths.reshape(2, batches, -1)
    row_GN = spread(lengths_2GN, self.rows)
    widths = [self._rung(*needed) for needed in _widths(lengths_2GN, row_GN, self.rows).tolist()]

    own_B = np.full(max(self.rows, rows.max() + 1), -1)
    own_B[rows] = np.arange(len(rows))
    row_N = (own_B[row_GN] + len(rows) * np.arange(batches)[:, None]).ravel()
    order_N = np.flatnonzero(own_B[row_GN] >= 0)
    order_N = order_N[np.argsort(row_N[order_N], kind="stable")]
    row_N = row_N[order_N]
    slot_N = slots(row_N)
    first_N = np.arange(len(row_N)) - slot_N

    def scatter(places: np.ndarray, values: np.ndarray, side: int) -> list[np.ndarray]:
      array_GBL = np.zeros((batches, len(rows), widest[side]), np.int32)
      array_GBL.reshape(-1)[places] = values
      return [array[:, : width[side]] for array, width in zip(array_GBL, widths, strict=True)]

    widest, numbers_N = max(widths), order_N % row_GN.shape[1] + 1
    arrays = {"examples": scatter(row_N * widest[1] + slot_N, numbers_N, 1)}
    arrays["slots"] = [np.zeros_like(x[:, : row_GN.shape[1]], bool) for x in arrays["examples"]]
    for side, (name, tokens) in enumerate(zip(_SIDES, examples.take(order_N), strict=True)):
      column_N = tokens.offsets[:-1] - tokens.offsets[first_N]
      places = spans(row_N * widest[side] + column_N, tokens.lengths)
      arrays[f"{name}s"] = scatter(places, tokens.values, side)
      arrays[f"{name}_segments"] = scatter(places, np.repeat(slot_N + 1, tokens.lengths), side)
    return [dict(zip(arrays, own, strict=True)) for own in zip(*arrays.values(), strict=True)]

  def _rung(self, inputs: int, targets: int) -> Widths:
    return next(rung for rung in self._rungs() if rung[0] >= inputs and rung[1] >= targets)

  def _rungs(self) -> Iterator[Widths]:
    yield from self.ladder
    inputs, targets = self.ladder[-1]
    while True:
      inputs, targets = _round_up(inputs * _GROWTH, targets * _GROWTH)
      yield inputs, targets


def with_slots(batch: Batch, of_choices: bool = False, at_least: int = 1) -> Batch:
  """With hardly more `slots` than its rows need, since a learnt prompt is laid out in each.

  A head that chooses reads each choice as an example.
  """
  segments = batch["input_segments"]
  counts = marks.is_marked(batch["inputs"]).sum(axis=-1) if of_choices else segments
  needed = int(counts.max())
  coarse = 1 << max(needed.bit_length() - 3, 0)  # for few shapes
  slots = max(needed + -needed % coarse, at_least)
  return {**batch, "slots": np.zeros((*segments.shape[:-1], slots), bool)}


def real_tokens(batch: Batch) -> Any:
  return sum((batch[f"{side}_segments"] > 0).sum() for side in _SIDES)


def _widths(lengths_2GN: np.ndarray, row_GN: np.ndarray, rows: int) -> np.ndarray:
  """The longest input row and the longest target row of each batch: [G, 2]."""
  row_N, total = (row_GN + rows * np.arange(len(row_GN))[:, None]).ravel(), rows * len(row_GN)
  loads_2B = np.array([np.bincount(row_N, side_GN.ravel(), total) for side_GN in lengths_2GN])
  return loads_2B.reshape(2, -1, rows).max(axis=2).T.astype(int)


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
