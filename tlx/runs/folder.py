"""The run folder. Loading one for use reads only JSON and arrays."""

import contextlib
import dataclasses
import fcntl
import functools
import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tlx.core import selectors
from tlx.core.cache import PARTIAL, write_atomically
from tlx.core.errors import UserError, listing
from tlx.models import Tokenizer, Usage, huggingface
from tlx.models.model import Origin
from tlx.training.checkpoints import FORMAT_VERSION, Checkpoints, check_format

_log = logging.getLogger(__name__)
RECORD = "run.json"


def refuse_unless_empty(folder: Path, advice: str) -> None:
  """What a killed write of tlx's own left behind does not count."""
  if folder.exists() and (
    not folder.is_dir() or any(not path.name.endswith(PARTIAL) for path in folder.iterdir())
  ):
    raise UserError(f"{folder} holds something else, which is left as it is. {advice}")


def make_folder(folder: Path) -> None:
  try:
    folder.mkdir(parents=True, exist_ok=True)
  except OSError as error:
    raise UserError(f"Cannot make {folder}: {error.strerror}. Choose another place.") from error


class RunFolder:
  def __init__(self, path: Path) -> None:
    self.path = path

  def record(self) -> dict[str, Any] | None:
    """What `run.json` says, if this is a run."""
    try:
      record = json.loads((self.path / RECORD).read_bytes())
      version = record["tlx_format_version"]
    except (OSError, ValueError, KeyError, TypeError):
      return None
    check_format(version, self.path)
    return record

  def refuse_if_foreign(self) -> None:
    if self.record() is None:
      refuse_unless_empty(self.path, "Choose a new or empty folder for the run.")

  @contextlib.contextmanager
  def claim(self, origin: Origin, identity: Mapping[str, Any]) -> Iterator[None]:
    """Locks the folder, and makes it this run's or checks that it is."""
    make_folder(self.path)
    lock = os.open(self.path, os.O_RDONLY)
    try:
      try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
      except BlockingIOError as error:
        raise UserError(f"Another run is writing {self.path}. Stop it, or wait.") from error
      self.refuse_if_foreign()
      if (record := self.record()) and self.checkpoints().any_saved():
        self._refuse_changes(record["identity"], json.loads(json.dumps(identity)))
      else:  # with nothing saved there is nothing to lose, and the user may be mending a setting
        self._begin(origin, identity)
      yield
    finally:
      os.close(lock)

  def checkpoints(self, keep: int = 2) -> Checkpoints:
    return Checkpoints(self.path / "checkpoints", keep)

  def origin(self) -> Origin | None:
    """The trained model, if this is a run."""
    if (record := self.record()) is None:
      return None
    checkpoints = self.checkpoints()
    step = checkpoints.step_for_use()
    if not (self.path / "results.json").exists():
      _log.warning(
        "%s has not finished training. Its checkpoint of step %d is used", self.path, step
      )
    return Origin(
      f"{self.path}, step {step}",
      huggingface.family_of(record["model_type"], self.path)(**record["architecture"]),
      Tokenizer(self.path / "tokenizer", record["model_type"]),
      functools.partial(checkpoints.params, step),
      lambda: checkpoints.checksums(step),
      Usage.from_json(record["usage"]),
    )

  def _begin(self, origin: Origin, identity: Mapping[str, Any]) -> None:
    record = {
      "tlx_format_version": FORMAT_VERSION,
      "weights_from": origin.name,
      "model_type": origin.architecture.model_type,
      "architecture": dataclasses.asdict(origin.architecture),
      "usage": dataclasses.asdict(origin.usage),
      "identity": identity,
    }
    write_atomically(self.path / RECORD, json.dumps(record, indent=2) + "\n")
    shutil.rmtree(self.path / "tokenizer", ignore_errors=True)
    make_folder(self.path / "tokenizer")
    origin.tokenizer.save(self.path / "tokenizer")

  def _refuse_changes(self, saved: dict[str, Any], wanted: dict[str, Any]) -> None:
    old, new = selectors.flatten(saved), selectors.flatten(wanted)
    changes = [
      f"{name} was {old.get(name)!r:.40} and is now {new.get(name)!r:.40}"
      for name in sorted(old.keys() | new.keys())
      if old.get(name) != new.get(name)
    ]
    if changes:
      raise UserError(
        f"{self.path} holds a run with other settings or data: {listing(changes, 4)}. To resume "
        "it, undo that. To start afresh, choose a new folder."
      )


def open_model(name: str) -> Origin:
  """A hub name, a Hugging Face folder or a run folder."""
  origin = RunFolder(Path(name).expanduser()).origin()
  return origin or huggingface.open_folder(huggingface.locate(name), name)


def open_tokenizer(name: str) -> Tokenizer:
  """A model's tokenizer, without fetching its weights."""
  origin = RunFolder(Path(name).expanduser()).origin()
  return origin.tokenizer if origin else Tokenizer(huggingface.locate(name, weights=False))
