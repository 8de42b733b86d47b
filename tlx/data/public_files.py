"""Reads public data sets from their original files or from TFDS, as rows with TFDS's fields."""

import csv
import glob
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tlx.core.errors import UserError
from tlx.data import worker
from tlx.data.files import read_lines
from tlx.data.tasks import Shard

Row = dict[str, Any]


def file_shards(
  read: Callable[..., Iterator[Row]], paths: Mapping[str, Sequence[str]], root: Path, split: str
) -> list[Shard]:
  """One shard from the files that `paths` names for the split. Each may be gzipped."""
  options = [(root / name, root / f"{name}.gz") for name in paths.get(split, ())]
  files = [plain if plain.exists() else packed for plain, packed in options]
  if not files or not all(file.exists() for file in files):
    return []
  return [Shard(partial(read, *files), files)]


def tfds_shards(name: str, splits: Mapping[str, str], root: Path, split: str) -> list[Shard]:
  """The shards of the newest prepared version. Nothing is downloaded."""
  prepared = [path.parent for path in (root / name).glob("[0-9]*/dataset_info.json")]
  prepared = [folder for folder in prepared if folder.name.replace(".", "").isdigit()]
  if not prepared:
    raise UserError(
      f"TFDS has no {name} in {root}. Run `tfds build {name}`, or set TLX_DATA_DIR to a folder "
      "that holds its original files."
    )
  folder = max(prepared, key=lambda path: tuple(map(int, path.name.split("."))))
  split = splits.get(split, split)
  files = sorted(folder.glob(f"*-{glob.escape(split)}.*-of-*"))
  return [
    Shard(partial(worker.stream, "tfds_rows", folder, split, index), [file])
    for index, file in enumerate(files)
  ]


def glue_tsv(
  path: Path, *, columns: Mapping[str, str], classes: Sequence[str], header: Sequence[str] = ()
) -> Iterator[Row]:
  """GLUE's own TSV, in which quotes are ordinary characters."""
  rows = csv.DictReader(read_lines(path), header or None, delimiter="\t", quoting=csv.QUOTE_NONE)
  for number, row in enumerate(rows, start=1):
    try:
      fields = {field: row[column].strip() for field, column in columns.items()}
      label = classes.index(fields["label"]) if classes else float(fields["label"])
    except (AttributeError, KeyError, ValueError) as error:
      raise UserError(f"Row {number} of {path} is not in GLUE's format: {error!r}.") from error
    yield fields | {"label": label}


def aligned_lines(*paths: Path, fields: Sequence[str]) -> Iterator[Row]:
  """Line i of each file, such as a sentence and its translation."""
  # A stray carriage return inside a sentence must not shift the lines after it.
  for lines in itertools.zip_longest(*(read_lines(path, newline="\n") for path in paths)):
    if None in lines:
      raise UserError(f"{' and '.join(map(str, paths))} must have the same number of lines.")
    yield {field: line.strip() for field, line in zip(fields, lines, strict=True)}
