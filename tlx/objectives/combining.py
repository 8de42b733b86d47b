"""Objectives that are made of others."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tlx.core.checks import check_fields, require_at_least
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged, gather
from tlx.models.tokenizer import Tokenizer
from tlx.objectives.corruption import Objective, SpanCorruption
from tlx.objectives.language import PrefixLM
from tlx.objectives.sentences import NextSentence


@dataclass(frozen=True)
class Combined:
  """Gives each window to one of the `parts`, at random by their `weights`.

  Each part's inputs may begin with a text from `tags`, which tells the model what is asked.
  """

  parts: Sequence[Objective]
  weights: Sequence[float] | None = None
  tags: Sequence[str] | None = None

  def __post_init__(self) -> None:
    check_fields(self)
    counts = {len(each) for each in (self.parts, self.weights, self.tags) if each is not None}
    if not self.parts or len(counts) > 1:
      raise UserError("Combined needs parts, and one of any weights and tags for each part.")
    if self.weights and (min(self.weights) < 0 or not sum(self.weights)):
      raise UserError(f"The weights {self.weights} must each be 0 or more, and not all 0.")

  def window(self, input_length: int) -> int:
    room = max((len(f" {tag}".encode()) for tag in self.tags or ()), default=0)  # a token a byte
    if room and input_length < room + 4:
      raise UserError(f"These tags need an input_length of at least {room + 4}.")
    return min(part.window(input_length - room) for part in self.parts)

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    def by_part(number: int, own: np.ndarray) -> Examples:
      inputs, targets = self.parts[number](tokens_NL[own], rng, tokenizer)
      if self.tags:
        tag = tokenizer.encode([self.tags[number]], special_tokens=False).values
        inputs = Ragged.join(tag.tolist(), inputs)
      return Examples(inputs, targets)

    shares = np.array(self.weights or [1] * len(self.parts), float)
    return gather(rng.choice(len(shares), len(tokens_NL), p=shares / shares.sum()), by_part)


def ul2() -> Combined:
  """UL2's seven denoisers in equal shares, with its tags. Tay et al. 2022, arXiv:2205.05131."""
  regular = [SpanCorruption(0.15, 3), SpanCorruption(0.15, 8)]
  extreme = [SpanCorruption(*each) for each in ((0.5, 3), (0.5, 8), (0.15, 64), (0.5, 64))]
  tags = ["[NLU]"] * len(regular) + ["[S2S]"] + ["[NLG]"] * len(extreme)
  return Combined([*regular, PrefixLM(0.25), *extreme], tags=tags)


@dataclass(frozen=True)
class Static:
  """Gives each window one of a few fixed corruptions, as BERT's data did before RoBERTa's."""

  objective: Objective
  copies: int = 10

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, copies=self.copies)
    if any(isinstance(part, NextSentence) for part in leaves(self.objective)):
      raise UserError("NextSentence draws on other windows, so it cannot be static.")

  @property
  def parts(self) -> Sequence[Objective]:
    return [self.objective]

  def window(self, input_length: int) -> int:
    return self.objective.window(input_length)

  def __call__(
    self, tokens_NL: np.ndarray, rng: np.random.Generator, tokenizer: Tokenizer
  ) -> Examples:
    def fixed(tokens_L: np.ndarray) -> Examples:
      copy = int(rng.integers(self.copies))
      own = np.random.default_rng([zlib.crc32(tokens_L.tobytes()), copy])
      return self.objective(tokens_L[None], own, tokenizer)

    return Examples.concatenate(list(map(fixed, tokens_NL)))


def leaves(objective: Objective | None) -> list[Objective | None]:
  """The objectives that it is made of, or itself."""
  if not isinstance(objective, Combined | Static):
    return [objective]
  return [leaf for part in objective.parts for leaf in leaves(part)]
