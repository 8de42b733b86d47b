"""Decides a contest on disk, in bounded memory, by splitting its claims by their keys' bytes."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

CLAIM = np.dtype([("key", "<u8", 2), ("rank", "<f8"), ("serial", "<i8")])
_MOST_CLAIMS = 2**19  # in memory at once: 16 MiB, and a few copies to sort them
_WAYS, _DIGITS = 64, 16


def write_claims(path: Path, keys: Sequence[list[bytes]], ranks: Sequence[float]) -> int:
  """Of some pages, in order. Returns their number."""
  claims = np.zeros(sum(map(len, keys)), CLAIM)
  claims["key"] = np.frombuffer(b"".join(map(b"".join, keys)), "<u8").reshape(-1, 2)
  claims["rank"] = np.repeat(ranks, list(map(len, keys)))
  path.write_bytes(claims.tobytes())
  return len(claims)


def decide(files: Sequence[Path], verdicts: Path) -> None:
  """Writes a byte for each claim in the files, in order: 1 if it won. The files are deleted."""
  count = sum(file.stat().st_size for file in files) // CLAIM.itemsize
  won = np.memmap(verdicts, bool, "w+", shape=max(count, 1))
  for serials in _winners(_numbered(files), count, verdicts, depth=0):
    won[serials] = True
  won.flush()


def _numbered(files: Sequence[Path]) -> Iterator[np.ndarray]:
  first = 0
  for file in files:
    for claims in _blocks(file):
      claims["serial"] = np.arange(first, first + len(claims))
      first += len(claims)
      yield claims


def _blocks(file: Path) -> Iterator[np.ndarray]:
  with file.open("rb") as stream:
    while content := stream.read(_MOST_CLAIMS * CLAIM.itemsize):
      yield np.frombuffer(content, CLAIM).copy()
  file.unlink()


def _winners(
  blocks: Iterable[np.ndarray], count: int, stem: Path, depth: int
) -> Iterator[np.ndarray]:
  if count <= _MOST_CLAIMS or depth == _DIGITS:
    yield _best(np.concatenate([np.empty(0, CLAIM), *blocks]))["serial"]
    return
  parts = [stem.with_name(f"{stem.name}-{digit}") for digit in range(_WAYS)]
  counts = np.zeros(_WAYS, int)
  # A line that is on every page shrinks to one claim a block, so no part stays large.
  for claims in map(_best, blocks):
    digits = claims["key"].view(np.uint8)[:, depth] % _WAYS
    counts += np.bincount(digits, minlength=_WAYS)
    for digit in np.unique(digits):
      with parts[digit].open("ab") as stream:
        stream.write(claims[digits == digit].tobytes())
  for digit in np.flatnonzero(counts):
    yield from _winners(_blocks(parts[digit]), counts[digit], parts[digit], depth + 1)


def _best(claims: np.ndarray) -> np.ndarray:
  claims = claims[np.lexsort((claims["serial"], claims["rank"], *claims["key"].T))]
  is_first = np.ones(len(claims), bool)
  is_first[1:] = (claims["key"][1:] != claims["key"][:-1]).any(axis=1)
  return claims[is_first]
