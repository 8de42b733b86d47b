"""The denoising objectives that the T5 paper compared. Raffel et al. 2020, §3.3 and Table 3.

Each token is noise or not by a draw of its own, so a rate holds on average at every length.
"""

from dataclasses import dataclass

import numpy as np

from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.models.tokenizer import Tokenizer
from tlx.objectives.framing import Framed, as_answer, ended, mask_id, require_rate


@dataclass(frozen=True)
class Autoencoder(Framed):
  """Asks for the text that it shows. Dai and Le 2015, arXiv:1511.01432."""

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    shown, text = map(Ragged.from_rows, (self.shown(tokens_NL, rng, tokenizer), tokens_NL))
    return Examples(tokenizer.frame(shown), as_answer(text, tokenizer))

  def shown(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> np.ndarray:
    return tokens_NL


@dataclass(frozen=True)
class Deshuffling(Autoencoder):
  """Shows the tokens in a random order, and asks for the text."""

  def shown(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> np.ndarray:
    return rng.permuted(tokens_NL, axis=1)


@dataclass(frozen=True)
class BertStyle(Autoencoder):
  """Masks tokens, and asks for the whole text. A share of them is `swapped` for any token.

  With none swapped, this is the paper's MASS-style objective.
  """

  rate: float = 0.15
  swapped: float = 0.1

  def __post_init__(self) -> None:
    require_rate(self, self.rate)
    if not 0 <= self.swapped <= 1:
      raise UserError(f"{self} needs a share from 0 to 1 as swapped.")

  def shown(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> np.ndarray:
    lots_NL, any_NL = rng.random(tokens_NL.shape), rng.integers(0, len(tokenizer), tokens_NL.shape)
    noise_NL = np.where(lots_NL < self.rate * self.swapped, any_NL, mask_id(self, tokenizer))
    return np.where(lots_NL < self.rate, noise_NL, tokens_NL).astype(np.int32)


@dataclass(frozen=True)
class DropTokens(Framed):
  """Leaves tokens out with no trace, and asks for those."""

  rate: float = 0.15

  def __post_init__(self) -> None:
    require_rate(self, self.rate)

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    is_noise_NL = rng.random(tokens_NL.shape) < self.rate
    sides = (self.without(hidden, tokens_NL, tokenizer) for hidden in (is_noise_NL, ~is_noise_NL))
    return Examples(*(ended(side, tokenizer) for side in sides))

  def without(self, hidden_NL: np.ndarray, tokens_NL: np.ndarray, tokenizer: Tokenizer) -> Ragged:
    return Ragged.from_lengths(tokens_NL[~hidden_NL], (~hidden_NL).sum(axis=1))


@dataclass(frozen=True)
class ReplaceSpans(DropTokens):
  """The paper's baseline: a sentinel for each run of noise, and in the target, for each other run.

  Beyond the vocabulary's last sentinel, they begin again.
  """

  def without(self, hidden_NL: np.ndarray, tokens_NL: np.ndarray, tokenizer: Tokenizer) -> Ragged:
    if not len(sentinels := tokenizer.sentinel_ids):
      raise UserError(f"{self} needs sentinels, and this tokenizer has none. See `tlx vocab`.")
    goes_on_NL = hidden_NL & np.pad(hidden_NL[:, :-1], ((0, 0), (1, 0)))
    numbers_NL = np.cumsum(hidden_NL & ~goes_on_NL, axis=1) - 1
    replaced_NL = np.where(hidden_NL, sentinels[numbers_NL % len(sentinels)], tokens_NL)
    return super().without(goes_on_NL, replaced_NL, tokenizer)
