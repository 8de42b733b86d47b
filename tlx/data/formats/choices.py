"""Multiple choice, as in SWAG: each choice is read with the context, and given one score."""

import dataclasses
import itertools
import string
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from tlx.core import marks
from tlx.core.errors import UserError, listing
from tlx.core.ragged import Examples, Ragged
from tlx.data.examples import Example
from tlx.data.formats.base import Encoded, Format
from tlx.data.labels import loose
from tlx.models.heads import Head
from tlx.models.tokenizer import Tokenizer


def numberings(count: int) -> list[tuple[str, ...]]:
  """The ways to name that many choices."""
  numbers = [tuple(map(str, range(first, first + count))) for first in (0, 1)]
  return [*numbers, tuple(string.ascii_uppercase[:count]), tuple(string.ascii_lowercase[:count])]


class Choose(Format):
  """The last inputs are the choices, one for each label, and those before them are the context.

  An example holds all its choices, and the first token of each is marked.
  """

  kind = "choose"
  metrics = ("accuracy",)

  def fitted(self, rows: Iterable[Example]) -> Self:
    """`labels`, if there are any yet, say only how many choices there are."""
    first = next(rows := iter(rows))
    count = len(self.labels or first.texts[1:])
    found = {row.answers[0] for row in itertools.chain([first], rows) if row.answers} - {""}
    found = {loose(label) if label[0].isdigit() else label for label in found}
    fitting = [names for names in numberings(count) if found <= set(names)]
    if count < 2 or len(fitting) != 1:
      raise UserError(
        f"The head 'choose' takes a context and then its choices, here {count}, as inputs. Targets "
        f"must clearly number those from 0, 1 or A, and they are: {listing(sorted(found), 8)}."
      )
    return dataclasses.replace(self, labels=fitting[0])

  def head(self) -> Head:
    return Head(self.kind)

  def encode(self, rows: Sequence[Example], tokenizer: Tokenizer) -> Encoded:
    count = len(self.labels or ())
    pairs = [
      (" ".join(row.texts[:-count]), choice) for row in rows for choice in row.texts[-count:]
    ]
    tokens, is_cut = self.whole_texts(pairs, tokenizer)
    tokens.values[tokens.offsets[:-1]] |= marks.MARK
    targets = Ragged.from_lists([self.numbers(self.truth(row) or [""]) for row in rows])
    examples = Examples(Ragged(tokens.values, tokens.offsets[::count]), targets)
    return Encoded(examples, np.arange(len(rows)), int(is_cut.reshape(-1, count).any(axis=1).sum()))

  def predict(
    self, encoded: Encoded, outputs: Sequence[np.ndarray], rows: Sequence[Example]
  ) -> list:
    assert self.labels
    return [self.labels[scores.argmax()] for scores in outputs]
