"""Evens out tokens between batches, and between the rows of a batch."""

import numpy as np

_SWAP_ROUNDS = 5


def balanced_order(sizes_N: np.ndarray, rng: np.random.Generator, start: int = 0) -> np.ndarray:
  """A random order in which every stretch holds short and long examples in their true shares.

  Examples are ranked by size into up to 32 strata, and the positions from `start` on visit the
  strata in turn. So all batches have nearly the same number of tokens, and fit one shape with
  little padding. Unlike grouping by length, this leaves each batch a fair sample.
  """
  bits = min((len(sizes_N) // 16).bit_length(), 5)
  turns = np.arange(2**bits).reshape((2,) * bits).T.ravel()  # bit-reversed: 0, 16, 8, 24, ...
  strata_N = turns[(start + np.arange(len(sizes_N))) % 2**bits]

  def ranked(keys_N: np.ndarray) -> np.ndarray:
    shuffled_N = rng.permutation(len(keys_N))
    return shuffled_N[np.argsort(keys_N[shuffled_N], kind="stable")]

  order_N = np.empty(len(sizes_N), np.int64)
  order_N[ranked(strata_N)] = ranked(sizes_N)
  return order_N


def spread(lengths_N2: np.ndarray, rows: int) -> np.ndarray:
  """A row for each example, so that rows have about equal input and equal target lengths."""
  row_N = _longest_first(lengths_N2.sum(axis=1), rows)
  if rows == 1 or len(row_N) <= rows:
    return row_N
  order_N = np.argsort(row_N, kind="stable")
  slot_N = np.arange(len(row_N)) - np.searchsorted(row_N[order_N], row_N[order_N])
  # Each row has a spare slot, so that a swap with it moves an example. Index -1 is no example.
  example_BS = np.full((rows, slot_N.max() + 2), -1)
  example_BS[row_N[order_N], slot_N] = order_N
  weights_N2 = np.vstack([lengths_N2 / np.sqrt(lengths_N2.sum(axis=0) + 1), [0, 0]])
  for turn in range(_SWAP_ROUNDS):
    _swap_between_pairs(example_BS, weights_N2, turn)
  row_N[example_BS[example_BS >= 0]] = np.nonzero(example_BS >= 0)[0]
  return row_N


def _longest_first(sizes_N: np.ndarray, rows: int) -> np.ndarray:
  """Each example goes to an emptiest row. Rows that are nearly level are served together."""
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


def _swap_between_pairs(example_BS: np.ndarray, weights_N2: np.ndarray, turn: int) -> None:
  """Pairs full rows with empty ones, and makes each pair's swap that most cuts squared loads."""
  weights_BS2 = weights_N2[example_BS]
  load_B2 = weights_BS2.sum(axis=1)
  ranked_B, pairs = np.argsort(load_B2[:, turn % 2], kind="stable"), len(load_B2) // 2
  empty_P, full_P = ranked_B[:pairs], np.roll(ranked_B[::-1][:pairs], turn // 2)
  moved_PSS2 = weights_BS2[full_P, :, None] - weights_BS2[empty_P, None, :]
  gap_P2 = load_B2[full_P] - load_B2[empty_P]
  gain_PS = (moved_PSS2 * (gap_P2[:, None, None] - moved_PSS2)).sum(axis=-1).reshape(pairs, -1)
  gains = gain_PS.max(axis=1) > 0
  full_slots, empty_slots = np.divmod(gain_PS.argmax(axis=1)[gains], example_BS.shape[1])
  here, there = (full_P[gains], full_slots), (empty_P[gains], empty_slots)
  example_BS[here], example_BS[there] = example_BS[there], example_BS[here]
