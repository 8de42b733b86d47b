"""Trains on a user's own seqio tasks and mixtures."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tlx.core.checks import checked
from tlx.data import worker
from tlx.data.mixtures import Mixture
from tlx.data.tasks import Shard, Task
from tlx.objectives.corruption import Objective, SpanCorruption


class Address(NamedTuple):
  """How to find a seqio task or mixture in any process."""

  name: str
  module: str | None
  sequence_length: Mapping[str, int]


class Outline(NamedTuple):
  """What tlx needs to know of a seqio task, without TensorFlow."""

  name: str
  shards: Mapping[str, int]
  versions: Mapping[str, str]
  noisy: bool
  is_corpus: bool
  labels: Sequence[str] | None
  has_metrics: bool
  source_ids: Mapping[str, Sequence[int]] | None


@checked
def seqio_mixture(
  name: str,
  module: str | None = None,
  *,
  sequence_length: Mapping[str, int] | None = None,
  objective: Objective = SpanCorruption(),  # noqa: B008
) -> Mixture:
  """The registered seqio task or mixture `name`, with its own rates and metrics.

  Args:
    module: registers it when imported. Not needed if it has been imported already.
    sequence_length: is passed to preprocessors that ask for it.
    objective: is applied to tasks that have only `targets`, as plain text.
  """
  address = Address(name, module, sequence_length or {"inputs": 512, "targets": 114})
  worker.stop()  # the module may have been edited since the helper imported it
  tasks = [
    found if isinstance(found, Task) else _task(address._replace(name=found.name), found, objective)
    for found in worker.stream("outline", address)
  ]
  return Mixture(tasks, partial(worker.call, "rates", address))


def _task(address: Address, outline: Outline, objective: Objective) -> Task:
  return Task(
    outline.name,
    partial(_shards, address, outline),
    labels=outline.labels,
    objective=objective if outline.is_corpus else None,
    scorer=partial(worker.call, "score", address) if outline.has_metrics else None,
    source_ids=outline.source_ids,
  )


def _shards(address: Address, outline: Outline, split: str) -> list[Shard]:
  # Evaluation keeps one draw of the noise, so that its scores compare across steps and runs.
  noisy = outline.noisy and split == "train"
  return [
    Shard(partial(_read, address, split, index), version=outline.versions[split], noisy=noisy)
    for index in range(outline.shards.get(split, 0))
  ]


def _read(address: Address, split: str, index: int, seed: int = 0) -> Iterator[Any]:
  return worker.stream("examples", address, split, index, seed)
