"""All that needs TensorFlow. These generators run through `tlx.data.worker`."""

import collections
import contextlib
import hashlib
import importlib
import inspect
import pickle
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import seqio
import tensorflow as tf
import tensorflow_datasets as tfds

from tlx.core.errors import UserError, suggest
from tlx.core.fingerprints import describe, describe_files, digest
from tlx.core.paths import as_path
from tlx.data.examples import Example, TokenExample
from tlx.data.seqio_tasks import Address, Outline
from tlx.data.tasks import Task

with contextlib.suppress(RuntimeError):  # too late, if the user's code has already run an op
  tf.config.set_visible_devices([], "GPU")

_TOKENISERS = (seqio.preprocessors.tokenize, seqio.preprocessors.tokenize_and_append_eos)
_ENDINGS = (seqio.preprocessors.append_eos, seqio.preprocessors.append_eos_after_trim)
_PROBE = "Transfer learning, in 2020: does the vocabulary agree?"


def tfds_rows(folder: Path, split: str, shard: int) -> Iterator[dict[str, Any]]:
  builder = tfds.builder_from_directory(str(folder))
  for row in tfds.as_numpy(builder.as_dataset(f"{split}[{shard}shard]", shuffle_files=False)):
    yield _to_python(row)


def _to_python(value: Any) -> Any:
  if isinstance(value, dict):
    return {key: _to_python(item) for key, item in value.items()}
  if isinstance(value, np.ndarray | np.generic):
    return _to_python(value.tolist())
  if isinstance(value, list):
    return [_to_python(item) for item in value]
  return value.decode() if isinstance(value, bytes) else value


def outline(address: Address) -> Iterator[Task | Outline]:
  """Each task of a task or mixture: tlx's own as they are, and others in outline."""
  for task in seqio.get_subtasks(_find(address)):
    if hasattr(task, "native"):
      yield task.native
      continue
    splits = [split for split in ("train", "validation", "test") if split in task.splits]
    if not splits:
      raise UserError(f"{task.name} has the splits {task.splits}. Name one train or validation.")
    steps, as_text = _steps(task)
    module = importlib.import_module(address.module) if address.module else None
    first = _dataset(task, splits[0], address, seed=0)
    nodes = _nodes(first)
    # The graph's constants show what the code read from elsewhere, such as a lookup table.
    code = describe((steps, module, seqio.__version__), code=True), _constants(nodes)
    vocabulary = task.output_features["targets"].vocabulary
    yield Outline(
      name=task.name,
      shards={split: _shard_count(task, split) for split in splits},
      versions={split: digest(code, _describe_source(task.source, split)) for split in splits},
      noisy=_is_noisy(nodes, _nodes(_rows(task.source, splits[0], None))),
      is_corpus=as_text and "inputs" not in first.element_spec,
      labels=getattr(task.postprocessor, "keywords", {}).get("label_classes"),
      has_metrics=bool(task.metric_fns),
      source_ids=None if as_text else {_PROBE: [int(i) for i in vocabulary.encode(_PROBE)]},
    )


def examples(
  address: Address, split: str, shard: int, seed: int = 0
) -> Iterator[Example | TokenExample]:
  task = _find(address)
  as_text = _steps(task)[1]
  for row in _dataset(task, split, address, seed, shard).as_numpy_iterator():
    if not as_text:
      yield TokenExample(row.get("inputs", np.zeros(0)).tolist(), row["targets"].tolist())
    elif "inputs" in row:
      yield Example([row["inputs"].decode()], [row["targets"].decode()])
    else:
      yield Example([row["targets"].decode()])


def rates(address: Address, sizes: Mapping[str, int]) -> Iterator[dict[str, float]]:
  """The mixture's own rates. Its tasks report the sizes that the store counted."""
  mixture = _find(address)
  if isinstance(mixture, seqio.Task):
    yield {mixture.name: 1.0}
    return
  with contextlib.ExitStack() as stack:
    for task in mixture.tasks:
      size = sizes.get(task.name, 0)
      stack.enter_context(mock.patch.object(task, "num_input_examples", return_value=size))
    weights = {task.name: mixture.get_rate(task) for task in mixture.tasks if task.name in sizes}
  yield weights


def score(
  address: Address,
  split: str,
  indices: Sequence[int],
  predictions: Sequence[str],
  scores: Sequence[float],
) -> Iterator[dict[str, float]]:
  """The task's own postprocessor and metric functions, on the examples at `indices`."""
  task = _find(address)
  rows = [
    row
    for shard in range(_shard_count(task, split))
    for row in _dataset(task, split, address, 0, shard).as_numpy_iterator()
    if len(row["targets"].decode().strip() if isinstance(row["targets"], bytes) else row["targets"])
  ]
  rows = [_as_seqio_shows_it(task, rows[index]) for index in indices]
  targets = [
    task.postprocess_fn(row["targets_pretokenized"].decode(), example=row, is_target=True)
    for row in rows
  ]
  outputs = {
    "scores": list(scores),
    "predictions": [
      task.postprocess_fn(prediction, example=row, is_target=False)
      for row, prediction in zip(rows, predictions, strict=True)
    ],
  }
  results: dict[str, Any] = {}
  for metric in task.metric_fns:
    output = "scores" if "scores" in inspect.signature(metric).parameters else "predictions"
    results |= metric(targets, outputs[output])
  numbers = {name: getattr(value, "value", value) for name, value in results.items()}
  yield {name: float(value) for name, value in numbers.items() if isinstance(value, Real)}


def _as_seqio_shows_it(task: seqio.Task, row: dict[str, Any]) -> dict[str, Any]:
  for name in task.output_features:
    if isinstance(row.get(name), bytes):
      row.setdefault(f"{name}_pretokenized", row[name])
  if "targets_pretokenized" not in row:
    feature = task.output_features["targets"]
    row["targets_pretokenized"] = feature.vocabulary.decode(row["targets"].tolist()).encode()
  return row


def _find(address: Address) -> Any:
  if address.module:
    try:
      importlib.import_module(address.module)
    except ModuleNotFoundError as error:
      raise UserError(f"Cannot import {address.module}: {error}. Check PYTHONPATH.") from error
  names = [*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()]
  if address.name not in names:
    hint = suggest(address.name, names) or "Import the module that registers it."
    raise UserError(f"No seqio task or mixture is named {address.name!r}. {hint}")
  return seqio.get_mixture_or_task(address.name)


def _steps(task: seqio.Task) -> tuple[list[Callable[..., Any]], bool]:
  """The preprocessors to run, and whether they stop at text, for the model's own tokenizer."""
  steps = [s for s in task.preprocessors if not isinstance(s, seqio.CacheDatasetPlaceholder)]
  for index, step in enumerate(steps):
    if step in _TOKENISERS and all(later in _ENDINGS for later in steps[index + 1 :]):
      return steps[:index], True
  return steps, False


def _shard_count(task: seqio.Task, split: str) -> int:
  if count := len(task.source.list_shards(split)):
    return count
  raise UserError(f"The {split} split of {task.name} matches no file: {task.source}.")


def _rows(source: seqio.DataSource, split: str, shard: seqio.ShardInfo | None) -> tf.data.Dataset:
  tf.random.set_seed(0)
  return source.get_dataset(split=split, shuffle=False, shard_info=shard)


def _dataset(
  task: seqio.Task, split: str, address: Address, seed: int, shard: int = 0
) -> tf.data.Dataset:
  tf.config.experimental.enable_op_determinism()
  dataset = _rows(task.source, split, seqio.ShardInfo(shard, _shard_count(task, split)))
  for set_seed in (tf.random.set_seed, np.random.seed, random.seed):
    set_seed(seed)
  with seqio.utils.map_seed_manager(seed):
    for step in _steps(task)[0]:
      dataset = seqio.utils.add_kwargs_to_transform(
        step, sequence_length=dict(address.sequence_length), output_features=task.output_features
      )(dataset)
  return dataset


def _is_noisy(nodes: Sequence[Any], source_nodes: Sequence[Any]) -> bool:
  added = collections.Counter(node.op for node in nodes)
  added -= collections.Counter(node.op for node in source_nodes)
  return any(word in name for name in added for word in ("Random", "Shuffle", "PyFunc"))


def _constants(nodes: Sequence[Any]) -> list[str]:
  values = (node.attr["value"].SerializeToString() for node in nodes if node.op == "Const")
  return sorted({hashlib.sha256(value).hexdigest() for value in values})


def _nodes(dataset: tf.data.Dataset) -> list[Any]:
  variant = tf.data.experimental.to_variant(dataset)
  serialised = tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=1)
  graph = tf.compat.v1.GraphDef.FromString(serialised.numpy())
  return [*graph.node, *(node for body in graph.library.function for node in body.node_def)]


def _describe_source(source: seqio.DataSource, split: str) -> Any:
  if isinstance(source, seqio.FileDataSource):
    files = [as_path(file) for file in source.list_shards(split)]
    return describe_files(files), describe(vars(source), code=True)
  if isinstance(source, seqio.TfdsDataSource):
    parts = source.tfds_dataset.files(split)
    files = [as_path(part.filename) for part in parts]
    return describe_files(files), [(part.skip, part.take) for part in parts]
  # A function may read anything, so only its output shows a change.
  content = hashlib.sha256()
  for row in _rows(source, split, None).as_numpy_iterator():
    content.update(pickle.dumps(tf.nest.map_structure(lambda x: np.asarray(x).tolist(), row)))
  return content.hexdigest()
