"""The token store: each shard is read, formatted and tokenised once, then memory-mapped."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tlx.core import hosts, marks, paths
from tlx.core.cache import local_copy, shared_dir
from tlx.core.errors import UserError
from tlx.core.fingerprints import describe, describe_files, digest
from tlx.core.ragged import Examples, Ragged
from tlx.data.examples import Example, TokenExample
from tlx.data.formats import Format
from tlx.data.tasks import Shard, Task
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import spell_labels

_log = logging.getLogger(__name__)
_CHUNK_EXAMPLES, _CHUNK_CHARACTERS = 8192, 2**21
_COUNTS, _MOST_COPIED_BYTES = "counts.json", 40 * 2**30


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
  cut_rows: int  # by a head's format
  unlearnable_rows: int  # whose answer a head cannot give
  left_out: int = 0  # tokens of a corpus that `max_tokens` drops; `input_tokens` are the rest

  def window_starts(self, numbers_N: np.ndarray, window: int) -> np.ndarray:
    """Where windows of running text begin. What is left out lies evenly between them."""
    count = -(-self.input_tokens // window)
    return (numbers_N + self.left_out // window * (2 * numbers_N + 1) // (2 * count)) * window

  def tokens(self) -> Examples:
    return _mapped(self.folder)

  def answers(self) -> list[list[str]]:
    with (self.folder / "answers.jsonl").open("rb") as file:
      return [json.loads(line) for line in file]


@functools.lru_cache(maxsize=64)  # each map holds a file open
def _mapped(folder: Path) -> Examples:
  folder = local_copy(folder, "copied-tokens", _MOST_COPIED_BYTES)

  def array(name: str, dtype: type) -> np.ndarray:
    path = folder / name
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)

  sides = [(array(side, np.int32), array(f"{side}.offsets", np.int64)) for side in Examples._fields]
  return Examples(*(Ragged(*side) for side in sides))


def open_shards(
  task: Task, shards: Sequence[Shard], tokenizer: Tokenizer, seeds: Sequence[int]
) -> list[Stored]:
  """Their tokens. The hosts share out the work, and then each can read them all."""
  store, count = shared_dir("tokens"), hosts.count()

  def opened(index: int) -> tuple[str, dict[str, Any]]:
    shard = shards[index]
    return _open_shard(store, task, shard, tokenizer, seeds[index] if shard.noisy else None)

  own = range(hosts.number(), len(shards), count)
  by_host = hosts.together("store", lambda: list(map(opened, own)))

  def reach(index: int) -> Stored:
    name, counts = by_host[index % count][index // count]
    if not (paths.is_remote(store) or (store / name / _COUNTS).exists()):
      name, own_counts = opened(index)  # the hosts do not share a cache
      if own_counts != counts:
        raise UserError(f"Hosts have different files for {task.name}. Give them the same ones.")
    return Stored(store / name, **counts)

  found: list[Stored] = []
  hosts.together("store", lambda: found.extend(map(reach, range(len(shards)))))
  return found


def _open_shard(
  store: Path, task: Task, shard: Shard, tokenizer: Tokenizer, seed: int | None
) -> tuple[str, dict[str, Any]]:
  """Its folder's name and its counts. It is filled if its files, code or vocabulary are new."""
  recipe: tuple[Any, ...] = (
    shard.read,
    task.parse,
    task.template,
    task.labels,
    (task.objective is None, task.paired),
    _fill,
  )
  recipe += (task.format, Tokenizer)
  read = functools.partial(shard.read, seed=seed) if shard.noisy else shard.read
  source = (describe_files(shard.files), shard.version)
  facts = (source if any(source) else _hash(map(task.parse, read())), tokenizer.fingerprint, seed)
  folder = store / digest(describe(recipe, code=True), _readers(), facts)
  if not (folder / _COUNTS).exists():
    _log.info("Tokenising %s", shard.files[0] if len(shard.files) == 1 else task.name)
    with paths.staging(folder, last=_COUNTS) as scratch:
      _fill(scratch, map(task.parse, read()), task, tokenizer)
  return folder.name, json.loads((folder / _COUNTS).read_bytes())


def _hash(examples: Iterable[Example | TokenExample]) -> str:
  content = hashlib.sha256()
  for example in examples:
    content.update(json.dumps(describe(example)).encode())
  return content.hexdigest()


@functools.cache
def _readers() -> list[Any]:
  """This package's own source, since a change to any reader may change the tokens."""
  return describe_files(sorted(Path(__file__).parent.rglob("*.py")))


def _fill(
  folder: Path, examples: Iterable[Example | TokenExample], task: Task, tokenizer: Tokenizer
) -> None:
  spelling = spell_labels(task.labels, tokenizer) if task.labels and not task.format else {}
  counts = collections.Counter({field.name: 0 for field in dataclasses.fields(Stored)[2:]})
  content = hashlib.sha256()
  names = ["inputs", "inputs.offsets", "targets", "targets.offsets", "answers.jsonl"]
  with contextlib.ExitStack() as stack:
    files = {name: stack.enter_context((folder / name).open("wb")) for name in names}
    for side in Examples._fields:
      files[f"{side}.offsets"].write(np.int64(0).tobytes())
    for chunk in _chunks(examples):
      if not task.is_corpus:
        answered = [example for example in chunk if _has_answer(example, task.format)]
        counts["blank_examples"] += len(chunk) - len(answered)
        chunk = answered
        texts = (example.texts for example in chunk if isinstance(example, Example))
        counts["empty_inputs"] += sum(not all(each) for each in texts)
        answers = (example.answers if isinstance(example, Example) else [] for example in chunk)
        files["answers.jsonl"].writelines(f"{json.dumps(row)}\n".encode() for row in answers)
      if task.format:
        tokenised = _for_head(chunk, task.format, tokenizer, counts)
      else:
        tokenised = _tokenise(chunk, task, tokenizer, spelling)
      for side, tokens in zip(Examples._fields, tokenised, strict=True):
        total = f"{side.removesuffix('s')}_tokens"
        files[side].write(tokens.values.tobytes())
        files[f"{side}.offsets"].write((tokens.offsets[1:] + counts[total]).tobytes())
        content.update(tokens.values.tobytes())
        counts[total] += len(tokens.values)
        if side == "inputs" or not task.format:
          counts["unknown_tokens"] += tokenizer.count_unknown(tokens)
      counts["examples"] += tokenised.size
  summary = {**counts, "content": content.hexdigest()}
  (folder / _COUNTS).write_text(json.dumps(summary))


def _for_head(
  rows: Sequence[Example], format: Format, tokenizer: Tokenizer, counts: collections.Counter[str]
) -> Examples:
  examples, owners, cut, _ = format.encode(rows, tokenizer)
  is_known = examples.targets.values[examples.targets.offsets[:-1]] != marks.NO_TARGET
  counts.update(cut_rows=cut, unlearnable_rows=len(rows) - len(set(owners[is_known])))
  return examples.take(np.flatnonzero(is_known))


def _has_answer(example: Any, format: Format | None) -> bool:
  if format:
    return format.truth(example) is not None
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
    encode = functools.partial(tokenizer.encode, special_tokens=False)
    others = encode([row.answers[0] for row in chunk]) if task.paired else None
    return Examples(encode(inputs), others or Ragged.from_lists([()] * len(chunk)))
  targets = [spelling.get(example.answers[0], example.answers[0]) for example in chunk]
  return Examples(tokenizer.encode_inputs(inputs), tokenizer.encode_answers(targets))
