"""A task: where its rows come from, how they become text, and how its answers are scored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tlx.models.usage import Template
from tlx.objectives.corruption import Objective


class Example(NamedTuple):
  """Texts for the task's template, and right answers. The first answer is the one learnt."""

  texts: Sequence[str]
  answers: Sequence[str] = ()


class TokenExample(NamedTuple):
  """An example that its source has tokenised already."""

  inputs: Sequence[int]
  targets: Sequence[int]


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


def _as_is(row: Any) -> Any:
  return row


@dataclass(frozen=True)
class Task:
  """A text-to-text task or, with an `objective`, a corpus of plain text."""

  name: str
  source: Source
  parse: Callable[[Any], Example | TokenExample] = _as_is
  template: Template = Template()  # noqa: RUF009
  labels: Sequence[str] | None = None  # a closed set of answers
  metrics: Sequence[str | Metric] = ()  # functions, or names from `tlx.evaluation.metrics`
  objective: Objective | None = None
  scorer: Scorer | None = None  # for a source that holds its own answers, as seqio's do
  source_ids: Mapping[str, Sequence[int]] | None = None  # how a source that tokenises spells a text
