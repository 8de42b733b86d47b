"""A user's module of seqio tasks, over the files in the folder that `USERS_DATA` names."""

import functools
import os

import seqio
import tensorflow as tf
import tensorflow_datasets as tfds

from tlx import data
from tlx.data import seqio_registry

print("Anything may be printed on import.")
tfds.core.utils.gcs_utils._is_gcs_disabled = True
FOLDER = os.environ["USERS_DATA"]
FEATURES = seqio_registry.features()
ENDING = [
  seqio.preprocessors.tokenize,
  seqio.CacheDatasetPlaceholder(),
  seqio.preprocessors.append_eos,
]
LINES = seqio.TextLineDataSource(dict.fromkeys(["train", "validation"], f"{FOLDER}/lines-*.txt"))


@seqio.map_over_dataset
def to_mood(row):
  return {
    "inputs": "mood: " + row["sentence"],
    "targets": tf.constant(["bad", "good"])[row["label"]],
  }


@seqio.map_over_dataset
def to_copy(line):
  return {"inputs": os.environ.get("USERS_PREFIX", "") + line, "targets": line}


@seqio.map_over_dataset(num_seeds=1)
def add_noise(row, seed):
  noise = tf.random.stateless_uniform([3], seed, 100, 30_000, tf.int32)
  return {"inputs": tf.concat([noise, row["inputs"]], 0), "targets": row["targets"]}


def to_class(text, label_classes, **_):
  return label_classes.index(text)


def share_good(targets, predictions):
  return {"good_targets": sum(targets) / len(targets), "answers": len(predictions)}


def mean_score(targets, scores):
  return {"score": sum(scores) / len(scores)}


seqio.TaskRegistry.add(
  "mood",
  seqio.TfdsDataSource("glue/sst2:1.0.0", FOLDER, ["train", "validation"]),
  FEATURES,
  [to_mood, *ENDING],
  postprocess_fn=functools.partial(to_class, label_classes=["bad", "good"]),
  metric_fns=[share_good, mean_score],
)
seqio.TaskRegistry.add("copy", LINES, FEATURES, [to_copy, *ENDING])
seqio.TaskRegistry.add("noisy", LINES, FEATURES, [to_copy, *ENDING[:2], add_noise, ENDING[2]])
seqio_registry.register(data.text_task(f"{FOLDER}/lines-0.txt", name="corpus"))
seqio.MixtureRegistry.add("sized", ["mood", "copy"], default_rate=seqio.mixing_rate_num_examples)
seqio.MixtureRegistry.add("everything", [("sized", 2), ("noisy", 1), ("corpus", 1)])
