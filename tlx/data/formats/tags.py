"""A tag for each word, read at the word's first token."""

import itertools
from collections.abc import Sequence

import numpy as np

from tlx.core import marks
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.data.examples import Example
from tlx.data.formats.base import Encoded, Format, handovers, windows
from tlx.data.labels import as_list
from tlx.models.tokenizer import Tokenizer


def words_of(cells: Sequence[str]) -> Sequence[str]:
  """Several cells are a word each. One holds a list, or words with spaces between them."""
  if len(cells) != 1:
    return cells
  return cells[0].split() if (listed := as_list(cells[0])) is None else listed


class Tag(Format):
  """A long sentence is read in windows, and each word is tagged where it has most context."""

  kind = "tag"
  metrics = ("tags",)

  def truth(self, row: Example) -> Sequence[str] | None:
    tags, words = words_of(row.answers), words_of(row.texts)
    if tags and len(tags) != len(words):
      raise UserError(
        f"{' '.join(words)!r:.60} has {len(words)} words and {len(tags)} tags. Give each word one "
        "tag, in a list or with spaces between them."
      )
    return list(map(self.respelt, tags)) or None

  def encode(self, rows: Sequence[Example], tokenizer: Tokenizer) -> Encoded:
    sentences = [words_of(row.texts) for row in rows]
    distinct = list(set(itertools.chain.from_iterable(sentences)))
    spelt = tokenizer.encode([f" {word}" for word in distinct], special_tokens=False)
    unspelt = [tokenizer.eos_id if tokenizer.unknown_id is None else tokenizer.unknown_id]
    pieces = {word: ids.tolist() or unspelt for word, ids in zip(distinct, spelt, strict=True)}
    prefix = tokenizer.encode([self.prefix], special_tokens=False).values.tolist()
    room = self.length - tokenizer.added(1) - len(prefix)

    inputs, targets, owners = [], [], []
    for owner, (row, words) in enumerate(zip(rows, sentences, strict=True)):
      tokens = np.array([token for word in words for token in pieces[word]], np.int32)
      firsts = np.cumsum([0, *(len(pieces[word]) for word in words)])[:-1]
      tags = self.numbers(self.truth(row) or [""] * len(words))
      starts = windows(len(tokens), room)
      bounds = [0, *np.searchsorted(firsts, handovers(starts, room)), len(words)]
      for start, (first, last) in zip(starts, itertools.pairwise(bounds), strict=True):
        if first < last:
          window = tokens[start : start + room].copy()
          window[firsts[first:last] - start] |= marks.MARK
          inputs.append(prefix + window.tolist())
          targets.append(tags[first:last])
          owners.append(owner)
    examples = Examples(tokenizer.frame(Ragged.from_lists(inputs)), Ragged.from_lists(targets))
    return Encoded(examples, np.array(owners, int))

  def predict(
    self, encoded: Encoded, outputs: Sequence[np.ndarray], rows: Sequence[Example]
  ) -> list:
    assert self.labels
    tags: list[list[str]] = [[] for _ in rows]
    for owner, logits in zip(encoded.owners, outputs, strict=True):
      tags[owner] += [self.labels[best] for best in logits.argmax(axis=-1)]
    return tags
