"""A seqio mixture of span corruption, GLUE and translation, written as a user would write it.

MRPC comes from TFDS and translation from tlx's catalog. Run this file once to make a TFDS copy of
MRPC from its original files, in `TFDS_DATA_DIR`; `tfds build glue/mrpc` makes one too.
"""

import functools
import os

import seqio
import tensorflow as tf
import tensorflow_datasets as tfds
from sklearn.metrics import accuracy_score, f1_score

from tlx import data
from tlx.data import seqio_registry

TFDS_DIR = os.environ["TFDS_DATA_DIR"]
LABELS = ["not_equivalent", "equivalent"]


@seqio.map_over_dataset
def to_text(row):
  parts = ["mrpc sentence1:", row["sentence1"], "sentence2:", row["sentence2"]]
  return {"inputs": tf.strings.join(parts, " "), "targets": tf.constant(LABELS)[row["label"]]}


def to_class(text, label_classes, **_):
  return label_classes.index(text)


def scores(targets, predictions):
  return {"accuracy": accuracy_score(targets, predictions), "f1": f1_score(targets, predictions)}


seqio.TaskRegistry.add(
  "mrpc_tfds",
  seqio.TfdsDataSource("glue/mrpc:2.0.0", TFDS_DIR, ["train", "validation"], read_only=True),
  seqio_registry.features(),
  [to_text, seqio.preprocessors.tokenize, seqio.preprocessors.append_eos],
  postprocess_fn=functools.partial(to_class, label_classes=LABELS),
  metric_fns=[scores],
)
for name in ("wikitext2", "sst2", "multi30k_en_de"):
  seqio_registry.register(data.builtin(name, source="files"))
seqio.MixtureRegistry.add(
  "corruption_glue_translation",
  ["wikitext2", "sst2", "mrpc_tfds", "multi30k_en_de"],
  default_rate=functools.partial(seqio.mixing_rate_num_examples, temperature=2),
)


def build_tfds_copy():
  def rows(split):
    (shard,) = data.builtin("mrpc", source="files").source(split)
    records = list(shard.read())
    return tf.data.Dataset.from_tensor_slices({k: [r[k] for r in records] for k in records[0]})

  tfds.core.utils.gcs_utils._is_gcs_disabled = True  # all that is needed is local
  text, label = tfds.features.Text(), tfds.features.ClassLabel(names=LABELS)
  features = tfds.features.FeaturesDict({"sentence1": text, "sentence2": text, "label": label})
  splits = {split: rows(split) for split in ("train", "validation")}
  tfds.dataset_builders.store_as_tfds_dataset(
    "glue", "2.0.0", features, splits, config="mrpc", data_dir=TFDS_DIR
  )


if __name__ == "__main__":
  build_tfds_copy()
