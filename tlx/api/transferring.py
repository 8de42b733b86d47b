"""Answers "does this task help that one?" by trying."""

import collections
import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tlx import data
from tlx.api import evaluating, training
from tlx.api.loading import load
from tlx.api.training import ONLY_CHECK, as_list
from tlx.config import files
from tlx.core import hosts, paths
from tlx.core.checks import require_at_least
from tlx.core.errors import UserError, listing, suggest
from tlx.core.types import Place
from tlx.data import Task, annotated, tables, views
from tlx.data.labels import loose
from tlx.data.tasks import require_plain_names
from tlx.runs import Run
from tlx.runs.folder import refuse_unless_empty
from tlx.runs.job import Job
from tlx.studies.transfer import BASELINES, Transfer

_log = logging.getLogger(__name__)
_MARK, _STEPS_TOGETHER = ".tlx-transfer", 500
_ONE_CHECKPOINT = "runs.Run.keep_checkpoints = 1"
_FOR_TEXT = ("batch_size", "input_length", "mesh", "dtype")  # the settings that adapting shares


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
  tasks = _tasks(as_list(train), as_list(eval), columns, task, split)
  how = _chosen(how, list(tasks.values()), shots, adapt_steps)
  sources = as_list(source) or [name for name, own in tasks.items() if own.source("train")]
  needs_training = sources if how == "direct" else tasks
  for name in {*sources, *needs_training}:
    if name not in tasks:
      raise UserError(f"There is no task {name!r} to train on. {suggest(name, tasks)}")
    if not tasks[name].source("train"):
      raise UserError(f"{name} has no training split, so it can only be scored, with --how direct.")
  if not sources or len(tasks) < 2:
    raise UserError("A transfer matrix needs two or more tasks, and one to train on.")
  if how == "with":
    if "epochs" in settings:
      raise UserError("With --how with, all runs take the same steps. Give those, not epochs.")
    settings.setdefault("steps", _STEPS_TOGETHER)

  hosts.join()
  folder = paths.as_path(out)
  hosts.on_leader("folder", lambda: _refuse_if_foreign(folder))
  trials = _Trials(model, tasks, folder, tuning, from_scratch, bindings, settings, metric)
  for name in needs_training:  # so that no mistake waits until others have trained
    trials.train(tasks[name], ONLY_CHECK, 0)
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

  model: Place
  tasks: Mapping[str, Task]
  folder: Path
  tuning: str
  from_scratch: bool
  bindings: Sequence[str]
  settings: Mapping[str, Any]
  metric: str | None
  metrics: dict[str, str] = dataclasses.field(default_factory=dict)

  def __post_init__(self) -> None:
    self._finished: dict[Path, training.Result] = {}
    self._untrained_scores: dict[tuple[str, int], float | None] = {}
    self._open = functools.lru_cache(1)(functools.partial(load, mesh=self.settings.get("mesh")))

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
      size = 2 * self.settings.get(
        "batch_size", Run.batch_size
      )  # each task sees as much as it does alone
      return self._own(run(",".join(pair), both, batch_size=size), column), alone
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
    if out is ONLY_CHECK or out not in self._finished:
      settings = {**self.settings, "data": tasks, "seed": seed, **changes}
      self._finished[out] = training.train_text(self._gin(start), out, self.bindings, settings)
    return self._finished[out]

  def _gin(self, start: Any = None) -> str:
    from_scratch = self.from_scratch and not start
    lines = training.start_from(start or self.model, from_scratch, recipe=self.tuning != "frozen")
    return files.HEADER + "\n".join([*lines, files.tuning(self.tuning), _ONE_CHECKPOINT])

  def _adapted(self, task: Task, seed: int, steps: int | None) -> training.Result:
    if (out := self.folder / "runs" / f"{task.name}@text-{seed}") not in self._finished:
      objective = evaluating.objective_of(training.own_objective(self.model, self.from_scratch))
      text = data.unlabelled(views.only_trained(task), objective)
      settings = {name: self.settings[name] for name in _FOR_TEXT if name in self.settings}
      settings |= {"data": text, "seed": seed, "keep_checkpoints": 1, "steps": steps}
      lines = training.start_from(self.model, self.from_scratch)
      self._finished[out] = training.train_text(files.HEADER + "\n".join(lines), out, (), settings)
    return self._finished[out]

  def _untrained(self, row: str, column: str, seed: int) -> float | None:
    if (column, seed) not in self._untrained_scores:
      settings = {**self.settings, "data": self.tasks[row], "seed": seed}
      with training.configured(self._gin(), self.bindings, settings, None) as (job, _):
        model = job.model(Job.first_state(job).params, job.exact)
        self._untrained_scores[column, seed] = self._score(model, column)
    return self._untrained_scores[column, seed]

  def _score(self, model: Any, name: str) -> float | None:
    task = self.tasks[name]
    if model.architecture.head and not _has_same_question(model, task):
      _log.warning("%s asks for other answers than this head gives, so its cell is empty", name)
      return None
    return self._pick(
      evaluating.eval(model, task=task, examples=self.settings.get("eval_examples")), name
    )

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
  return not set(map(loose, task.labels or ())).isdisjoint(map(loose, model.usage.labels))


def _chosen(how: str | None, tasks: Sequence[Task], shots: int | None, steps: int | None) -> str:
  if how is None:
    is_alike = views.labels_in_common(tasks) or not all(task.source("train") for task in tasks)
    how = "adapted" if steps else "direct" if is_alike and not shots else "before"
    _log.info("Transfer is measured with --how %s", how)
  if how not in BASELINES:
    raise UserError(f"Unknown kind of transfer {how!r}. {suggest(how, BASELINES)}")
  if (shots and how != "before") or (steps and how != "adapted"):
    raise UserError("--shots goes with --how before, and --adapt-steps with --how adapted.")
  return how


def _tasks(
  train: Sequence[Place], eval: Sequence[Place], columns: Any, given: Any, split: str
) -> dict[str, Task]:
  if len(train) > len(eval):
    raise UserError(f"Each --train needs an --eval, and there are {len(train)} and {len(eval)}.")
  if split not in ("validation", "test") or (eval and split == "test"):
    raise UserError(
      "--split is validation or, for built-in tasks, test. Files are named by --eval."
    )
  if any(columns) and not eval:
    raise UserError("Columns and --prefix go with --train and --eval files. Drop them.")
  tasks: list[Task] = []
  pairs = list(itertools.zip_longest(train, eval))
  for name, (trained, scored) in zip(_names([a or b for a, b in pairs]), pairs, strict=True):
    layout, settings = training.file_task(trained, scored, *columns)
    made = getattr(data, f"{layout}_task")(trained, validation=scored, **settings)
    if not trained and layout == annotated.TABLE and tasks:  # a few rows may not show every label
      made = dataclasses.replace(made, labels=tasks[0].labels, metrics=tasks[0].metrics)
    tasks.append(dataclasses.replace(made, name=name))
  for each in [given] if isinstance(given, str | Task) else given:
    own = [each] if isinstance(each, Task) else data.builtins(each)
    tasks += map(data.tested, own) if split == "test" else own
  names = [task.name for task in tasks]
  require_plain_names(names)
  if twice := sorted({name for name in names if names.count(name) > 1}):
    raise UserError(f"Each task needs a name of its own, and {listing(twice)} is given twice.")
  for task in tasks:
    if task.objective or not task.source("validation"):
      raise UserError(f"{task.name} has no {split} split with answers, so it cannot be scored.")
  return dict(zip(names, tasks, strict=True))


def _names(places: Sequence[Place]) -> list[str]:
  """The words of each path that the others lack: `books`, for `amazon/books/train.tsv`."""
  parts = [paths.as_path(each).absolute().parts for each in places]
  folders = zip(*(own[:-1] for own in parts), strict=False)
  common = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, folders)))
  words = [re.findall(r"[^\W_]+", " ".join(own[common:])) for own in parts]
  usual = {"train", "dev", "test", "eval", "val", "valid", "validation", "gz"}
  usual |= {kind[1:] for kind in (*annotated.CONLL_KINDS, *tables.KINDS, ".txt")}
  shared = set.intersection(*map(set, words)) if len(words) > 1 else set()
  names = ["_".join(w for w in own if w not in shared and w.lower() not in usual) for own in words]
  names = [name[:80] or "task" for name in names]
  return [name + f"_{n}" * (names.count(name) > 1) for n, name in enumerate(names, start=1)]


def _refuse_if_foreign(folder: Path) -> None:
  if not (folder / _MARK).exists():
    refuse_unless_empty(folder, "Choose a new or empty folder for the matrix.")


def _claim(folder: Path) -> None:
  paths.make_folder(folder)
  (folder / _MARK).write_bytes(b"")
