"""The token store: each shard is read, formatted and tokenised once, then memory-mapped."""

import collections
import contextlib
import functools
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tlx.core.cache import cache_dir
from tlx.core.fingerprints import describe, describe_files, digest
from tlx.core.ragged import Examples, Ragged
from tlx.data.tasks import Example, Shard, Task, TokenExample
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import spell_labels

_log = logging.getLogger(__name__)
_CHUNK_EXAMPLES, _CHUNK_CHARACTERS = 8192, 2**21


@dataclass(frozen=True)
class Stored:
  """One filled shard."""

  folder: Path
  content: str  # a hash of the tokens, the same wherever and however they were made
  examples: int
  input_tokens: int
  target_tokens: int
  unknown_tokens: int
  blank_examples: int
  empty_inputs: int

  def tokens(self) -> Examples:
    return _mapped(self.folder)

  def answers(self) -> list[list[str]]:
    with (self.folder / "answers.jsonl").open(encoding="utf-8") as file:
      return [json.loads(line) for line in file]


@functools.lru_cache(maxsize=64)  # each map holds a file open
def _mapped(folder: Path) -> Examples:
  def array(name: str, dtype: type) -> np.ndarray:
    path = folder / name
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)

  sides = [(array(side, np.int32), array(f"{side}.offsets", np.int64)) for side in Examples._fields]
  return Examples(*(Ragged(*side) for side in sides))


def open_shard(task: Task, shard: Shard, tokenizer: Tokenizer, seed: int | None = None) -> Stored:
  """The shard's tokens, filled now if its files, code, arguments or vocabulary are new."""
  recipe = (shard.read, task.parse, task.template, task.labels, task.objective is None, _fill)
  read = functools.partial(shard.read, seed=seed) if shard.noisy else shard.read
  source = (describe_files(shard.files), shard.version)
  facts = (source if any(source) else _hash(map(task.parse, read())), tokenizer.fingerprint, seed)
  folder = cache_dir("tokens") / digest(describe(recipe, code=True), _readers(), facts)
  if not folder.exists():
    _log.info("Tokenising %s", shard.files[0] if len(shard.files) == 1 else task.name)
    with tempfile.TemporaryDirectory(".partial", dir=folder.parent) as scratch:
      filling = Path(scratch, "shard")
      _fill(filling, map(task.parse, read()), task, tokenizer)
      try:
        filling.rename(folder)
      except OSError:
        if not folder.exists():  # if it does, another process has just filled it
          raise
  return Stored(folder, **json.loads((folder / "counts.json").read_text()))


def _hash(examples: Iterable[Example | TokenExample]) -> str:
  content = hashlib.sha256()
  for example in examples:
    content.update(json.dumps(describe(example)).encode())
  return content.hexdigest()


@functools.cache
def _readers() -> list[Any]:
  """This package's own source, since a change to any reader may change the tokens."""
  return describe_files(sorted(Path(__file__).parent.glob("*.py")))


def _fill(
  folder: Path, examples: Iterable[Example | TokenExample], task: Task, tokenizer: Tokenizer
) -> None:
  folder.mkdir()
  spelling = spell_labels(task.labels, tokenizer) if task.labels else {}
  counts = collections.Counter(
    dict.fromkeys(
      ["examples", "input_tokens", "target_tokens", "unknown_tokens", "empty_inputs"], 0
    )
  )
  content, blank = hashlib.sha256(), 0
  names = ["inputs", "inputs.offsets", "targets", "targets.offsets", "answers.jsonl"]
  with contextlib.ExitStack() as stack:
    files = {name: stack.enter_context((folder / name).open("wb")) for name in names}
    for side in Examples._fields:
      files[f"{side}.offsets"].write(np.int64(0).tobytes())
    for chunk in _chunks(examples):
      if task.objective is None:
        answered = [example for example in chunk if _has_answer(example)]
        chunk, blank = answered, blank + len(chunk) - len(answered)
        texts = (example.texts for example in chunk if isinstance(example, Example))
        counts["empty_inputs"] += sum(not all(each) for each in texts)
        answers = (example.answers if isinstance(example, Example) else [] for example in chunk)
        files["answers.jsonl"].writelines(f"{json.dumps(row)}\n".encode() for row in answers)
      tokenised = _tokenise(chunk, task, tokenizer, spelling)
      for side, tokens in zip(Examples._fields, tokenised, strict=True):
        total = f"{side.removesuffix('s')}_tokens"
        files[side].write(tokens.values.tobytes())
        files[f"{side}.offsets"].write((tokens.offsets[1:] + counts[total]).tobytes())
        content.update(tokens.values.tobytes())
        counts[total] += len(tokens.values)
        counts["unknown_tokens"] += int(np.count_nonzero(tokens.values == tokenizer.unknown_id))
      counts["examples"] += len(chunk)
    summary = {**counts, "blank_examples": blank, "content": content.hexdigest()}
    files["counts.json"] = stack.enter_context((folder / "counts.json").open("wb"))
    files["counts.json"].write(json.dumps(summary).encode())
    for file in files.values():
      file.flush()
      os.fsync(file.fileno())


def _has_answer(example: Example | TokenExample) -> bool:
  if isinstance(example, TokenExample):
    return len(example.targets) > 0
  return bool(example.answers and example.answers[0].strip())


def _chunks(examples: Iterable[Any]) -> Iterator[list[Any]]:
  chunk, size = [], 0
  for example in examples:
    chunk.append(example)
    size += sum(map(len, example.texts)) if isinstance(example, Example) else len(example.inputs)
    if len(chunk) == _CHUNK_EXAMPLES or size > _CHUNK_CHARACTERS:
      yield chunk
      chunk, size = [], 0
  yield chunk


def _tokenise(
  chunk: Sequence[Any], task: Task, tokenizer: Tokenizer, spelling: Mapping[str, str]
) -> Examples:
  if chunk and isinstance(chunk[0], TokenExample):
    return Examples(*map(Ragged.from_lists, zip(*chunk, strict=True)))
  inputs = [task.template(example.texts) for example in chunk]
  if task.objective is not None:
    return Examples(
      tokenizer.encode(inputs, special_tokens=False), Ragged.from_lists([()] * len(chunk))
    )
  targets = [spelling.get(example.answers[0], example.answers[0]) for example in chunk]
  return Examples(tokenizer.encode(inputs), tokenizer.encode(targets))
