"""A checkpoint's tokenizer, with the ids that `transformers` gives."""

import functools
import importlib.metadata
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import tokenizers

from tlx.core.cache import cache_dir, local_copy
from tlx.core.errors import UserError
from tlx.core.fingerprints import describe_files, digest
from tlx.core.paths import write_atomically
from tlx.core.ragged import Ragged
from tlx.models import words

FILES = (
  "tokenizer.json",
  "tokenizer_config.json",
  "special_tokens_map.json",
  "added_tokens.json",
  "spiece.model",
)
_TIDIED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


class Tokenizer:
  """Turns batches of text into ids and back.

  `transformers` amends what a tokenizer's files say, and takes seconds to import. So it builds
  the tokenizer once, and later runs read its result from the cache.
  """

  def __init__(self, folder: Path, model_type: str = "t5") -> None:
    copy = local_copy(folder)
    self._files = [copy / name for name in FILES if (copy / name).exists()]
    if not self._files:
      raise UserError(f"{folder} has no tokenizer. Copy the base model's tokenizer files into it.")
    key = digest(
      describe_files([*self._files, Path(__file__), Path(words.__file__)]),
      importlib.metadata.version("transformers"),
    )
    cached = cache_dir("tokenizers") / f"{key}.json"
    if not cached.exists():
      write_atomically(cached, json.dumps(_build_with_transformers(copy, model_type)))
    built = json.loads(cached.read_text(encoding="utf-8"))
    self._backend = tokenizers.Tokenizer.from_str(built["backend"])
    self.fingerprint = digest(built["backend"])
    self._words = words.WordCache(self._backend) if built["words_stand_alone"] else None
    self._tidies = built["tidies"]
    self.eos_id: int = built["eos_id"]
    self.unknown_id: int | None = built["unknown_id"]
    self.pad_id: int = built["pad_id"]

  def __len__(self) -> int:
    return self._backend.get_vocab_size()

  @functools.cached_property
  def sentinel_ids(self) -> np.ndarray:
    """The ids of `<extra_id_0>`, `<extra_id_1>`, ..."""
    ids: list[int] = []
    while (found := self._backend.token_to_id(f"<extra_id_{len(ids)}>")) is not None:
      ids.append(found)
    return np.array(ids, np.int32)

  def encode(self, texts: Sequence[str], *, special_tokens: bool = True) -> Ragged:
    if self._words:
      return self._words.encode(texts, special_tokens)
    encodings = self._backend.encode_batch_fast(list(texts), add_special_tokens=special_tokens)
    return Ragged.from_lists([encoding.ids for encoding in encodings])

  def decode(self, sequences: Iterable[np.ndarray], *, special_tokens: bool = False) -> list[str]:
    lists = [np.asarray(sequence).tolist() for sequence in sequences]
    return self._backend.decode_batch(lists, skip_special_tokens=not special_tokens)

  def tidy(self, text: str) -> str:
    """Drops spaces before punctuation, if `transformers` does so for this checkpoint."""
    for spaced in _TIDIED if self._tidies else ():
      text = text.replace(spaced, spaced.strip())
    return text

  def save(self, folder: Path) -> None:
    """Saved with tidying off, since a tuned model must be able to write its targets exactly."""
    for path in self._files:
      (folder / path.name).write_bytes(path.read_bytes())
    if self._tidies:
      config = folder / "tokenizer_config.json"
      settings = json.loads(config.read_bytes()) | {"clean_up_tokenization_spaces": False}
      config.write_text(json.dumps(settings, indent=2))


def _build_with_transformers(folder: Path, model_type: str) -> dict[str, object]:
  os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # that PyTorch is missing
  import transformers

  config = transformers.AutoConfig.for_model(model_type)
  tokenizer = transformers.AutoTokenizer.from_pretrained(
    folder, config=config, trust_remote_code=False
  )
  backend = tokenizer.backend_tokenizer
  backend.no_truncation()
  backend.no_padding()
  return {
    "backend": backend.to_str(),
    "words_stand_alone": words.stand_alone(json.loads(backend.to_str())),
    "eos_id": tokenizer.eos_token_id,
    "unknown_id": tokenizer.unk_token_id,
    "pad_id": tokenizer.pad_token_id,
    "tidies": tokenizer.clean_up_tokenization_spaces,
  }
