"""Masks whole words, names or phrases. Sun et al. 2019, "ERNIE", arXiv:1904.09223."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tlx.core.errors import UserError, suggest
from tlx.core.ragged import groups
from tlx.models.tokenizer import Tokenizer
from tlx.objectives.boundaries import Boundaries, boundaries_of
from tlx.objectives.language import MaskedLM

_UNITS = {"word": Boundaries.words, "entity": Boundaries.entities, "phrase": Boundaries.phrases}


@dataclass(frozen=True)
class MaskedUnits(MaskedLM):
  """A masked LM in which a `unit` is asked for whole, and all its tokens share one fate.

  Each text in `lexicon` is a unit too, wherever it stands as whole words.
  """

  unit: str = "word"
  lexicon: Sequence[str] = ()

  def __post_init__(self) -> None:
    super().__post_init__()
    if self.unit not in _UNITS:
      raise UserError(f"Unknown unit {self.unit!r}. {suggest(self.unit, _UNITS)}")

  def choose(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> tuple[np.ndarray, np.ndarray]:
    """Units in a random order, up to the rate. The last is taken by the share of it that fits."""
    (count, length), starts_NL = tokens_NL.shape, self.starts(tokens_NL, tokenizer)
    unit_NL = np.cumsum(starts_NL).reshape(count, length) - 1
    sizes_U, row_U = np.bincount(unit_NL.ravel()), np.nonzero(starts_NL)[0]
    lots_U, luck_U, fates_U = rng.random((3, len(sizes_U)))
    order_U, before_U = np.argsort(row_U + lots_U), np.empty_like(sizes_U)
    before_U[order_U] = (np.cumsum(sizes_U[order_U]) - sizes_U[order_U]) % length
    asked_NL = ((before_U == 0) | (before_U + luck_U * sizes_U < self.rate * length))[unit_NL]
    return asked_NL, fates_U[unit_NL[asked_NL]]

  def starts(self, tokens_NL: np.ndarray, tokenizer: Tokenizer) -> np.ndarray:
    boundaries = boundaries_of(tokenizer)
    if self.unit == "entity" and not boundaries.is_capital.any():
      raise UserError(
        "Entities are found by their capitals, and this vocabulary has none. Use the unit 'word' "
        "with a lexicon of names."
      )
    starts_NL = _UNITS[self.unit](boundaries, tokens_NL)
    if not self.lexicon:
      return starts_NL
    edges_NL = np.pad(boundaries.words(tokens_NL), ((0, 0), (0, 1)), constant_values=True)
    for size, known in _spelt(tuple(self.lexicon), tokenizer).items():
      for row, start in np.argwhere(edges_NL[:, :-size] & edges_NL[:, size:]).tolist():
        if tokens_NL[row, start : start + size].astype(np.int32).tobytes() in known:
          starts_NL[row, start + 1 : start + size] = False
    return starts_NL


@functools.lru_cache(maxsize=4)
def _spelt(texts: tuple[str, ...], tokenizer: Tokenizer) -> dict[int, set[bytes]]:
  """The ids of each text, after a space or not, by their number."""
  ids = tokenizer.encode([*texts, *(f" {text}" for text in texts)], special_tokens=False)
  return {
    size: {each.astype(np.int32).tobytes() for each in ids.take(own)}
    for size, own in groups(ids.lengths)
    if size > 1
  }
