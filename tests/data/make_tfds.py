"""Writes small TFDS data sets with the real ones' features into the folder given."""

import sys

import tensorflow as tf
import tensorflow_datasets as tfds

TEXT = tfds.features.Text()


def store(folder, name, config, features, **splits):
  features = tfds.features.FeaturesDict(features)
  datasets = {split: tf.data.Dataset.from_tensor_slices(rows) for split, rows in splits.items()}
  tfds.dataset_builders.store_as_tfds_dataset(
    name,
    "1.0.0",
    features,
    datasets,
    config=config,
    data_dir=folder,
    download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2),
  )


def twice(row):
  return {name: twice(each) if isinstance(each, dict) else [each] * 2 for name, each in row.items()}


def main(folder):
  tfds.core.utils.gcs_utils._is_gcs_disabled = True
  label = tfds.features.ClassLabel(names=["negative", "positive"])
  sentences = [f"film {n} was {'good' if n % 2 else 'bad'}" for n in range(8)]
  reviews = {"sentence": sentences, "label": [n % 2 for n in range(8)]}
  hidden = {"sentence": sentences, "label": [-1] * 8}
  store(
    folder,
    "glue",
    "sst2",
    {"sentence": TEXT, "label": label},
    train=reviews,
    validation=reviews,
    test=hidden,
  )
  store(
    folder,
    "squad",
    "v1.1",
    {"question": TEXT, "context": TEXT, "answers": tfds.features.Sequence({"text": TEXT})},
    validation={
      "question": ["Who?"] * 2,
      "context": ["Me."] * 2,
      "answers": {"text": [["Me", "I"]] * 2},
    },
  )
  truth, number = tfds.features.ClassLabel(names=["False", "True"]), tf.int32
  answer = {"paragraph": "<b>A.</b>", "question": "Q?", "answer": "B"}
  places = {"paragraph": 3, "question": 7, "answer": 0}
  store(
    folder,
    "super_glue",
    "multirc",
    dict.fromkeys(answer, TEXT) | {"label": truth, "idx": dict.fromkeys(places, number)},
    validation=twice(answer | {"label": 1, "idx": places}),
  )
  names = tfds.features.Sequence(TEXT)
  store(
    folder,
    "super_glue",
    "record",
    {"passage": TEXT, "query": TEXT, "entities": names, "answers": names},
    train=twice({"passage": "P", "query": "Q", "entities": ["A", "B"], "answers": ["A", "B"]}),
  )
  store(
    folder,
    "wmt_t2t_translate",
    "de-en",
    dict(tfds.features.Translation(["de", "en"]).items()),
    validation={"de": ["Schön."] * 2, "en": ["Nice."] * 2},
  )


if __name__ == "__main__":
  main(sys.argv[1])
