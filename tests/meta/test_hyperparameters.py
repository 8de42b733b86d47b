import functools

import numpy as np
import pytest

import tlx
from tests.helpers import assert_close, sentiment_rows, write_csv
from tests.meta.problems import blobs
from tlx import data, meta, models, runs, tuning
from tlx.core.types import Context


@pytest.mark.slow
def test_example_weights_find_wrong_labels_and_the_model_stays_as_it_was(tmp_path):
  inputs, labels = blobs(2, each=40)
  wrong = np.arange(40) % 4 == 0
  examples = data.labelled_arrays((inputs[::2], labels[::2] ^ wrong), (inputs[1::2], labels[1::2]))
  method = meta.Hyperparameters(meta.InnerLoop(4, 0.1), learn=["examples", "rates"])
  run = runs.Run(
    data.Trials(examples, 4, 20),
    network=models.Perceptron((16,)),
    method=method,
    steps=20,
    batch_size=1,
    learning_rate=0.1,
    eval_examples=2,
    dtype="float32",
  )
  result, start = tlx.train(run, tmp_path / "run"), tlx.load(run)
  params = tlx.load(result).params
  weights = method.values(params)["examples"]
  assert weights[wrong].max() < 1 < weights[~wrong].min()
  assert result.metrics["rate/1"] > 0.1
  assert result.metrics["loss"] < 0.7 * start.evaluate(run.data, count=2)["loss"]
  assert_close(params | {"meta": {}}, start.params | {"meta": {}}, 0)

  episode, loss = run.data.open("train")(0, 0), functools.partial(method.loss, start.base)
  assert meta.check_meta_gradient(loss, params, episode, Context()) < 1e-5


@pytest.mark.slow
def test_a_task_that_contradicts_the_target_loses_its_share(tiny_folder, reviews, tmp_path):
  lies = write_csv(
    tmp_path / "lies.csv", [("x", "y"), *((x, "film film") for x, _ in sentiment_rows(64))]
  )
  tasks = [
    data.table_task(reviews, "text", "label", reviews, name="true"),
    data.table_task(lies, "x", "y", name="false"),
  ]
  run = runs.Run(
    data.Trials(data.Mixture(tasks), 2, 4, 8),
    str(tiny_folder),
    tuner=tuning.LoRA(2, 2, ["*/query/kernel", "*/value/kernel"]),
    method=meta.Hyperparameters(meta.InnerLoop(2, 0.01), learn=["tasks"]),
    steps=10,
    batch_size=1,
    learning_rate=0.2,
    eval_examples=2,
  )
  metrics = tlx.train(run, tmp_path / "run").metrics
  assert metrics["share/true"] > 0.7
  assert metrics["share/true"] + metrics["share/false"] == pytest.approx(1)


def test_a_convolutional_network_takes_trials():
  images = data.labelled_arrays(*[blobs(2, shape=(6, 6))] * 2)
  run = runs.Run(
    data.Trials(images, 3, 4), network=models.ConvNet(2, 1), method=meta.Hyperparameters()
  )
  assert tlx.inspect(run).shapes["support/inputs"] == (3, 4, 6, 6)
