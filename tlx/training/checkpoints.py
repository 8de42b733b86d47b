"""Orbax checkpoints, with the checksums and fallback that Orbax lacks.

While checkpoint N is being written or deleted, a file `N.partial` stands beside it. So a folder
without one was complete, summed and flushed. A bucket cannot rename a folder, and this needs none.
"""

import concurrent.futures
import dataclasses
import json
import logging
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from tlx.core import hosts, paths, selectors
from tlx.core.errors import RunError, UserError
from tlx.core.fingerprints import checksum
from tlx.core.types import Params
from tlx.training.learner import TrainState

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1
_CHECKSUMS, _PROGRESS, _PARTIAL = "checksums.json", "progress.json", ".partial"


@dataclass(frozen=True)
class Progress:
  """What the loop remembers beside the train state."""

  last_step: int
  step: int = 0
  tokens: int = 0
  seconds: float = 0.0
  best_step: int | None = None
  best_value: float | None = None
  evaluations_since_best: int = 0


def check_format(version: object, where: Path) -> None:
  if version != FORMAT_VERSION:
    raise UserError(f"{where} has format {version}; this tlx reads {FORMAT_VERSION}. Upgrade tlx.")


class Checkpoints:
  def __init__(self, folder: Path, keep: int = 2) -> None:
    self._folder, self._keep = folder.absolute(), keep
    self._writer = concurrent.futures.ThreadPoolExecutor(1)
    self._saving: concurrent.futures.Future[None] | None = None

  def steps(self) -> list[int]:
    """The complete ones, as this host sees them now."""
    names = set(paths.names_in(self._folder))
    return sorted(int(name) for name in names if name.isdigit() and name + _PARTIAL not in names)

  def any_saved(self) -> bool:
    return bool(self.steps()) or any(".damaged." in name for name in paths.names_in(self._folder))

  def save(self, state: TrainState, progress: Progress) -> None:
    """Returns once the state is copied, and writes it in the background."""
    self.wait()
    try:
      hosts.on_leader("save", lambda: self._mark_partial(progress.step))
      response = ocp.save_checkpointables_async(str(self._path(progress.step)), _items(state))
    except Exception as error:
      raise self._failed(error) from error
    self._saving = self._writer.submit(self._complete, response, progress)

  def wait(self, block: bool = True) -> None:
    """Raises if the last save failed."""
    if self._saving and (block or self._saving.done()):
      error, self._saving = self._saving.exception(), None
      if error:
        raise self._failed(error) from error

  def recover(self) -> Progress | None:
    """Clears unfinished saves, sets damaged ones aside, and finds the newest that is whole."""
    for step in reversed(hosts.on_leader("recover", self._clear_partial)):
      if self.keep_if_whole(step):
        return self._progress(step)
    return None

  def keep_if_whole(self, step: int) -> bool:
    if not (damage := self._damage_seen_by_any(step)):
      return True
    aside = self._folder / f"{step}.damaged.{uuid.uuid4().hex[:8]}"
    hosts.on_leader("recover", lambda: paths.move_folder(self._path(step), aside))
    _log.warning("Checkpoint %d is damaged (%s), and is set aside as %s", step, damage, aside)
    return False

  def restore(self, step: int, abstract: TrainState) -> TrainState:
    items = ocp.load_checkpointables(str(self._path(step)), _items(abstract))
    params = items["params"]
    trainable, frozen = (
      selectors.unflatten({path: params[path] for path in selectors.flatten(part)})
      for part in (abstract.trainable, abstract.frozen)
    )
    rest = jax.tree.unflatten(jax.tree.structure(_rest(abstract)), items["rest"])
    return rest._replace(trainable=trainable, frozen=frozen)

  def step_for_use(self) -> int:
    """The best checkpoint if the run keeps one, or else the newest."""
    if not (steps := hosts.on_leader("recover", self.steps)):
      raise UserError(f"{self._folder.parent} has no checkpoint yet. Let its training go on.")
    self._require_whole(steps[-1], _PROGRESS)
    best = self._progress(steps[-1]).best_step
    if best is not None and best not in steps:
      _log.warning("The best checkpoint, of step %d, is gone. The newest takes its place", best)
    return best if best in steps else steps[-1]

  def params(self, step: int, abstract: Params) -> Params:
    """Those that `abstract` names, which may be only some."""
    self._require_whole(step, "params/")
    wanted, context = {"params": selectors.flatten(abstract)}, ocp.Context()
    context.pytree.loading.partial_load = True
    with context:
      loaded = ocp.load_checkpointables(str(self._path(step)), wanted)
    return selectors.unflatten(loaded["params"])

  def checksums(self, step: int) -> dict[str, int]:
    return json.loads((self._path(step) / _CHECKSUMS).read_bytes())

  def _path(self, step: int | str) -> Path:
    return self._folder / str(step)

  def _mark_partial(self, step: int) -> None:
    paths.make_folder(self._folder)
    self._path(f"{step}{_PARTIAL}").write_bytes(b"")
    paths.flush(self._folder)

  def _clear_partial(self) -> list[int]:
    """Returns the steps that are left."""
    names = paths.names_in(self._folder)
    marks = [name for name in names if name.endswith(_PARTIAL)]
    for name in names:  # the temporary folders too, of Orbax and of any earlier tlx
      if name + _PARTIAL in marks or ".orbax-checkpoint-tmp" in name or name.endswith(".deleting"):
        paths.remove(self._path(name))
    for mark in marks:
      paths.remove(self._path(mark))
    return self.steps()

  def _complete(self, response: Any, progress: Progress) -> None:
    """In the background. Each host reads back and sums a share of the files."""
    folder = self._path(progress.step)

    def list_files() -> list[str]:
      record = {"format_version": FORMAT_VERSION, **dataclasses.asdict(progress)}
      (folder / _PROGRESS).write_text(json.dumps(record))
      return paths.files_under(folder)

    def sum_own_files() -> dict[str, int]:
      own = names[hosts.number() :: hosts.count()]
      for name in own:
        paths.flush(folder / name)
      return {name: checksum(folder / name) for name in own}

    def commit() -> None:
      paths.write_atomically(folder / _CHECKSUMS, json.dumps(dict(sorted(sums.items()))))
      for each in {folder, *((folder / name).parent for name in names), self._folder}:
        paths.flush(each)
      paths.remove(self._path(f"{progress.step}{_PARTIAL}"))
      paths.flush(self._folder)
      self._prune()

    hosts.together("commit", response.result)
    names = hosts.on_leader("commit", list_files)
    sums = {k: v for part in hosts.together("commit", sum_own_files) for k, v in part.items()}
    hosts.on_leader("commit", commit)

  def _prune(self) -> None:
    newest = [step for step in self.steps() if not self._damage(step, _PROGRESS)][-self._keep :]
    kept = {*newest, *(self._progress(step).best_step for step in newest)}
    for step in set(self.steps()) - kept:
      self._mark_partial(step)
    self._clear_partial()

  def _progress(self, step: int) -> Progress:
    record = json.loads((self._path(step) / _PROGRESS).read_bytes())
    check_format(record.pop("format_version"), self._path(step))
    return Progress(**record)

  def _damage(self, step: int, prefix: str, share: slice = slice(None)) -> str | None:
    """What is wrong with a share of the step's files whose names start with `prefix`."""
    try:
      for name, expected in list(self.checksums(step).items())[share]:
        if name.startswith(prefix) and checksum(self._path(step) / name) != expected:
          return f"{name} fails its checksum"
    except (FileNotFoundError, ValueError) as error:
      return str(error)
    return None

  def _damage_seen_by_any(self, step: int, prefix: str = "") -> str | None:
    share = slice(hosts.number(), None, hosts.count())
    return next(
      filter(None, hosts.together("verify", lambda: self._damage(step, prefix, share))), None
    )

  def _require_whole(self, step: int, prefix: str) -> None:
    if damage := self._damage_seen_by_any(step, prefix):
      raise UserError(
        f"Checkpoint {step} of {self._folder.parent} is damaged ({damage}). Run its training "
        "command again, which sets it aside and goes on from the one before."
      )

  def _failed(self, error: BaseException) -> RunError:
    return RunError(f"Saving to {self._folder} failed; earlier checkpoints are intact: {error}")


def _rest(state: TrainState) -> TrainState:
  return state._replace(trainable={}, frozen={})


def _items(state: TrainState) -> dict[str, Any]:
  """Parameters by path, so that they load without the method that trained them."""
  return {"params": selectors.flatten(state.params), "rest": jax.tree.leaves(_rest(state))}
