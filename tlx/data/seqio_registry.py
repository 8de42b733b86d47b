"""Registers tlx's tasks with seqio, so that users' mixtures and other tools can name them.

Importing this module imports TensorFlow.
"""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from tlx.data.examples import Example
from tlx.data.tasks import Task
from tlx.models import huggingface
from tlx.models.tokenizer import Tokenizer

_DEFAULT_MODEL = "google-t5/t5-small"


@functools.cache
def _folder(model: str) -> Path:
  return huggingface.locate(model, weights=False)


def features(model: str = _DEFAULT_MODEL) -> dict[str, seqio.Feature]:
  """seqio's output features for a model's SentencePiece vocabulary."""
  vocabulary = seqio.SentencePieceVocabulary(str(_folder(model) / "spiece.model"), extra_ids=100)
  return {"inputs": seqio.Feature(vocabulary, required=False), "targets": seqio.Feature(vocabulary)}


def register(task: Task, model: str = _DEFAULT_MODEL) -> seqio.Task:
  """Adds `task` to `seqio.TaskRegistry` under its name.

  seqio's own `get_dataset` works on the result. When tlx trains on it, it reads `task` directly.
  """

  def texts(split: str) -> Iterator[dict[str, str]]:
    for shard in task.source(split):
      for example in map(task.parse, shard.read()):
        assert isinstance(example, Example)
        if task.objective:
          yield {"targets": task.template(example.texts)}
        elif example.answers:
          yield {"inputs": task.template(example.texts), "targets": example.answers[0]}

  def dataset(split: str, shuffle_files: bool, seed: int | None = None) -> tf.data.Dataset:
    names = ["targets"] if task.objective else ["inputs", "targets"]
    signature = dict.fromkeys(names, tf.TensorSpec((), tf.string))
    return tf.data.Dataset.from_generator(lambda: texts(split), output_signature=signature)

  def corrupt(dataset: tf.data.Dataset, sequence_length: Mapping[str, int]) -> tf.data.Dataset:
    objective, tokenizer = task.objective, Tokenizer(_folder(model))
    assert objective is not None

    def apply(tokens: np.ndarray, seed: np.ndarray) -> list[np.ndarray]:
      rng = np.random.default_rng(seed.astype(np.uint32))
      return [side.values for side in objective(tokens[None], rng, tokenizer)]

    @seqio.map_over_dataset(num_seeds=1)
    def each(tokens: tf.Tensor, seed: tf.Tensor) -> dict[str, Any]:
      inputs, targets = tf.numpy_function(apply, [tokens, seed], [tf.int32, tf.int32])
      return {"inputs": tf.reshape(inputs, [-1]), "targets": tf.reshape(targets, [-1])}

    tokens = dataset.map(lambda row: row["targets"]).unbatch()
    windows = tokens.batch(objective.window(sequence_length["inputs"]))
    return each(windows.filter(lambda window: tf.size(window) > 1))

  splits = [split for split in ("train", "validation", "test") if task.source(split)]
  registered = seqio.TaskRegistry.add(
    task.name,
    seqio.FunctionDataSource(dataset, splits),
    features(model),
    [seqio.preprocessors.tokenize, corrupt if task.objective else seqio.preprocessors.append_eos],
  )
  registered.native = task
  return registered
