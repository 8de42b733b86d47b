"""What objectives share: room for special tokens, and the tokens that stand for noise."""

from tlx.core.checks import check_fields
from tlx.core.errors import UserError
from tlx.core.ragged import Ragged
from tlx.models.tokenizer import Tokenizer

_SPECIAL_TOKENS = 2  # the most that a tokenizer puts around a text


class Framed:
  """For an objective whose input or target may be a whole window, between special tokens."""

  def window(self, input_length: int) -> int:
    return max(input_length - _SPECIAL_TOKENS, 2)


def as_answer(tokens: Ragged, tokenizer: Tokenizer) -> Ragged:
  """As a model writes them, with an end mark."""
  return tokenizer.frame(tokens) if tokenizer.closes_texts else ended(tokens, tokenizer)


def ended(tokens: Ragged, tokenizer: Tokenizer) -> Ragged:
  return Ragged.join(tokens, [tokenizer.eos_id])


def mask_id(objective: object, tokenizer: Tokenizer) -> int:
  if tokenizer.mask_id is None:
    raise UserError(f"{objective} needs a mask token, and this tokenizer has none.")
  return tokenizer.mask_id


def require_rate(objective: object, rate: float) -> None:
  check_fields(objective)
  if not 0 < rate < 1:
    raise UserError(f"{objective} needs a rate between 0 and 1.")
