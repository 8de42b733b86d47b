"""Models of images and audio as Hugging Face folders, with their processors and alphabets."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tlx.core import hosts
from tlx.core.episodes import CLASSES, Spec
from tlx.core.errors import UserError, listing
from tlx.core.fingerprints import checksum
from tlx.core.types import Params
from tlx.models import configs, huggingface
from tlx.models.media import MediaFamily, reads_frames
from tlx.models.model import ArrayOrigin
from tlx.models.usage import Usage

BLANK = ""
"""Among a CTC readout's labels. A space is one of them too."""

_PROCESSOR, _JOINT, _ALPHABET, _TOKENIZER = huggingface.MEDIA_FILES
_KINDS = ("image_processor_type", "feature_extractor_type")


def open_folder(folder: Path, name: str, config: Mapping[str, Any]) -> ArrayOrigin:
  kind = configs.MEDIA_FAMILIES[config["model_type"]]
  configs.refuse_other_fields(kind, config, name)
  tensors = huggingface.Tensors(folder, name, kind.hf_prefixes)
  settings = kind.settings_from_hf(config, tensors) | _processing(kind, folder, name)
  heads = {each: head for head, each in kind.hf_classes.items()}
  bare = kind.hf_classes[None]
  hf_class = (config.get("architectures") or [bare])[0].replace("ForPreTraining", "Model")
  if hf_class not in heads:
    raise UserError(f"{name} has the architecture {hf_class}. tlx reads: {listing(heads)}.")
  labels = None
  if heads[hf_class] == "ctc":
    labels, settings["per_frame"] = _alphabet(folder, name, config), True
  elif heads[hf_class]:
    labels = configs.labels_in(config)
  network = kind(**settings)
  return ArrayOrigin(
    name,
    network,
    functools.partial(tensors.read_params, network),
    lambda: [checksum(path) for path in tensors.files],
    Usage(labels=labels),
    Spec(CLASSES, len(labels or ()), network.input_shape),
    in_parts=True,
  )


def _processing(kind: type[MediaFamily], folder: Path, name: str) -> dict[str, Any]:
  """Each of the processor's settings is read, as it must be, or refused."""
  joint = _document(folder / _JOINT)
  processor = joint.get("image_processor") or joint.get("feature_extractor")
  if not (processor := processor or _document(folder / _PROCESSOR)):
    raise UserError(f"{name} has no {_PROCESSOR}. Save its processor there with save_pretrained.")
  settings = kind.settings_from_processor(processor)
  own = next(kind.processor[key] for key in _KINDS if key in kind.processor)
  stem = own.removesuffix("ImageProcessor").removesuffix("FeatureExtractor")
  for key, value in processor.items():
    is_as_wanted = (
      str(value).startswith(stem) if key in _KINDS else value == kind.processor.get(key)
    )
    is_idle = value is None or key in ("processor_class", "data_format", "do_convert_rgb")
    if not (is_as_wanted or is_idle or (value is False and key not in kind.processor)):
      raise UserError(
        f"{name}'s processor sets {key} to {value!r:.60}, which tlx does not support."
      )
  return settings


def _alphabet(folder: Path, name: str, config: Mapping[str, Any]) -> tuple[str, ...]:
  numbers = _document(folder / _ALPHABET)
  if not numbers or not all(isinstance(number, int) for number in numbers.values()):
    raise UserError(f"{name} has no {_ALPHABET} of letters. Save its tokenizer there.")
  space = _document(folder / _TOKENIZER).get("word_delimiter_token", "|")
  space = space["content"] if isinstance(space, Mapping) else space
  letters = {number: " " if letter == space else letter for letter, number in numbers.items()}
  letters[config.get("pad_token_id") or 0] = BLANK
  return tuple(letters.get(number, f"<{number}>") for number in range(config["vocab_size"]))


def _document(path: Path) -> dict[str, Any]:
  return huggingface.read_json(path) if path.exists() else {}


def export(
  network: MediaFamily, params: Params, labels: Sequence[str] | None, folder: Path, shard_bytes: int
) -> None:
  """`params` hold a readout if there are `labels`."""
  network, params = network.for_export(params)
  head = ("ctc" if reads_frames(network) else "classify") if labels else None
  config = {"model_type": network.model_type, "architectures": [network.hf_classes[head]]}
  documents = {_PROCESSOR: {**network.processor, **network.to_processor()}}
  settings: dict[str, Any] = {}
  if labels and head == "ctc":
    spelt = [{BLANK: "<pad>", " ": "|"}.get(letter, letter) for letter in labels]
    documents[_ALPHABET] = {letter: number for number, letter in enumerate(spelt)}
    documents[_TOKENIZER] = {"tokenizer_class": "Wav2Vec2CTCTokenizer"}
    settings = {"vocab_size": len(labels), "pad_token_id": labels.index(BLANK)}
  elif labels:
    settings = configs.label_fields(labels)
  documents |= huggingface.write_tensors(params, network.weight_table(), folder, shard_bytes)
  if hosts.is_leader():
    huggingface.write_json(folder, documents | {"config.json": config | settings | network.to_hf()})


def require_class(network: object, labels: Sequence[str] | None) -> None:
  """That `transformers` has one for it."""
  name = type(network).__name__
  if not (isinstance(network, MediaFamily) and network.weight_table()):
    what = name
  elif network.task_layers:
    what = f"{name} with task layers"
  elif labels and not reads_frames(network) and "classify" not in network.hf_classes:
    what = f"{name} with a linear head on mean states"
  elif labels and reads_frames(network) and "|" in labels:
    what = "alphabet that holds '|', its mark for a space"
  else:
    return
  raise UserError(f"transformers has no {what}. Use the run in tlx.")
