"""What the catalog knows of one data set, and how that finds its shards."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tlx.core.errors import UserError, listing
from tlx.core.paths import as_path
from tlx.core.types import Place
from tlx.data import public_files
from tlx.data.examples import Example
from tlx.data.public_files import Row
from tlx.data.tasks import Shard, Source
from tlx.models.usage import Template

Picker = Callable[[Row], Iterable[Row]]
"""What a split makes of a row: nothing, the row itself, or several."""


@dataclass(frozen=True)
class Entry:
  tfds_name: str | None
  read: Callable[..., Iterator[Row]]
  paths: Mapping[str, Sequence[str]]  # the original files of each split, under the data folder
  parse: Callable[[Row], Example]
  template: Template | None = None  # None for a corpus
  metrics: Sequence[str] = ()
  labels: Sequence[str] | None = None
  tfds_splits: Mapping[str, str] = field(default_factory=dict)
  for_heads: Mapping[str, Any] = field(default_factory=dict)
  pickers: Mapping[str, Picker] = field(default_factory=dict)  # by split; a head reads every row
  grouped: bool = False
  finds_labels: bool = False  # they are its training answers, and a head reads the same rows


def named(*names: str, **others: str) -> dict[str, str]:
  return {name: name for name in names} | others


def labelled(row: Row, fields: Sequence[str], labels: Sequence[str]) -> Example:
  # The benchmarks' test sets hide their labels as -1.
  return Example([row[name] for name in fields], [labels[row["label"]]] * (row["label"] >= 0))


def find_source(name: str, entry: Entry, source: str, data_dir: Place | None) -> Source:
  """Of all its rows, before `pickers`."""
  if source not in ("auto", "files", "tfds"):
    raise UserError(f"Unknown source {source!r}. Choose from: auto, files, tfds.")
  root = as_path(data_dir or os.environ.get("TLX_DATA_DIR") or ".").absolute()
  files = partial(public_files.file_shards, entry.read, entry.paths, root)
  if source != "tfds" and any(map(files, entry.paths)):
    return files
  if source == "files" or entry.tfds_name is None:
    wanted = listing(dict.fromkeys(path for paths in entry.paths.values() for path in paths))
    advice = f"Set TLX_DATA_DIR to a folder that holds {wanted}." if wanted else "Use TFDS."
    lacks = "is not in TFDS" if source == "tfds" else f"has no files in {root}"
    return partial(_absent, f"The task {name} {lacks}. {advice}")
  tfds_root = data_dir or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
  tfds_root = as_path(tfds_root).absolute()
  return partial(public_files.tfds_shards, entry.tfds_name, entry.tfds_splits, tfds_root)


def _absent(message: str, split: str) -> Sequence[Shard]:
  """Only once it is read, so that a plan can do without it."""
  raise UserError(message)


def picked_shards(source: Source, pickers: Mapping[str, Picker], split: str) -> Sequence[Shard]:
  """With its first two arguments given, a `Source`."""
  if split not in pickers:
    return source(split)
  return [
    dataclasses.replace(shard, read=partial(_picked, pickers[split], shard.read))
    for shard in source(split)
  ]


def _picked(picker: Picker, read: Callable[[], Iterable[Row]]) -> Iterator[Row]:
  for row in read():
    yield from picker(row)
