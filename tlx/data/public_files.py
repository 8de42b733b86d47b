"""Reads public data sets from their original files or from TFDS, as rows with TFDS's fields."""

import contextlib
import glob
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tlx.core.errors import UserError
from tlx.data import worker
from tlx.data.files import read_lines
from tlx.data.tasks import Shard

Row = dict[str, Any]
_MOST_SHARDS = 64


def file_shards(
  read: Callable[..., Iterator[Row]], paths: Mapping[str, Sequence[str]], root: Path, split: str
) -> list[Shard]:
  """One shard from the files that `paths` names for the split. Each may be gzipped.

  The files that fit a pattern, which may be thousands, are dealt out to a few shards.
  """
  if patterns := [name for name in paths.get(split, ()) if "*" in name]:
    found = (file for name in patterns for end in ("", ".gz") for file in root.glob(name + end))
    files = sorted(file for file in found if not file.name.startswith("."))
    hands = [files[first::_MOST_SHARDS] for first in range(min(len(files), _MOST_SHARDS))]
    return [Shard(partial(read, *hand), hand) for hand in hands]
  options = [(root / name, root / f"{name}.gz") for name in paths.get(split, ())]
  files = [plain if plain.exists() else packed for plain, packed in options]
  if not files or not all(file.exists() for file in files):
    return []
  return [Shard(partial(read, *files), files)]


def tfds_shards(name: str, splits: Mapping[str, str], root: Path, split: str) -> list[Shard]:
  """The shards of the newest prepared version. Nothing is downloaded."""
  pattern = re.sub(r"\d{8}", "*", name)  # a dump of any date will do
  prepared = [path.parent for path in root.glob(f"{pattern}/[0-9]*/dataset_info.json")]
  prepared = [folder for folder in prepared if folder.name.replace(".", "").isdigit()]
  if not prepared:
    raise UserError(
      f"TFDS has no {name} in {root}. Run `tfds build {name}`, or set TLX_DATA_DIR to a folder "
      "that holds its original files."
    )
  folder = max(prepared, key=lambda path: (path.parent.name, *map(int, path.name.split("."))))
  split = splits.get(split, split)
  files = sorted(folder.glob(f"*-{glob.escape(split)}.*-of-*"))
  return [
    Shard(partial(worker.stream, "tfds_rows", folder, split, index), [file])
    for index, file in enumerate(files)
  ]


@contextlib.contextmanager
def expecting(what: object, layout: str) -> Iterator[None]:
  """Around code that takes JSON apart, where any failure means that the file is laid out wrong."""
  try:
    yield
  except (AttributeError, KeyError, TypeError, ValueError) as error:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
    raise UserError(f"{what} must be {layout}, but {cause}. Use the original file.") from error


def text_of(value: Any) -> str:
  if not isinstance(value, str):
    raise TypeError(f"{value!r:.40} is not text")
  value.encode()  # half of a surrogate pair is no text either
  return value.strip()


def aligned_lines(*paths: Path, fields: Sequence[str]) -> Iterator[Row]:
  """Line i of each file, such as a sentence and its translation."""
  # A stray carriage return inside a sentence must not shift the lines after it.
  for lines in itertools.zip_longest(*(read_lines(path, newline="\n") for path in paths)):
    if None in lines:
      raise UserError(f"{' and '.join(map(str, paths))} must have the same number of lines.")
    yield {field: line.strip() for field, line in zip(fields, lines, strict=True)}
