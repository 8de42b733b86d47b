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


def spread(lengths_2GN: np.ndarray, rows: int) -> np.ndarray:
  """A row for each example, so that rows have about equal input and equal target lengths.

  It does G batches at once, since for one small batch NumPy's calls cost more than their work.
  """
  row_GN = _longest_first(lengths_2GN.sum(axis=0), rows)
  batches, count = row_GN.shape
  if rows == 1 or count <= rows:
    return row_GN
  row_N = (row_GN + rows * np.arange(batches)[:, None]).ravel()
  order_N = np.argsort(row_N, kind="stable")
  slot_N = slots(row_N[order_N])
  # Each row has a spare slot, so that a swap with it moves an example. Index -1 is no example.
  example_BS = np.full((batches * rows, slot_N.max() + 2), -1)
  example_BS[row_N[order_N], slot_N] = order_N
  weights_2GN = lengths_2GN / np.sqrt(lengths_2GN.sum(axis=2, keepdims=True) + 1)
  weights_2N = np.hstack([weights_2GN.reshape(2, -1), [[0], [0]]], dtype=np.float32)
  for turn in range(_SWAP_ROUNDS):
    _swap_between_pairs(example_BS, weights_2N, rows, turn)
  row_N[example_BS[example_BS >= 0]] = np.nonzero(example_BS >= 0)[0] % rows
  return row_N.reshape(batches, count)


def slots(row_N: np.ndarray) -> np.ndarray:
  """Each example's place in its row, for rows in ascending order."""
  counts_B = np.bincount(row_N)
  return np.arange(len(row_N)) - (np.cumsum(counts_B) - counts_B)[row_N]


def _longest_first(sizes_GN: np.ndarray, rows: int) -> np.ndarray:
  """Each example goes to an emptiest row. Rows that are nearly level are served together."""
  batches, count = sizes_GN.shape
  batch_G1, order_GN = np.arange(batches)[:, None], np.argsort(-sizes_GN, axis=1, kind="stable")
  waiting_GN, chosen_GN = np.zeros((2, batches, count + rows), np.int64)
  waiting_GN[:, :count] = sizes_GN[batch_G1, order_GN]
  load_GB, done_G1 = np.zeros((batches, rows), np.int64), np.zeros_like(batch_G1)
  while done_G1.min() < count:
    emptiest_GB, next_GB = np.argsort(load_GB, axis=1, kind="stable"), done_G1 + np.arange(rows)
    level_GB, sizes_GB = load_GB[batch_G1, emptiest_GB], waiting_GN[batch_G1, next_GB]
    is_served_GB = level_GB <= level_GB[:, :1] + sizes_GB[:, :1] // 2
    chosen_GN[batch_G1, next_GB] = emptiest_GB  # those not served now are written again
    load_GB[batch_G1, emptiest_GB] = level_GB + sizes_GB * is_served_GB
    done_G1 = np.minimum(done_G1 + is_served_GB.sum(axis=1, keepdims=True), count)
  row_GN = np.empty_like(order_GN)
  row_GN[batch_G1, order_GN] = chosen_GN[:, :count]
  return row_GN


def _swap_between_pairs(
  example_BS: np.ndarray, weights_2N: np.ndarray, rows: int, turn: int
) -> None:
  """Pairs full rows with empty ones, and makes each pair's swap that most cuts squared loads."""
  weights_2SB = weights_2N.take(example_BS.T, axis=1)  # the long axis last, for speed
  load_2B, pairs = weights_2SB.sum(axis=1), rows // 2
  ranked_GB = np.argsort(load_2B[turn % 2].reshape(-1, rows), axis=1, kind="stable")
  ranked_GB += rows * np.arange(len(ranked_GB))[:, None]
  empty_P = ranked_GB[:, :pairs].ravel()
  full_P = ranked_GB[:, rows - 1 - (np.arange(pairs) - turn // 2) % pairs].ravel()
  moved_2SSP = weights_2SB.take(full_P, 2)[:, :, None] - weights_2SB.take(empty_P, 2)[:, None]
  gap_2P = load_2B[:, full_P] - load_2B[:, empty_P]
  gain_SP = (moved_2SSP * (gap_2P[:, None, None] - moved_2SSP)).sum(axis=0).reshape(-1, len(full_P))
  gains = gain_SP.max(axis=0) > 0
  full_slots, empty_slots = np.divmod(gain_SP[:, gains].argmax(axis=0), example_BS.shape[1])
  here, there = (full_P[gains], full_slots), (empty_P[gains], empty_slots)
  example_BS[here], example_BS[there] = example_BS[there], example_BS[here]
