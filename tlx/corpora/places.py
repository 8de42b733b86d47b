"""The files that a command reads, and the folder that it fills."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from tlx.core import paths
from tlx.core.errors import UserError
from tlx.core.types import Place
from tlx.data.files import existing_file


def existing_files(files: Place | Sequence[Place]) -> list[Path]:
  if not files:
    raise UserError("No files were given. Name at least one.")
  many = files if isinstance(files, list | tuple) else [cast(Place, files)]
  return [existing_file(file) for file in many]


def vacant_folder(out: Place) -> Path:
  """What a killed command left behind does not count."""
  folder = paths.as_path(out)
  if folder.is_file() or not all(name.endswith(paths.PARTIAL) for name in paths.names_in(folder)):
    raise UserError(
      f"{folder} holds something else, which is left as it is. Choose a new or empty folder."
    )
  return folder
