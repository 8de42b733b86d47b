"""Reads a picture as a viewer would show it, at the size that a network wants."""

import io
import struct
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tlx.models.media import RESAMPLINGS, ImageFamily
from tlx.models.multimodal import Multimodal

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM")
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"}
SUFFIXES |= {".ppm", ".pgm", ".heic", ".heif"}  # the last two, to be refused and not passed over
FAULTS = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)
AT_ONCE = 4 * 224**2  # pixels in a CPU's batch
_MOST_ELONGATED = 100


def read(source: Any, network: ImageFamily | Multimodal) -> np.ndarray:
  """Bytes [size, size, 3], from a file's contents, an array or a Pillow image."""
  if isinstance(source, bytes):
    try:
      source = Image.open(io.BytesIO(source), formats=FORMATS)
    except Image.UnidentifiedImageError:
      raise ValueError(f"it is not a picture in any of {', '.join(FORMATS)}") from None
  image = source if isinstance(source, Image.Image) else _from_array(np.asarray(source))
  image = image.convert("I;16") if (image.format, image.mode) == ("PPM", "I") else image
  image, size = _in_colour(ImageOps.exif_transpose(image)), network.image_size
  width = height = size
  if shorter := network.shorter_side:
    if max(image.size) > _MOST_ELONGATED * min(image.size):
      raise ValueError(f"one side is over {_MOST_ELONGATED} times the other")
    width, height = (int(shorter * side / min(image.size)) for side in image.size)
  image = image.resize((width, height), RESAMPLINGS.index(network.resampling))
  top, left = (height - size) // 2, (width - size) // 2
  return np.asarray(image)[top : top + size, left : left + size]


def _from_array(array: np.ndarray) -> Image.Image:
  array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
  if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
    raise ValueError(f"its shape is {array.shape}, and not [height, width] or with channels last")
  values = array * (1 if array.dtype.kind in "iu" else 255.0)
  if not 0 <= values.min() <= values.max() <= 255:
    raise ValueError("its values are neither bytes nor fractions from 0 to 1")
  return Image.fromarray(values.round().astype(np.uint8))


def _in_colour(image: Image.Image) -> Image.Image:
  """Pillow's own conversion clips 16 bits to white, and shows what transparency hides."""
  if image.mode.startswith("I;16"):
    image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
  elif image.mode in ("I", "F"):
    raise ValueError("its 32-bit values have no fixed white")
  if image.has_transparency_data:
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
  return image.convert("RGB")
