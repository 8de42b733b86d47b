"""Tokenises each distinct word once, which on running text is several times as fast."""

import itertools
import re
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tokenizers

from tlx.core.ragged import Ragged

_MOST_CHARACTERS = 2**21  # remembered at once
# Beside other characters a space may join a grapheme, which the normaliser takes as a whole.
_PLAIN_SPACE = re.compile(r" (?<=[\x00-\x7f] )(?=[\x00-\x7f])")


def stand_alone(settings: Mapping[str, Any]) -> bool:
  """Whether a tokenizer gives a word the same ids wherever it stands, and adds only an ending."""
  steps = (settings["pre_tokenizer"] or {}).get("pretokenizers", [])
  template = (settings["post_processor"] or {}).get("single", [{}])
  return (
    [step["type"] for step in steps] == ["WhitespaceSplit", "Metaspace"]
    and steps[1]["prepend_scheme"] == "always"
    and (settings["normalizer"] or {"type": "Precompiled"})["type"] == "Precompiled"
    and not settings["model"].get("dropout")
    and "Sequence" in template[0]
    and not any(" " in token["content"] for token in settings["added_tokens"])
  )


class WordCache:
  def __init__(self, backend: tokenizers.Tokenizer) -> None:
    self._backend, self._characters = backend, 0
    self._ids: dict[str, bytes] = {}
    self._ending = np.array(backend.encode("").ids, np.int32).tobytes()

  def encode(self, texts: Sequence[str], special_tokens: bool) -> Ragged:
    if self._characters > _MOST_CHARACTERS:
      self._ids, self._characters = {}, 0
    ids = self._ids
    words = [text.split(" ") if text.isascii() else _PLAIN_SPACE.split(text) for text in texts]
    new = list(set(itertools.chain.from_iterable(words)).difference(ids))
    encodings = self._backend.encode_batch_fast(new, add_special_tokens=False)
    ids.update(
      (word, array("i", each.ids).tobytes()) for word, each in zip(new, encodings, strict=True)
    )
    self._characters += sum(map(len, new))

    ending = self._ending if special_tokens else b""
    encoded = [b"".join(map(ids.__getitem__, own)) + ending for own in words]
    lengths = np.fromiter(map(len, encoded), np.int64) // 4
    return Ragged.from_lengths(np.frombuffer(bytearray().join(encoded), np.int32), lengths)
