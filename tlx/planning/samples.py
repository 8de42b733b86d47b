"""As little of a run's data as will show the shape of its batches."""

import dataclasses
import functools
import logging
from collections.abc import Sequence

from tlx.core.errors import UserError
from tlx.data import Mixture, Shard, Task
from tlx.data.examples import TokenExample
from tlx.data.mixtures import as_mixture
from tlx.runs import Run

_log = logging.getLogger("tlx.data")
_STAND_INS, _ANY_ID = 64, 3


def with_little_data(run: Run) -> Run:
  """One shard of a lone task is enough. A task that is not on this machine has a stand-in."""
  if not isinstance(run.data, Task | Mixture):
    return run
  given = as_mixture(run.data).tasks
  tasks = [_or_stand_in(task, run, is_alone=len(given) == 1) for task in given]
  if isinstance(run.data, Mixture):
    return dataclasses.replace(run, data=dataclasses.replace(run.data, tasks=tasks))
  (task,) = tasks
  little = dataclasses.replace(task, source=lambda split: task.source(split)[:1], max_tokens=None)
  return dataclasses.replace(run, data=little)


def _or_stand_in(task: Task, run: Run, is_alone: bool) -> Task:
  try:
    train, held_out = task.source("train"), task.source("validation")
  except UserError as error:
    cause = str(error)
  else:
    if train or not (held_out and is_alone):  # among others, it may be there only to be scored
      return task
    cause = "It has no train split here."
  _warn_once(f"The plan takes each example of {task.name} to be of full length. {cause}")
  lengths = (run.input_length, 1 if task.objective else run.target_length)
  shards = [Shard(functools.partial(_full_examples, *lengths), version="stand-in")]
  return Task(task.name, lambda split: shards, objective=task.objective)


def _full_examples(inputs: int, targets: int) -> Sequence[TokenExample]:
  return [TokenExample([_ANY_ID] * inputs, [_ANY_ID] * targets)] * _STAND_INS


_warn_once = functools.cache(_log.warning)
