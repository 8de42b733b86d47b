"""One answer for a text or a pair: a label, a set of labels, or a number."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from tlx.core import marks
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.data import labels as labels_lib
from tlx.data.examples import Example
from tlx.data.formats.base import Encoded, Format
from tlx.models.heads import Head
from tlx.models.tokenizer import Tokenizer


class Classify(Format):
  kind = "classify"

  def encode(self, rows: Sequence[Example], tokenizer: Tokenizer) -> Encoded:
    inputs, is_cut = self.whole_texts([row.texts for row in rows], tokenizer)
    truths = map(self.truth, rows)
    targets = [[marks.NO_TARGET] if each is None else self.targets(each) for each in truths]
    return Encoded(
      Examples(inputs, Ragged.from_lists(targets)), np.arange(len(rows)), int(is_cut.sum())
    )

  def targets(self, truth: Sequence[str]) -> list[int]:
    return self.numbers(truth)

  def predict(
    self, encoded: Encoded, outputs: Sequence[np.ndarray], rows: Sequence[Example]
  ) -> list:
    assert self.labels
    return [self.labels[logits[0].argmax()] for logits in outputs]


class MultiLabel(Classify):
  """An empty target is the empty set."""

  kind = "multilabel"
  metrics = ("label_sets",)

  def truth(self, row: Example) -> Sequence[str] | None:
    if not row.answers:
      return None
    if (whole := self.respelt(row.answers[0])) in (own := self.labels or ()):
      return [whole]
    labels = labels_lib.split_set(row.answers[0], self.spelling)
    if self.spelling == labels_lib.MULTI_HOT:
      labels = [x if x in own or int(x) >= len(own) else own[int(x)] for x in labels]
    return sorted(set(map(self.respelt, labels)))

  def reading(self, rows: Iterable[Example]) -> Self:
    cells = {row.answers[0] for row in rows if row.answers}
    return dataclasses.replace(self, spelling=labels_lib.set_spelling(cells))

  def targets(self, truth: Sequence[str]) -> list[int]:
    return [len(self.labels or ()), *self.numbers(truth)]

  def predict(
    self, encoded: Encoded, outputs: Sequence[np.ndarray], rows: Sequence[Example]
  ) -> list:
    assert self.labels
    return [[self.labels[n] for n in np.flatnonzero(logits[0] > 0)] for logits in outputs]


class Regress(Classify):
  """A target is the bits of a float32."""

  kind = "regress"
  metrics = ("regression",)

  def truth(self, row: Example) -> Sequence[str] | None:
    if not row.answers or labels_lib.is_missing(text := row.answers[0]):
      return None
    if (value := labels_lib.number(text)) is None:
      raise UserError(
        f"The head 'regress' needs numbers such as 3.5, and a target is {text!r:.60}."
      )
    return [str(value)]

  def targets(self, truth: Sequence[str]) -> list[int]:
    return [np.float32(truth[0]).view(np.int32).item()]

  def fitted(self, rows: Iterable[Example]) -> Self:
    values = np.array([float(truth[0]) for truth in map(self.truth, rows) if truth] or [0])
    return dataclasses.replace(
      self, mean=values.mean().item(), deviation=values.std().item() or 1.0
    )

  def show(self, targets: np.ndarray) -> str:
    return str(targets.view(np.float32)[0])

  def head(self) -> Head:
    return Head(self.kind, shift=self.mean, scale=self.deviation)

  def predict(
    self, encoded: Encoded, outputs: Sequence[np.ndarray], rows: Sequence[Example]
  ) -> list:
    return [float(str(values[0, 0])) for values in outputs]  # with a float32's own few digits
