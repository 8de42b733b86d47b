"""Trains the runs of studies, one after another in this process, which keeps what it compiled."""

import functools
import itertools
import logging
import traceback
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tlx.core import hosts, paths
from tlx.core.errors import RunError, Stopped, UserError, listing, suggest
from tlx.models.ensembles import ensemble_of
from tlx.runs.folder import RunFolder
from tlx.runs.kinds import make_job
from tlx.runs.text_job import TextJob
from tlx.studies.grids import Grid, Work
from tlx.studies.lab import Lab

_log = logging.getLogger(__name__)
_UNDER_WAY = "It has begun and not ended. If no job is running it, its process was killed."


def run(
  lab: Lab, grids: Sequence[Grid], part: tuple[int, int], stage: str | None, only: Sequence[str]
) -> list[str]:
  """Returns a line for each run that failed, or that lacked the run it starts from."""
  if twice := {a.name for a, b in itertools.combinations(grids, 2) if a.name == b.name}:
    raise UserError(f"Studies in one folder need files of different names: {listing(twice)}.")
  if stage and stage not in (known := {name for grid in grids for name in grid.study.stages}):
    raise UserError(f"There is no stage {stage!r}. {suggest(stage, known)}")
  for name in only:
    if name not in (known := {variant for grid in grids for variant in grid.cells}):
      raise UserError(f"There is no variant {name!r}. {suggest(name, known)}")
  needed = (work for grid in grids for work in _needed(grid, only))
  every = (work for work in needed if stage in (None, work.stage.name))
  own = {work.name: work for work in shares(list(dict.fromkeys(every)), part[1])[part[0]]}
  for grid in grids:
    hosts.on_leader("folder", functools.partial(lab.enter, grid.name, _record(grid)))
  waiting = hosts.on_leader("folder", lambda: _waiting(lab, own.values()))
  _log.info("Runs: %d, of which %d have finished", len(own), len(own) - len(waiting))
  failures = []
  for number, work in enumerate(map(own.__getitem__, waiting), 1):
    _log.info("Run %d of %d: %s, in %s", number, len(waiting), work.about, lab.folder(work.name))
    if cause := _attempt(lab, work):
      _log.error("It failed: %s", cause)
      failures.append(f"{work.about}: {cause}")
  return failures


def shares(works: Sequence[Work], count: int) -> list[list[Work]]:
  """Of about equal cost, and needing nothing of each other. Parents must come before children."""
  group_of: dict[Work, list[Work]] = {}
  for work in works:
    joined = {id(group_of[each]): group_of[each] for each in work.parents if each in group_of}
    group = [*itertools.chain(*joined.values()), work]
    group_of |= dict.fromkeys(group, group)
  parts: list[list[Work]] = [[] for _ in range(count)]
  for group in sorted({id(each): each for each in group_of.values()}.values(), key=_cost)[::-1]:
    min(parts, key=_cost).extend(group)
  return [[work for work in works if work in own] for own in map(set, parts)]


def _cost(works: Sequence[Work]) -> int:
  return sum(work.stage.cost for work in works)


def _needed(grid: Grid, only: Sequence[str]) -> Iterator[Work]:
  """Seed by seed, so that a whole table is there early."""
  wanted = [seeds for variant, seeds in grid.cells.items() if not only or variant in only]
  for cells in itertools.chain(*zip(*wanted, strict=True)):
    for work in cells.values():
      yield from work.lineage()


def _waiting(lab: Lab, works: Iterable[Work]) -> list[str]:
  """What went wrong before goes last, in case it ends the process again."""
  waiting = [work for work in works if lab.outcome(work.name) is None]
  waiting.sort(key=lambda work: any(lab.failure(each.name) for each in work.lineage()))
  return [work.name for work in waiting]


def _attempt(lab: Lab, work: Work) -> str | None:
  """The cause, if it fails."""

  def note(cause: str | None) -> None:
    hosts.on_leader("folder", lambda: lab.note_failure(work.name, cause))

  if not hosts.on_leader("folder", lambda: all(lab.outcome(each.name) for each in work.parents)):
    return "The run that it starts from has not finished."
  note(_UNDER_WAY)
  try:
    outcome = _outcome(lab, work)
  except (Stopped, KeyboardInterrupt):
    note(None)
    raise
  except Exception as error:
    if hosts.count() > 1 and not isinstance(error, UserError):
      raise  # the other hosts may not have met it
    is_ours = isinstance(error, UserError | RunError)
    cause = (str(error) if is_ours else f"{type(error).__name__}: {error}").split("\n")[0]
    note(cause if is_ours else f"{cause}\n{traceback.format_exc()}")
    return cause
  hosts.on_leader("folder", lambda: lab.finish(work.name, *outcome))
  return None


def _outcome(lab: Lab, work: Work) -> tuple[dict[str, float], int]:
  """Its metrics, and how many parameters it has."""
  is_ensemble = len(work.parents) > 1
  own = work.parents[0] if is_ensemble else work
  starts = [paths.name_of(lab.folder(each.name).absolute()) for each in own.parents]
  with own.stage.setup.configured(own.seed, *starts) as config:
    job = make_job(config.build())
    config.check()
    parameters = job.blueprint.count(job.abstract_params)
    if not is_ensemble:
      return config.train(job, lab.folder(work.name)), parameters
    if not isinstance(job, TextJob):
      raise UserError("An ensemble is made of text models, not of meta-learners.")
    saved = [RunFolder(lab.folder(each.name)).saved() for each in work.parents]
    members = [each.model(job.mesh, job.exact) for each in saved if each]
    return job.score(ensemble_of(members)), parameters * len(members)


def _record(grid: Grid) -> dict[str, Any]:
  """All that a report needs, besides the runs' own folders."""

  def cell(work: Work) -> dict[str, Any]:
    runs = {each.stage.name: each.name for each in reversed(work.lineage())}  # a first member's
    is_shared = not any(each.stage.is_by_task for each in work.lineage())
    return {"scored": work.name, "runs": dict(reversed(runs.items())), "is_shared": is_shared}

  study, variants = grid.study, {}
  for variant, seeds in grid.cells.items():
    stages = (each.stage for each in next(iter(seeds[0].values())).lineage())
    variants[variant] = {
      "settings": {stage.name: stage.settings for stage in stages},
      "ensemble": study.ensembles.get(variant),
      "seeds": [{task: cell(work) for task, work in cells.items()} for cells in seeds],
    }
  shown = {name: getattr(study, name) for name in ("note", "scores", "published", "fit")}
  return shown | {
    "title": study.title or grid.path.stem,
    "scale": grid.scale,
    "stages": list(study.stages),
    "baseline": study.baseline or next(iter(variants)),
    "variants": variants,
  }
