"""Examples as arrays, for small networks: MNIST, and texts as bags of words."""

import dataclasses
import gzip
import logging
import os
import zlib
from pathlib import Path

import numpy as np

from tlx.core.checks import checked, require_at_least, require_share
from tlx.core.errors import UserError
from tlx.core.paths import as_path
from tlx.core.types import Place
from tlx.data.examples import Example
from tlx.data.files import open_bytes
from tlx.data.labelled import Labelled, labelled_arrays
from tlx.data.tasks import Task

_log = logging.getLogger(__name__)
_VALIDATION, _TEST = 0.1, 0.2
MOST_COUNTS = 2**31
"""Texts × words in one split of a bag of words, at a byte each."""


@checked
def mnist(name: str = "mnist", data_dir: Place | None = None) -> Labelled:
  """From the original IDX files in the folder `name`, which may also be "fashion_mnist".

  A tenth of the training images are for validation. If only the 10,000 test images are there, they
  are split 7,000 / 1,000 / 2,000.
  """
  folder = as_path(data_dir or os.environ.get("TLX_DATA_DIR") or ".") / name
  train, test = _digits(folder, "train"), _digits(folder, "t10k")
  if test is None:
    raise UserError(f"{folder} lacks t10k-images-idx3-ubyte or its labels. Set TLX_DATA_DIR.")
  images, labels = train or test
  order = np.random.default_rng(0).permutation(len(labels))
  cuts = np.cumsum([_VALIDATION, 0 if train else _TEST]) * len(labels)
  validation, others, rest = (
    (images[own], labels[own]) for own in np.split(order, cuts.round().astype(int))
  )
  if not train:
    _log.warning("%s has only test images, so all three splits are made from those", folder)
  return labelled_arrays(rest, validation, test if train else others)


@checked
def bag_of_words(
  task: Task, scored: Task | None = None, vocabulary: Task | None = None, size: int = 5000
) -> Labelled:
  """Which of the `size` commonest words and pairs of words each text holds.

  The held-out splits are those of `scored`, and the words are counted in the training texts of
  `vocabulary`. By default both are the task itself.
  """
  from sklearn.feature_extraction.text import CountVectorizer

  require_at_least(1, size=size)
  counter = CountVectorizer(ngram_range=(1, 2), max_features=size, binary=True)
  try:
    counter.fit(" ".join(row.texts) for row in (vocabulary or task).rows("train"))
  except ValueError as error:
    if isinstance(error, UserError):
      raise
    raise UserError(f"{(vocabulary or task).name} has no words to count: {error}.") from error

  def arrays(rows: list[Example]) -> tuple[np.ndarray, list[str]] | None:
    rows = [row for row in rows if row.answers and row.answers[0]]
    if len(rows) * size > MOST_COUNTS:
      raise UserError(f"That is over {MOST_COUNTS:,} texts × words. Lower the size.")
    if not rows:
      return None
    present = counter.transform(" ".join(row.texts) for row in rows).astype(np.uint8)
    return 255 * present.toarray(), [row.answers[0] for row in rows]

  held_out = (list((scored or task).rows(split)) for split in ("validation", "test"))
  return labelled_arrays(*map(arrays, (list(task.rows("train")), *held_out)))


@checked
def denoising(examples: Labelled, noise: float = 0.8) -> Labelled:
  """Without labels: a network must give back each input, of which a share `noise` is zeroed.

  Its features then serve a classifier in any domain. Glorot, Bordes and Bengio 2011.
  """
  require_share(noise=noise)
  return dataclasses.replace(examples, noise=noise)


def _digits(folder: Path, stem: str) -> tuple[np.ndarray, np.ndarray] | None:
  names = (f"{stem}-images-idx3-ubyte", f"{stem}-labels-idx1-ubyte")
  files = [folder / name if (folder / name).exists() else folder / f"{name}.gz" for name in names]
  return (_read_idx(files[0]), _read_idx(files[1])) if all(map(Path.exists, files)) else None


def _read_idx(path: Path) -> np.ndarray:
  try:
    with open_bytes(path) as file:
      content = file.read()
    shape = np.frombuffer(content, ">u4", content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
  except (ValueError, IndexError, EOFError, gzip.BadGzipFile, zlib.error) as error:
    raise UserError(f"{path} is not an IDX file of bytes: {error}. Download it again.") from error
