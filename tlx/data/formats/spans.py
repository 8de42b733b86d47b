"""Extractive question answering: the answer is a span of the context. Devlin et al. 2018, §4.2."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from tlx.core import marks
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.data.examples import Example
from tlx.data.formats.base import Encoded, Format, windows
from tlx.models.heads import Head
from tlx.models.tokenizer import Tokenizer

_LONGEST_QUESTION = 64


def answers_of(row: Example) -> tuple[Sequence[str], int | None]:
  """Its answers and where the first begins. A table's cell may hold them as SQuAD's exports do."""
  if row.answers and row.answers[0].startswith("{"):
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
      cell = json.loads(row.answers[0])
      texts = [cell["text"]] if isinstance(cell["text"], str) else list(map(str, cell["text"]))
      return texts or [""], next(iter(np.ravel(cell.get("answer_start", [])).tolist()), None)
  return row.answers, row.start


class Extract(Format):
  """A row is a question and a context. The context is read in windows.

  An example's first token is marked, and stands for "not here". So is each token of its window.
  """

  kind = "qa"
  metrics = ("squad",)

  def truth(self, row: Example) -> Sequence[str] | None:
    return answers_of(row)[0] or None

  def fitted(self, rows: Iterable[Example]) -> Self:
    words = {len(truth[0].split()) for truth in map(self.truth, rows) if truth}
    longest = max(self.longest_answer, 2 * max(words, default=0))
    return dataclasses.replace(self, abstains=0 in words, longest_answer=longest)

  def head(self) -> Head:
    return Head(self.kind, 2)

  def encode(self, rows: Sequence[Example], tokenizer: Tokenizer) -> Encoded:
    if any(len(row.texts) != 2 for row in rows):
      raise UserError("The head 'qa' reads two inputs: a question, and then its context.")
    asked = tokenizer.encode(
      [self.prefixed(row.texts[0].strip() or "?") for row in rows], special_tokens=False
    )
    questions = asked.slice(0, min(_LONGEST_QUESTION, self.length // 2))
    numbers = {text: n for n, text in enumerate(dict.fromkeys(row.texts[1] for row in rows))}
    contexts, characters_T2 = tokenizer.characters(list(numbers))

    found, targets, characters = [], [], []
    rooms = self.length - tokenizer.added(2) - questions.lengths
    for owner, (row, room) in enumerate(zip(rows, rooms.tolist(), strict=True)):
      number = numbers[row.texts[1]]
      own_L2 = characters_T2[contexts.offsets[number] : contexts.offsets[number + 1]]
      span = _tokens_of_answer(row, own_L2)
      for start in windows(len(own_L2), room):
        found.append((owner, number, start, room))
        characters.append(own_L2[start : start + room])
        is_here = span and start <= span[0] and span[1] < start + room
        elsewhere = [marks.NO_TARGET if span is None else 0] * 2
        targets.append([token - start + 1 for token in span] if span and is_here else elsewhere)
    owners, context_N, starts, lengths = np.array(found, int).reshape(-1, 4).T
    parts = contexts.stretches(context_N, starts, lengths).flagged(marks.MARK)
    inputs = tokenizer.frame(questions.take(owners), parts)
    inputs.values[inputs.offsets[:-1]] |= marks.MARK
    cut = np.count_nonzero(asked.lengths > questions.lengths).item()
    return Encoded(Examples(inputs, Ragged.from_lists(targets)), owners, cut, characters)

  def predict(
    self, encoded: Encoded, outputs: Sequence[np.ndarray], rows: Sequence[Example]
  ) -> list:
    """The span whose start and end logits have the highest sum, in any window."""
    answers, best, null = [""] * len(rows), np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
    for owner, logits_L2, characters in zip(
      encoded.owners, outputs, encoded.characters, strict=True
    ):
      null[owner] = min(null[owner], logits_L2[0].sum())
      if not len(characters):
        continue
      ends = np.pad(logits_L2[1:, 1], (0, self.longest_answer - 1), constant_values=-np.inf)
      scores_LS = logits_L2[1:, :1] + np.lib.stride_tricks.sliding_window_view(
        ends, self.longest_answer
      )
      start, extra = np.unravel_index(scores_LS.argmax(), scores_LS.shape)
      if scores_LS[start, extra] > best[owner]:
        best[owner] = scores_LS[start, extra]
        answers[owner] = (
          rows[owner].texts[1][characters[start, 0] : characters[start + extra, 1]].strip()
        )
    return [
      "" if self.abstains and n > b else a for a, n, b in zip(answers, null, best, strict=True)
    ]


def _tokens_of_answer(row: Example, characters_L2: np.ndarray) -> tuple[int, ...] | None:
  """Its first and last. Neither if there is no answer, and None if that is unknown or not found."""
  answers, start = answers_of(row)
  if not answers or not (answer := answers[0]).strip():
    return () if answers else None
  if start is None or not row.texts[1].startswith(answer, start):
    start = row.texts[1].find(answer)
  within = np.flatnonzero(
    (characters_L2[:, 1] > start) & (characters_L2[:, 0] < start + len(answer))
  )
  return (within[0], within[-1]) if start >= 0 and len(within) else None
