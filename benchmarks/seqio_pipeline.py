"""The peer: span corruption as a seqio mixture on tf.data, with every map in parallel."""

import time
from pathlib import Path

import huggingface_hub
import seqio
import tensorflow as tf

WINDOW, NOISE, SPANS, LENGTHS = 568, 85, 28, {"inputs": 512, "targets": 114}


def random_parts(total):
  cuts = tf.sort(tf.random.shuffle(tf.range(1, total))[: SPANS - 1])
  return tf.concat([cuts, [total]], 0) - tf.concat([[0], cuts], 0)


def corrupt(tokens):
  runs = tf.reshape(tf.stack([random_parts(WINDOW - NOISE), random_parts(NOISE)], 1), [-1])
  run = tf.repeat(tf.range(2 * SPANS), runs)
  is_first = run != tf.concat([[-1], run[:-1]], 0)

  def with_sentinels(is_hidden):
    return tf.where(is_hidden, 32099 - run // 2, tokens)[~is_hidden | is_first]

  return {"inputs": with_sentinels(run % 2 == 1), "targets": with_sentinels(run % 2 == 0)}


def span_corruption(dataset):
  joined = dataset.map(lambda row: row["targets"]).ragged_batch(1024).map(lambda rows: rows.values)
  windows = joined.rebatch(WINDOW, drop_remainder=True)
  return windows.map(corrupt, num_parallel_calls=tf.data.AUTOTUNE)


def tokens_per_second(model, files, batch_size):
  """Over one epoch, leaving out the time to import TensorFlow and build the graph."""
  vocabulary = seqio.SentencePieceVocabulary(
    huggingface_hub.hf_hub_download(model, "spiece.model"), 100
  )
  for file in files:
    seqio.TaskRegistry.add(
      Path(file).stem,
      seqio.TextLineDataSource({"train": file}),
      preprocessors=[
        seqio.map_over_dataset(lambda line: {"targets": line}),
        seqio.preprocessors.tokenize,
        span_corruption,
        seqio.preprocessors.append_eos_after_trim,
      ],
      output_features=dict.fromkeys(LENGTHS, seqio.Feature(vocabulary)),
    )
  seqio.MixtureRegistry.add(
    "both", [(Path(file).stem, Path(file).stat().st_size) for file in files]
  )
  converter = seqio.EncDecFeatureConverter(pack=False)  # every row is full already
  dataset = seqio.get_dataset("both", LENGTHS, converter, shuffle=True, num_epochs=1, verbose=False)
  dataset = dataset.batch(batch_size).prefetch(tf.data.AUTOTUNE)
  start = time.perf_counter()
  rows = sum(len(batch["encoder_input_tokens"]) for batch in dataset)
  return rows * sum(LENGTHS.values()) / (time.perf_counter() - start)
