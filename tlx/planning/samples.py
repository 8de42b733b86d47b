"""As little of a run's data as will show the shape of its batches."""

import dataclasses
import functools
import logging
from collections.abc import Sequence

from tlx.core.errors import UserError
from tlx.data import Mixture, Shard, Task
from tlx.data.examples import TokenExample
from tlx.runs import Run

_log = logging.getLogger("tlx.data")
_STAND_INS, _ANY_ID = 64, 3


def with_little_data(run: Run) -> Run:
  """One shard of a lone task is enough. A task that is not on this machine has a stand-in."""
  if isinstance(mixture := run.data, Mixture):
    tasks = [_or_stand_in(task, run) for task in mixture.tasks]
    return dataclasses.replace(run, data=dataclasses.replace(mixture, tasks=tasks))
  if not isinstance(run.data, Task):
    return run
  task = _or_stand_in(run.data, run)
  little = dataclasses.replace(task, source=lambda split: task.source(split)[:1], max_tokens=None)
  return dataclasses.replace(run, data=little)


def _or_stand_in(task: Task, run: Run) -> Task:
  try:
    task.source("train")
  except UserError as error:
    _warn_once(f"The plan takes each example of {task.name} to be of full length. {error}")
  else:
    return task
  lengths = (run.input_length, 1 if task.objective else run.target_length)
  shards = [Shard(functools.partial(_full_examples, *lengths), version="stand-in")]
  return Task(task.name, lambda split: shards, objective=task.objective)


def _full_examples(inputs: int, targets: int) -> Sequence[TokenExample]:
  return [TokenExample([_ANY_ID] * inputs, [_ANY_ID] * targets)] * _STAND_INS


_warn_once = functools.cache(_log.warning)
