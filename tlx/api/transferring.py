"""Answers "does this task help that one?" by trying."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tlx import data
from tlx.api import evaluating, training
from tlx.api.loading import load
from tlx.api.task_lists import named_tasks
from tlx.api.training import as_list
from tlx.config import files
from tlx.core import hosts, paths
from tlx.core.checks import require_at_least
from tlx.core.errors import UserError, listing, suggest
from tlx.core.types import Place
from tlx.data import Task, views
from tlx.data.labels import loose
from tlx.runs import Run
from tlx.runs.folder import refuse_unless_empty
from tlx.runs.job import Job
from tlx.runs.posing import GENERATE
from tlx.studies.transfer import BASELINES, Transfer

_log = logging.getLogger(__name__)
_MARK, _STEPS_TOGETHER = ".tlx-transfer", 500
_FOR_TEXT = ["model", "from_scratch", "architecture", "vocabulary", "batch_size", "input_length"]
_FOR_TEXT += ["dropout", "dtype", "mesh", "microbatches", "remat", "scan_layers"]
_FOR_TEXT += ["checkpoint_every", "keep_checkpoints"]


def transfer(
  model: Place,
  *,
  out: Place,
  train: Place | Sequence[Place] = (),
  eval: Place | Sequence[Place] = (),
  input: str | Sequence[str] = (),
  target: str | None = None,
  prefix: str | None = None,
  target_kind: str | None = None,
  task: str | Task | Sequence[str | Task] = (),
  source: str | Sequence[str] = (),
  how: str | None = None,
  shots: int | None = None,
  adapt_steps: int | None = None,
  split: str = "validation",
  seeds: int = 3,
  metric: str | None = None,
  tuning: str = "full",
  from_scratch: bool = False,
  bindings: Sequence[str] = (),
  **settings: Any,
) -> Transfer:
  """The matrix of how training on each task changes the score on each. The same call resumes.

  Files pair up in order, and any further `eval` is only scored. A `task` is built in, or ready.
  `docs/transfer.md` describes each `how`. `settings` are those of every run.

  >>> print(tlx.transfer("google-t5/t5-small", task=["rte", "mrpc"], how="with", out="out/pairs"))
  """
  require_at_least(1, seeds=seeds, shots=shots, adapt_steps=adapt_steps)
  if "seed" in settings:
    raise UserError("transfer runs the seeds 0, 1, ... Say how many with seeds.")
  columns = (as_list(input), target, prefix, target_kind)
  tasks = named_tasks(as_list(train), as_list(eval), columns, task, split)
  how = _chosen(how, list(tasks.values()), shots, adapt_steps)
  trainable = {name: own for name, own in tasks.items() if own.source("train")}
  if how != "direct" and (others := [name for name in tasks if name not in trainable]):
    _log.warning("Left out, since only --how direct needs no training split: %s", listing(others))
    tasks = trainable
  for name in (sources := as_list(source) or list(trainable)):
    if name not in trainable:
      raise UserError(f"There is no task {name!r} to train on. {suggest(name, trainable)}")
  if not sources or len(tasks) < 2:
    raise UserError("A transfer matrix needs two or more tasks, and one to train on.")

  hosts.join()
  folder = paths.as_path(out)
  hosts.on_leader("folder", lambda: _refuse_if_foreign(folder))
  start = functools.partial(_gin, model, from_scratch, tuning, how)
  trials = _Trials(tasks, folder, start, as_list(bindings), settings, metric)
  for name in sources if how == "direct" else tasks:
    trials.check(name, how)
  hosts.on_leader("folder", lambda: _claim(folder))

  scores: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
  baselines: dict[tuple[str, str], list[float]] = collections.defaultdict(list)
  for seed, row, column in itertools.product(range(seeds), sources, tasks):
    _log.info("Transfer: %s to %s, seed %d", row, column, seed)
    found = trials.cell(how, row, column, seed, shots, adapt_steps)
    for cells, value in zip((scores, baselines), found, strict=True):
      if value is not None:
        cells[row, column].append(value)
  metrics = {name: trials.metrics.get(name, "") for name in tasks}
  matrix = Transfer(how, sources, list(tasks), metrics, dict(scores), dict(baselines))
  hosts.on_leader("folder", lambda: matrix.write(folder))
  return matrix


@dataclasses.dataclass(eq=False)
class _Trials:
  """Each run is trained once, however many cells need it."""

  tasks: Mapping[str, Task]
  folder: Path
  gin: Callable[..., str]  # for a run, which may start from another
  bindings: Sequence[str]
  settings: Mapping[str, Any]
  metric: str | None
  metrics: dict[str, str] = dataclasses.field(default_factory=dict)

  def __post_init__(self) -> None:
    self._finished: dict[Path, training.Result] = {}
    self._untrained_scores: dict[tuple[str, int], float | None] = {}
    self._heads: dict[str, str] = {}
    self._open = functools.lru_cache(1)(lambda folder: load(folder, mesh=self._run.mesh))

  def check(self, name: str, how: str) -> None:
    """So that no mistake waits until others have trained. It notes what the settings come to."""
    with self._untrained_job(name, 0) as job:
      assert job.origin
      self._run, self._objective = job.run, job.origin.architecture.objective
      self._heads[name] = job.origin.architecture.kind or GENERATE
      if how == "with" and job.run.epochs:
        raise UserError("With --how with, all runs take the same steps. Give those, not epochs.")
      if self.metric:
        model = job.model(Job.first_state(job).params, job.exact)
        self._pick(evaluating.eval(model, task=self.tasks[name], examples=2), name)

  def cell(
    self, how: str, row: str, column: str, seed: int, shots: int | None, adapt_steps: int | None
  ) -> tuple[float | None, float | None]:
    """Its score and its baseline's."""
    source, target = self.tasks[row], self.tasks[column]

    def run(name: str, tasks: Any, start: Any = None, **changes: Any) -> training.Result:
      return self.train(tasks, self.folder / "runs" / f"{name}-{seed}", seed, start, **changes)

    if how == "with":
      alone = self._own(run(column, target), column)
      if row == column:
        return alone, None
      pair = [name for name in self.tasks if name in (row, column)]
      both = data.Mixture([self.tasks[name] for name in pair], data.equal)
      # Each task has the head, and as many examples a step, as it has alone.
      heads = {name: self._heads[name] for name in pair}
      head = None if set(heads.values()) == {GENERATE} else heads
      together = run(",".join(pair), both, batch_size=2 * self._run.batch_size, head=head)
      return self._own(together, column), alone
    if how == "before":
      target, suffix = (data.few(target, shots, seed), f"@{shots}") if shots else (target, "")
      alone = self._own(run(column + suffix, target), column)
      if row == column:
        return alone, None
      return self._own(run(f"{row}~{column}{suffix}", target, run(row, source)), column), alone
    plain = run(row, source)
    direct = (
      self._own(plain, row) if row == column else self._score(self._open(plain.folder), column)
    )
    if direct is None:
      return None, None
    if how == "direct":
      return direct, self._untrained(row, column, seed)
    adapted = run(f"{column}@text~{row}", source, self._adapted(target, seed, adapt_steps))
    return self._score(self._open(adapted.folder), column), direct

  def train(
    self, tasks: Any, out: Path, seed: int, start: Any = None, **changes: Any
  ) -> training.Result:
    if out not in self._finished:
      settings = {**self.settings, "data": tasks, "seed": seed, **changes}
      overridden = re.compile(rf"\s*(runs\.)?Run\.({'|'.join(['data', *changes])})\s*=")
      bindings = [line for line in self.bindings if not overridden.match(line)]
      self._finished[out] = training.train_text(self.gin(start), out, bindings, settings)
    return self._finished[out]

  def _adapted(self, task: Task, seed: int, steps: int | None) -> training.Result:
    if (out := self.folder / "runs" / f"{task.name}@text-{seed}") not in self._finished:
      text = data.unlabelled(views.only_trained(task), evaluating.objective_of(self._objective))
      shared = {name: getattr(self._run, name) for name in _FOR_TEXT}
      self._finished[out] = training.train(Run(text, steps=steps, seed=seed, **shared), out)
    return self._finished[out]

  @contextlib.contextmanager
  def _untrained_job(self, name: str, seed: int) -> Iterator[Job]:
    settings = {**self.settings, "data": self.tasks[name], "seed": seed}
    with training.configured(self.gin(), self.bindings, settings, None) as (job, _):
      yield job

  def _untrained(self, row: str, column: str, seed: int) -> float | None:
    if (column, seed) not in self._untrained_scores:
      with self._untrained_job(row, seed) as job:
        model = job.model(Job.first_state(job).params, job.exact)  # with no linear fit either
        self._untrained_scores[column, seed] = self._score(model, column)
    return self._untrained_scores[column, seed]

  def _score(self, model: Any, name: str) -> float | None:
    task = self.tasks[name]
    if model.architecture.head and not _has_same_question(model, task):
      _log.warning("%s asks for other answers than this head gives, so its cell is empty", name)
      return None
    settings = {"examples": self._run.eval_examples, **dataclasses.asdict(self._run.decoding)}
    return self._pick(evaluating.eval(model, task=task, **settings), name)

  def _own(self, run: training.Result, name: str) -> float:
    own = {key.removeprefix(f"{name}/"): x for key, x in run.metrics.items()}
    return self._pick({key: value for key, value in own.items() if "/" not in key}, name)

  def _pick(self, results: Mapping[str, float], name: str) -> float:
    metric = self.metrics.setdefault(name, self.metric or next(iter(results)))
    if metric not in results:
      raise UserError(f"{name} reports no {metric!r}. {suggest(metric, results)}")
    return results[metric]


def _has_same_question(model: Any, task: Task) -> bool:
  task = dataclasses.replace(task, **task.for_heads)
  if model.architecture.kind != "classify":
    return task.head in (None, model.architecture.kind)
  return bool(task.labels) and set(map(loose, task.labels or ())) <= set(
    map(loose, model.usage.labels)
  )


def _gin(model: Place, from_scratch: bool, tuning: str, how: str, start: Any = None) -> str:
  lines = training.start_from(start or model, from_scratch and not start, recipe=tuning != "frozen")
  lines += [files.tuning(tuning), "runs.Run.keep_checkpoints = 1"]
  lines += [f"runs.Run.steps = {_STEPS_TOGETHER}"] * (how == "with")
  return files.HEADER + "\n".join(lines)


def _chosen(how: str | None, tasks: Sequence[Task], shots: int | None, steps: int | None) -> str:
  if how is None:
    scorers = {tuple(task.metrics) for task in tasks if not task.labels}
    is_alike = views.labels_in_common(tasks) and len(scorers) < 2
    how = "adapted" if steps else "direct" if is_alike and not shots else "before"
    _log.info("Transfer is measured with --how %s", how)
  if how not in BASELINES:
    raise UserError(f"Unknown kind of transfer {how!r}. {suggest(how, BASELINES)}")
  if (shots and how != "before") or (steps and how != "adapted"):
    raise UserError("--shots goes with --how before, and --adapt-steps with --how adapted.")
  return how


def _refuse_if_foreign(folder: Path) -> None:
  if not (folder / _MARK).exists():
    refuse_unless_empty(folder, "Choose a new or empty folder for the matrix.")


def _claim(folder: Path) -> None:
  paths.make_folder(folder)
  (folder / _MARK).write_bytes(b"")
