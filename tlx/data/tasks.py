"""A task: where its rows come from, how they become text, and how its answers are scored."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tlx.core.checks import require_at_least
from tlx.core.errors import UserError
from tlx.data.examples import Example, TokenExample
from tlx.data.formats import Format
from tlx.models.usage import Template
from tlx.objectives.corruption import Objective


@dataclass(frozen=True)
class Shard:
  """A part of a split that is read and stored by itself.

  Its store is filled again when `files`, `version` or the code and arguments of `read` change.
  With neither `files` nor a `version`, it is read at every start to see whether it has changed.
  """

  read: Callable[..., Iterable[Any]]
  files: Sequence[Path] = ()
  version: str = ""
  noisy: bool = False  # then `read` takes a seed, and each epoch is stored apart


Source = Callable[[str], Sequence[Shard]]
"""The shards of "train", "validation" or "test"; none if there is no such split."""

Metric = Callable[[Sequence[Sequence[str]], Sequence[str]], Mapping[str, float]]
"""Named numbers from each example's right answers and its prediction."""

Scorer = Callable[[str, Sequence[int], Sequence[str], Sequence[float]], Mapping[str, float]]
"""The same from a split's name and examples' indices, predictions and log-likelihoods."""


def shards_of(shards: Mapping[str, Sequence[Shard]], split: str) -> Sequence[Shard]:
  """With its first argument given, a `Source`."""
  return shards.get(split, ())


def require_plain_names(names: Iterable[str]) -> None:
  """For tasks whose names become those of files and parameters."""
  for name in names:
    if not re.fullmatch(r"\w[\w .+-]{0,99}", str(name)):
      raise UserError(
        f"Rename the task {name!r:.60}, with letters, digits, spaces and _ . + - only."
      )


def as_is(row: Any) -> Any:
  return row


@dataclass(frozen=True)
class Task:
  """A text-to-text task or, with an `objective`, a corpus of plain text."""

  name: str
  source: Source
  parse: Callable[[Any], Example | TokenExample] = as_is
  template: Template = Template()  # noqa: RUF009
  labels: Sequence[str] | None = None  # a closed set of answers
  metrics: Sequence[str | Metric] = ()  # functions, or names from `tlx.evaluation.metrics`
  objective: Objective | None = None
  scorer: Scorer | None = None  # for a source that holds its own answers, as seqio's do
  source_ids: Mapping[str, Sequence[int]] | None = None  # how a source that tokenises spells a text
  head: str | None = None  # the one that suits it, where that need not be guessed
  for_heads: Mapping[str, Any] = field(default_factory=dict)  # fields that differ under a head
  tag_column: str | None = None  # where its CoNLL files have their tags, if not in the usual place
  format: Format | None = None  # how a head reads it; a run sets this
  max_tokens: int | None = None  # of a corpus's train split, to study repetition
  grouped: bool = False  # each row's last answer names a group of rows that are scored together
  ranks: bool | None = None  # each row's answers are the right choice and then the wrong ones
  paired: bool | None = None  # the objective masks each row's text and answer, not running text

  def __post_init__(self) -> None:
    require_at_least(2, max_tokens=self.max_tokens)
    if self.max_tokens and not self.is_corpus:
      raise UserError(f"max_tokens is for a corpus, and {self.name} has answers. Drop it.")

  @property
  def is_corpus(self) -> bool:
    return self.objective is not None and not self.paired

  def rows(self, split: str) -> Iterator[Example]:
    """As text, straight from the source."""
    for shard in self.source(split):
      for row in map(self.parse, shard.read(seed=0) if shard.noisy else shard.read()):
        if not isinstance(row, Example):
          raise UserError(f"The task {self.name} gives ids, and a task head reads text.")
        yield row
