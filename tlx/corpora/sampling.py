"""A fair sample of a corpus of any size, in bounded memory."""

import heapq
import logging
import random
import re
from collections.abc import Iterable, Iterator

_log = logging.getLogger(__name__)
PASSAGE = 2000
"""In characters. A passage is shorter than twice this, plus a line's end."""
_UP_TO_A_SPACE = re.compile(rf".{{1,{PASSAGE}}}(?=\s|\Z)|.{{1,{PASSAGE}}}", re.DOTALL)


def sample_passages(texts: Iterable[str], characters: int, seed: int) -> list[str]:
  """Random passages, in their order, of up to `characters` in all."""
  draw = random.Random(seed).random
  kept: list[tuple[float, int, str]] = []
  held, read, bar = 0, 0, 0.0
  for passage in _passages(texts):
    read += len(passage)
    if (lot := draw()) >= bar:  # or short passages would slip in where long ones had lost
      heapq.heappush(kept, (lot, read, passage))
      held += len(passage)
    while held > characters:
      bar, _, dropped = heapq.heappop(kept)
      held -= len(dropped)
  if held < read:
    _log.info("Learning from a sample of %s of the %s characters", f"{held:,}", f"{read:,}")
  return [passage for _, _, passage in sorted(kept, key=lambda entry: entry[1])]


def _passages(texts: Iterable[str]) -> Iterator[str]:
  passage = ""
  for text in texts:
    for piece in _UP_TO_A_SPACE.findall(text):
      passage += piece
      if len(passage) >= PASSAGE:
        yield passage
        passage = ""
  if passage:
    yield passage
