"""T5X's checkpoints of T5 1.0 and 1.1: a msgpack index, and a TensorStore for each large array."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from flax import serialization

from tlx.core import paths, placing, selectors
from tlx.core.errors import UserError, listing
from tlx.core.fingerprints import describe_files
from tlx.core.types import Params
from tlx.models import huggingface
from tlx.models.model import Origin
from tlx.models.t5 import T5
from tlx.models.tokenizer import Tokenizer

_INDEX, _VOCABULARY, _USUAL_VOCABULARY = "checkpoint", "spiece.model", "google-t5/t5-small"
_USUAL_SIZE = 32128
_RENAMINGS = {
  r"^embedding/table": "token_embedder/embedding",
  r"^head/": "decoder/logits_dense/",
  r"^(\w+)/norm/": r"\1/\1_norm/",
  r"/positions/table": "/relpos_bias/rel_embedding",
  r"^(decoder/\w+)/attention": r"\1/self_attention",
  r"/(\w+)_norm/(?<!coder_norm/)": r"/pre_\1_layer_norm/",
  r"/pre_cross_": "/pre_cross_attention_",
  r"/cross_attention/": "/encoder_decoder_attention/",
  r"/layer_(\d)": r"/layers_\1",
  r"/down/": "/wo/",
}
"""Applied in turn, they give T5X's name for each of tlx's."""


def find(folder: Path) -> Path | None:
  """`folder` if it is a T5X checkpoint, or the newest if it is a T5X run's folder."""
  names = paths.names_in(folder)
  if any(name.endswith(".safetensors") for name in names):  # a conversion, beside its source
    return None
  names = [name for name in names if re.fullmatch(r"checkpoint_\d+", name)]
  newest_first = sorted(names, key=lambda name: -int(name.rpartition("_")[2]))
  candidates = [folder, *(folder / name for name in newest_first)]
  return next((each for each in candidates if (each / _INDEX).is_file()), None)


def open_checkpoint(folder: Path) -> Origin:
  """The architecture follows from the shapes. The optimiser's state is not read."""
  tensors = _read_index(folder)
  try:
    architecture = _architecture({name: _shape(tensor) for name, tensor in tensors.items()})
  except KeyError as error:
    raise UserError(
      f"{folder} lacks {error}. tlx reads T5X's T5 1.0 and 1.1 with layers that are not scanned."
    ) from error
  names = {path: _their_name(path, architecture) for path in architecture.weight_table()}
  if odd := tensors.keys() ^ set(names.values()):
    raise UserError(f"{folder} is not a plain T5. It lacks or adds: {listing(sorted(odd))}.")

  def read_one(path: str, like: Any) -> Any:
    tensor, turn = tensors[names[path]], -1 if path.endswith("positions/table") else 1
    if _shape(tensor)[::turn] != like.shape:
      raise UserError(f"{folder}: {names[path]} has shape {_shape(tensor)}, unlike its fellows.")
    read = _reader(folder, tensor)
    return placing.from_parts(
      like, lambda index: read(index[::turn]).T if turn < 0 else read(index)
    )

  def read(abstract: Params) -> Params:
    shapes = selectors.flatten(abstract)
    return selectors.unflatten({path: read_one(path, like) for path, like in shapes.items()})

  def fingerprint() -> object:
    weights = [name for name in paths.files_under(folder) if name.startswith(("target.", _INDEX))]
    return describe_files([folder / name for name in weights])

  return Origin(str(folder), architecture, _tokenizer(folder, architecture), read, fingerprint)


def _read_index(folder: Path) -> dict[str, Any]:
  def leaves(tree: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(tree, dict) or "kvstore" in tree:
      return {prefix.rstrip("/"): tree}
    return {k: v for name in tree for k, v in leaves(tree[name], f"{prefix}{name}/").items()}

  try:
    index = serialization.msgpack_restore((folder / _INDEX).read_bytes())
    return leaves(index.get("optimizer", index)["target"])  # version 0 has no wrapper
  except (ValueError, KeyError, AttributeError) as error:
    raise UserError(f"{folder / _INDEX} is not the index of a T5X checkpoint.") from error


def _shape(tensor: Any) -> tuple[int, ...]:
  return tuple(tensor["metadata"]["shape"]) if isinstance(tensor, dict) else np.shape(tensor)


def _architecture(shapes: dict[str, tuple[int, ...]]) -> T5:
  vocab_size, width = shapes["token_embedder/embedding"]
  heads, buckets = shapes["encoder/relpos_bias/rel_embedding"]
  gated, tied = (
    "encoder/layers_0/mlp/wi_0/kernel" in shapes,
    "decoder/logits_dense/kernel" not in shapes,
  )

  def layers(stack: str) -> int:
    return sum(name.startswith(stack) and name.endswith("/wo/kernel") for name in shapes)

  return T5(
    vocab_size,
    width,
    mlp_width=shapes["encoder/layers_0/mlp/wo/kernel"][0],
    heads=heads,
    head_width=math.prod(shapes["encoder/layers_0/attention/query/kernel"][1:]) // heads,
    encoder_layers=layers("encoder"),
    decoder_layers=layers("decoder"),
    activation="gelu_new" if gated else "relu",
    gated=gated,
    tie_head=tied,
    scale_output=tied,
    position_buckets=buckets,
  )


def _their_name(path: str, architecture: T5) -> str:
  widening = {"/gate/": "/wi_0/", "/up/": "/wi_1/" if architecture.gated else "/wi/"}
  for pattern, replacement in (_RENAMINGS | widening).items():
    path = re.sub(pattern, replacement, path)
  return path


def _reader(folder: Path, tensor: Any) -> Callable[[placing.Index], np.ndarray]:
  """Only the array's name is taken from the index, which therefore cannot point elsewhere."""
  if not isinstance(tensor, dict):
    return tensor.__getitem__
  import tensorstore

  name = Path(tensor["kvstore"].get("path") or tensor["path"]).name
  place = f"{folder / name}/" if paths.is_remote(folder) else f"{folder.absolute() / name}/"
  store = place if paths.is_remote(folder) else {"driver": "file", "path": place}
  # A chunk that a copy has left out would otherwise be read as zeros.
  spec = {"driver": "zarr", "kvstore": store, "fill_missing_data_reads": False}

  def read(index: placing.Index) -> np.ndarray:
    try:
      part = tensorstore.open(spec, read=True).result()[index].read().result()
    except ValueError as error:
      raise UserError(f"Cannot read {place}. Copy it again. {error!s:.200}") from error
    if part.dtype == np.uint16:  # how early versions stored bfloat16
      return (part.astype(np.uint32) << 16).view(np.float32)
    return part

  return read


def _tokenizer(folder: Path, architecture: T5) -> Tokenizer:
  """T5X names its vocabulary in gin, and does not save it."""
  for place in (folder, folder.parent):
    if (place / _VOCABULARY).exists() or (place / "tokenizer.json").exists():
      return Tokenizer(place)
  if architecture.vocab_size != _USUAL_SIZE:
    raise UserError(
      f"{folder} has {architecture.vocab_size:,} tokens, so its vocabulary is not T5's usual one. "
      f"Copy its SentencePiece file into that folder as {_VOCABULARY}."
    )
  return Tokenizer(huggingface.locate(_USUAL_VOCABULARY, weights=False))
