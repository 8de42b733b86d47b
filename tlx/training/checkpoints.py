"""Orbax checkpoints, with the checksums and fallback that Orbax lacks.

A save goes to `N.partial`, is summed and flushed, and only then becomes `N`. An old one is
renamed before it is deleted. So a folder whose name is a number was complete when it got it.
"""

import concurrent.futures
import dataclasses
import json
import logging
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from tlx.core import selectors
from tlx.core.errors import RunError, UserError
from tlx.core.fingerprints import checksum
from tlx.core.types import Params
from tlx.training.learner import TrainState

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1
_CHECKSUMS, _PROGRESS = "checksums.json", "progress.json"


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
    return sorted(int(path.name) for path in self._folder.glob("*") if path.name.isdigit())

  def any_saved(self) -> bool:
    return bool(self.steps() or any(self._folder.glob("*.damaged.*")))

  def save(self, state: TrainState, progress: Progress) -> None:
    """Returns once the state is copied, and writes it in the background."""
    self.wait()
    partial = self._folder / f"{progress.step}.partial"
    self._folder.mkdir(exist_ok=True)
    try:
      response = ocp.save_checkpointables_async(partial, _items(state))
    except Exception as error:
      raise self._failed(error) from error
    self._saving = self._writer.submit(self._complete, response, partial, progress)

  def wait(self, block: bool = True) -> None:
    """Raises if the last save failed."""
    if self._saving and (block or self._saving.done()):
      error, self._saving = self._saving.exception(), None
      if error:
        raise self._failed(error) from error

  def recover(self) -> Progress | None:
    """Clears unfinished saves, sets damaged ones aside, and finds the newest that is whole."""
    for pattern in ("*.partial*", "*.deleting"):
      for leftover in self._folder.glob(pattern):
        shutil.rmtree(leftover)
    for step in reversed(self.steps()):
      if self.keep_if_whole(step):
        return self._progress(step)
    return None

  def keep_if_whole(self, step: int) -> bool:
    if not (damage := self._damage(step)):
      return True
    aside = Path(tempfile.mkdtemp(prefix=f"{step}.damaged.", dir=self._folder))
    (self._folder / str(step)).replace(aside)
    _log.warning("Checkpoint %d is damaged (%s), and is set aside as %s", step, damage, aside)
    return False

  def restore(self, step: int, abstract: TrainState) -> TrainState:
    items = ocp.load_checkpointables(self._folder / str(step), _items(abstract))
    params = items["params"]
    trainable, frozen = (
      selectors.unflatten({path: params[path] for path in selectors.flatten(part)})
      for part in (abstract.trainable, abstract.frozen)
    )
    rest = jax.tree.unflatten(jax.tree.structure(_rest(abstract)), items["rest"])
    return rest._replace(trainable=trainable, frozen=frozen)

  def step_for_use(self) -> int:
    """The best checkpoint if the run keeps one, or else the newest."""
    if not (steps := self.steps()):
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
      loaded = ocp.load_checkpointables(self._folder / str(step), wanted)
    return selectors.unflatten(loaded["params"])

  def checksums(self, step: int) -> dict[str, int]:
    return json.loads((self._folder / str(step) / _CHECKSUMS).read_bytes())

  def _complete(self, response: Any, partial: Path, progress: Progress) -> None:
    response.result()
    record = {"format_version": FORMAT_VERSION, **dataclasses.asdict(progress)}
    (partial / _PROGRESS).write_text(json.dumps(record))
    files = [path for path in sorted(partial.rglob("*")) if path.is_file()]
    sums = {path.relative_to(partial).as_posix(): checksum(path) for path in files}
    (partial / _CHECKSUMS).write_text(json.dumps(sums))
    for path in [*partial.rglob("*"), partial]:
      _flush(path)
    partial.rename(self._folder / str(progress.step))
    _flush(self._folder)
    self._prune()

  def _prune(self) -> None:
    newest = [step for step in self.steps() if not self._damage(step, _PROGRESS)][-self._keep :]
    kept = {*newest, *(self._progress(step).best_step for step in newest)}
    for step in set(self.steps()) - kept:
      shutil.rmtree((self._folder / str(step)).rename(self._folder / f"{step}.deleting"))

  def _progress(self, step: int) -> Progress:
    record = json.loads((self._folder / str(step) / _PROGRESS).read_bytes())
    check_format(record.pop("format_version"), self._folder / str(step))
    return Progress(**record)

  def _damage(self, step: int, prefix: str = "") -> str | None:
    """What is wrong with the step's files whose names start with `prefix`."""
    try:
      for name, expected in self.checksums(step).items():
        if name.startswith(prefix) and checksum(self._folder / str(step) / name) != expected:
          return f"{name} fails its checksum"
    except (FileNotFoundError, ValueError) as error:
      return str(error)
    return None

  def _require_whole(self, step: int, prefix: str) -> None:
    if damage := self._damage(step, prefix):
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


def _flush(path: Path) -> None:
  descriptor = os.open(path, os.O_RDONLY)
  try:
    os.fsync(descriptor)
  finally:
    os.close(descriptor)
