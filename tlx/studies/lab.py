"""A sweep's folder: `studies/NAME.json`, `runs/RUN/` and `failures/RUN.txt`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tlx.core import paths
from tlx.core.errors import UserError, listing
from tlx.runs.folder import refuse_unless_empty
from tlx.training.reporting import logged_rows

FORMAT_VERSION = 1
_MARK, _OUTCOME = ".tlx-studies", "outcome.json"


@dataclass(frozen=True)
class Lab:
  path: Path

  def refuse_if_foreign(self) -> None:
    # In this order, since another job of an array may be making the folder now.
    try:
      refuse_unless_empty(self.path, "Choose a new or empty folder for the sweep.")
    except UserError:
      if not (self.path / _MARK).exists():
        raise

  def enter(self, name: str, record: Mapping[str, Any]) -> None:
    """Notes which runs make up a study, in place of what an earlier form of it needed."""
    paths.make_folder(self.path)
    (self.path / _MARK).write_bytes(b"")
    _write(self.path / "studies" / f"{name}.json", {"format_version": FORMAT_VERSION, **record})

  def studies(self) -> dict[str, dict[str, Any]]:
    names = [name for name in paths.names_in(self.path / "studies") if name.endswith(".json")]
    if not names:
      raise UserError(f"{self.path} holds no sweep. Give the folder that `tlx sweep` wrote.")
    found = {name[:-5]: json.loads((self.path / "studies" / name).read_bytes()) for name in names}
    if newer := [name for name in found if found[name]["format_version"] > FORMAT_VERSION]:
      raise UserError(f"A newer tlx wrote {listing(newer)} in {self.path}. Upgrade this one.")
    return found

  def folder(self, run: str) -> Path:
    return self.path / "runs" / run

  def outcome(self, run: str) -> dict[str, Any] | None:
    """A finished run's `metrics`, and its count of `parameters`."""
    path = self.folder(run) / _OUTCOME
    return json.loads(path.read_bytes()) if path.exists() else None

  def finish(self, run: str, metrics: Mapping[str, float], parameters: int) -> None:
    _write(self.folder(run) / _OUTCOME, {"metrics": metrics, "parameters": parameters})
    self.note_failure(run, None)

  def rows(self, run: str) -> list[dict[str, float]]:
    return logged_rows(self.folder(run))

  def failure(self, run: str) -> str | None:
    path = self.path / "failures" / f"{run}.txt"
    return path.read_text(encoding="utf-8") if path.exists() else None

  def note_failure(self, run: str, cause: str | None) -> None:
    path = self.path / "failures" / f"{run}.txt"
    if cause is None:
      paths.remove(path)
    else:
      paths.make_folder(path.parent)
      paths.write_atomically(path, cause)


def _write(path: Path, value: Any) -> None:
  paths.make_folder(path.parent)
  paths.write_atomically(path, json.dumps(value, indent=1) + "\n")
