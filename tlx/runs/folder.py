"""The run folder."""

import contextlib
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
from tlx.core.types import Params
from tlx.models import Tokenizer
from tlx.runs.adapters import write_adapter
from tlx.runs.saved import Saved
from tlx.training.checkpoints import Checkpoints, check_format

_log = logging.getLogger(__name__)
RECORD, RESULTS = "run.json", "results.json"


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
  def claim(
    self, record: Mapping[str, Any], tokenizer: Tokenizer | None, identity: Mapping[str, Any]
  ) -> Iterator[None]:
    """Locks the folder, and makes it this run's or checks that it is."""
    make_folder(self.path)
    lock = os.open(self.path, os.O_RDONLY)
    try:
      try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
      except BlockingIOError as error:
        raise UserError(f"Another run is writing {self.path}. Stop it, or wait.") from error
      self.refuse_if_foreign()
      if (found := self.record()) and self.checkpoints().any_saved():
        self._refuse_changes(found["identity"], json.loads(json.dumps(identity)))
      else:  # with nothing saved there is nothing to lose, and the user may be mending a setting
        self._begin({**record, "identity": identity}, tokenizer)
      yield
    finally:
      os.close(lock)

  def checkpoints(self, keep: int = 2) -> Checkpoints:
    return Checkpoints(self.path / "checkpoints", keep)

  def saved(self) -> Saved | None:
    """The trained model, if this is a run."""
    if (record := self.record()) is None:
      return None
    checkpoints = self.checkpoints()
    step = checkpoints.step_for_use()
    if not (self.path / RESULTS).exists():
      _log.warning(
        "%s has not finished training. Its checkpoint of step %d is used", self.path, step
      )
    reads_text = "model_type" in record
    return Saved(
      f"{self.path}, step {step}",
      record,
      Tokenizer(self.path / "tokenizer", record["model_type"]) if reads_text else None,
      functools.partial(checkpoints.params, step),
      lambda: checkpoints.checksums(step),
    )

  def finish(self, results: Mapping[str, float], trained: Params) -> None:
    """Writes the adapter, if the run has a frozen base, and then the results."""
    if (record := self.record()) and record.get("base"):
      del record["identity"]
      write_adapter(self.path, record, trained)
    write_atomically(self.path / RESULTS, json.dumps(results, indent=2) + "\n")

  def _begin(self, record: Mapping[str, Any], tokenizer: Tokenizer | None) -> None:
    write_atomically(self.path / RECORD, json.dumps(record, indent=2) + "\n")
    shutil.rmtree(self.path / "tokenizer", ignore_errors=True)
    if tokenizer:
      make_folder(self.path / "tokenizer")
      tokenizer.save(self.path / "tokenizer")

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
