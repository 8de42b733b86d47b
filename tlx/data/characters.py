"""Omniglot (Lake et al. 2015), prepared as in the MAML paper."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from tlx.core.checks import checked
from tlx.core.errors import UserError
from tlx.core.paths import as_path
from tlx.core.types import Place
from tlx.data.labelled import Labelled, labelled_arrays, read_arrays

_SIDE, _TRAIN, _VALIDATION, _CHARACTERS = 28, 1100, 100, 1623


@checked
def omniglot(data_dir: Place | None = None) -> Labelled:
  """28 × 28 images of 1,100 training, 100 validation and 423 test characters, split at random once.

  Each quarter turn of a character is a class of its own, in the same split.
  """
  folder = as_path(data_dir or os.environ.get("TLX_DATA_DIR") or ".") / "omniglot"
  drawings = sorted(_drawings(folder), key=lambda drawing: drawing[:2])
  names, characters = np.unique([drawing[0] for drawing in drawings], return_inverse=True)
  if len(names) != _CHARACTERS:
    raise UserError(
      f"Omniglot has {_CHARACTERS} characters, and {folder} holds {len(names)}. Set TLX_DATA_DIR "
      "to a folder with omniglot/images_background and omniglot/images_evaluation."
    )
  images = np.array([drawing[2] for drawing in drawings])
  ranks = np.random.default_rng(0).permutation(_CHARACTERS)[characters]
  split_of = np.searchsorted([_TRAIN, _TRAIN + _VALIDATION], ranks, side="right")

  def turned(own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    turns = [np.rot90(images[own], turn, axes=(1, 2)) for turn in range(4)]
    return np.concatenate(turns), np.concatenate([4 * characters[own] + turn for turn in range(4)])

  return labelled_arrays(*(turned(split_of == split) for split in range(3)))


def _drawings(folder: Path) -> Iterator[tuple[str, int, np.ndarray]]:
  """Each one's character, drawer and ink, from the authors' PNG files or from one archive."""
  if (archive := folder / "omniglot.npz").exists():
    columns = read_arrays(archive, ["images", "alphabet", "character", "drawer"])
    for bits, alphabet, character, drawer in zip(*columns, strict=True):
      yield f"{alphabet}/{character}", drawer, _shrink(np.unpackbits(bits, axis=-1, count=105))
    return
  for path in folder.glob("images_*/*/character*/*_[0-9][0-9].png"):
    with path.open("rb") as file, Image.open(file) as image:
      ink = np.asarray(image.convert("L")) < 128
    yield "/".join(path.parts[-3:-1]), int(path.stem[-2:]), _shrink(ink)


def _shrink(ink: np.ndarray) -> np.ndarray:
  image = Image.fromarray(ink.astype(np.uint8) * 255)
  return np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS))
