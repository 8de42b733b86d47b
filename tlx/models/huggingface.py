"""Hugging Face checkpoints in and out, by a family's weight table and without PyTorch."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import numpy as np
import safetensors
import safetensors.numpy
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from tqdm import tqdm

from tlx.core import hosts, paths, placing, selectors
from tlx.core.cache import local_copy
from tlx.core.errors import UserError, listing
from tlx.core.fingerprints import checksum
from tlx.core.types import Params
from tlx.models import tokenizer as tokenizer_lib
from tlx.models.family import Architecture, Tensor
from tlx.models.model import Model, Origin
from tlx.models.t5 import T5
from tlx.models.usage import Usage

FAMILIES: dict[str, type[Architecture]] = {T5.model_type: T5}
_SINGLE, _INDEX, _USAGE = "model.safetensors", "model.safetensors.index.json", "tlx_usage.json"


class _BarIfSlow(tqdm):
  """Silent when the files are in the cache already, or the output is not a terminal."""

  def __init__(self, *args: Any, **options: Any) -> None:
    options.pop("name", None)
    super().__init__(*args, **options | {"delay": 2, "disable": None})


def locate(name: str, *, weights: bool = True) -> Path:
  """The folder of a local or hub model. `owner/name@revision` pins a hub revision."""
  if (folder := paths.as_path(name)).is_dir():
    return local_copy(folder)
  if paths.is_remote(name):
    raise UserError(f"There is no model at {name}. Check the path, and your access to it.")
  repository, _, revision = name.partition("@")
  files = ["config.json", _USAGE, *tokenizer_lib.FILES]
  files += [_SINGLE, _INDEX, "model-*.safetensors"] if weights else []
  download = functools.partial(
    huggingface_hub.snapshot_download, repository, revision=revision or None, allow_patterns=files
  )
  try:
    return Path(download(tqdm_class=_BarIfSlow))
  except (HFValidationError, HfHubHTTPError, LocalEntryNotFoundError) as error:
    raise UserError(
      f"Unknown model {name!r}: it is not a folder, and the Hugging Face hub did not supply it "
      f"({type(error).__name__}). Check the name, the connection and your access to it. "
      "'google-t5/t5-small' is one that works."
    ) from error


def family_of(model_type: str | None, where: object) -> type[Architecture]:
  if model_type not in FAMILIES:
    raise UserError(f"{where} is a {model_type!r} model. tlx reads: {listing(FAMILIES)}.")
  return FAMILIES[model_type]


def open_folder(folder: Path, name: str) -> Origin:
  if not (folder / "config.json").exists():
    raise UserError(f"{name} holds no config.json or run.json, so it is no model and no run.")
  config = _read_json(folder / "config.json")
  family = family_of(config.get("model_type"), name)
  tensors = _Tensors(folder, name)
  architecture = family.from_hf(config, tensors.is_separate)
  return Origin(
    name,
    architecture,
    tokenizer_lib.Tokenizer(folder, family.model_type),
    functools.partial(tensors.read_params, architecture),
    lambda: [checksum(path) for path in tensors.files],
    Usage.from_json(_read_json(folder / _USAGE)) if (folder / _USAGE).exists() else Usage(),
  )


def _read_json(path: Path) -> Any:
  try:
    return json.loads(path.read_bytes())
  except ValueError as error:
    raise UserError(f"{path} is not valid JSON: {error}.") from error


class _Tensors:
  """The tensors of one safetensors file or of its shards."""

  def __init__(self, folder: Path, name: str) -> None:
    self._folder, self._name = folder, name

  @functools.cached_property
  def files(self) -> list[Path]:
    if (self._folder / _INDEX).exists():
      shards = set(_read_json(self._folder / _INDEX)["weight_map"].values())
      return [self._folder / Path(shard).name for shard in sorted(shards)]
    if not (self._folder / _SINGLE).exists():
      raise UserError(
        f"{self._name} has no {_SINGLE}. tlx does not unpickle weights: load the model in "
        "transformers and call save_pretrained to convert it."
      )
    return [self._folder / _SINGLE]

  @functools.cached_property
  def _file_of(self) -> dict[str, Path]:
    places: dict[str, Path] = {}
    for path in self.files:
      try:
        names = safetensors.safe_open(path, "numpy").keys()
      except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read {path}: {error}. Fetch the model again.") from error
      if twice := places.keys() & names:
        raise UserError(f"{self._name} holds these in two shards: {listing(sorted(twice))}.")
      places |= dict.fromkeys(names, path)
    return places

  def _get(self, name: str, index: placing.Index = ()) -> np.ndarray:
    # Opened anew each time, so that pages already copied do not stay mapped.
    with safetensors.safe_open(self._file_of[name], "numpy") as file:
      is_whole = all(part == slice(None) for part in index)
      return file.get_tensor(name) if is_whole else file.get_slice(name)[index]

  def _shape(self, name: str) -> tuple[int, ...]:
    with safetensors.safe_open(self._file_of[name], "numpy") as file:
      return tuple(file.get_slice(name).get_shape())

  def is_separate(self, name: str, other: str) -> bool:
    if name not in self._file_of or other not in self._file_of:
      return name in self._file_of
    return not np.array_equal(self._get(name), self._get(other))

  def read_params(self, architecture: Architecture, abstract: Params) -> Params:
    table = architecture.weight_table()
    known = {name for tensor in table.values() for name in (tensor.name, *tensor.copies)}
    if spare := self._file_of.keys() - known - set(architecture.unused_tensors):
      raise UserError(
        f"{self._name} has tensors that its config.json has no place for: {listing(sorted(spare))}."
      )
    wanted = selectors.flatten(abstract)
    return selectors.unflatten({path: self._read(table[path], wanted[path]) for path in wanted})

  def _read(self, tensor: Tensor, wanted: jax.ShapeDtypeStruct) -> jax.Array:
    present = [name for name in (tensor.name, *tensor.copies) if name in self._file_of]
    if not present:
      raise UserError(f"{self._name} lacks the tensor {tensor.name}, which its config.json needs.")
    for copy in present[1:]:
      if self.is_separate(copy, present[0]):
        raise UserError(
          f"{self._name}: {copy} differs from {present[0]}, but its config.json ties them."
        )
    name = present[0]
    if (shape := self._shape(name)[:: -1 if tensor.transposed else 1]) != wanted.shape:
      raise UserError(
        f"{self._name}: {name} has shape {shape}, and its config.json implies {wanted.shape}."
      )
    if tensor.transposed:
      return placing.from_parts(wanted, lambda index: self._get(name, index[::-1]).T)
    return placing.from_parts(wanted, functools.partial(self._get, name))


def export(model: Model, folder: Path, shard_bytes: int = 5 * 10**9) -> None:
  """Writes a folder that `transformers` loads, holding one shard in host memory at a time.

  Every host gives its parts of each weight, and the leader writes.
  """
  tokenizer, table = model.tokenizer, model.architecture.weight_table()
  config = model.architecture.to_hf()
  ids = {
    "decoder_start_token_id": model.network.start_id,
    "eos_token_id": tokenizer.eos_id,
    "pad_token_id": tokenizer.pad_id,
  }
  documents: dict[str, Any] = {
    "generation_config.json": ids | {"max_new_tokens": model.usage.max_new_tokens},
    _USAGE: dataclasses.asdict(model.usage),
  }
  params = selectors.flatten(model.params)
  shards = list(_group_by_size(params, shard_bytes))
  weight_map: dict[str, str] = {}
  for number, group in enumerate(shards, start=1):
    file = _SINGLE if len(shards) == 1 else f"model-{number:05}-of-{len(shards):05}.safetensors"
    tensors = {}
    for path in group:
      array = hosts.whole(params[path])
      tensors[table[path].name] = np.ascontiguousarray(array.T if table[path].transposed else array)
    save = functools.partial(safetensors.numpy.save_file, tensors, folder / file, {"format": "pt"})
    hosts.on_leader("export", save)
    weight_map |= dict.fromkeys(tensors, file)
  if not hosts.is_leader():
    return
  if len(shards) > 1:
    size = sum(leaf.nbytes for leaf in params.values())
    documents[_INDEX] = {"metadata": {"total_size": size}, "weight_map": weight_map}
  tokenizer.save(folder)
  for file, document in (documents | {"config.json": config | ids}).items():
    (folder / file).write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def _group_by_size(params: Mapping[str, jax.Array], limit: int) -> Iterator[list[str]]:
  group: list[str] = []
  size = 0
  for path, leaf in params.items():
    if group and size + leaf.nbytes > limit:
      yield group
      group, size = [], 0
    group.append(path)
    size += leaf.nbytes
  yield group
