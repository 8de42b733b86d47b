import collections
import dataclasses

import numpy as np
import pytest

import tlx
from tests.helpers import sentiment_rows, write_csv
from tlx import data, models, training
from tlx.core.errors import UserError
from tlx.runs import Run
from tlx.runs.kinds import make_job


@pytest.fixture
def task(reviews, tmp_path):
  held_out = write_csv(tmp_path / "dev.csv", [("text", "label"), *sentiment_rows(20, seed=1)])
  return data.table_task(reviews, "text", "label", held_out)


def test_a_corpus_made_of_a_task_has_its_training_inputs_and_no_labels(task):
  rows = list(data.unlabelled(task).rows("train"))
  assert rows == [data.Example([f"{row.texts[0]}\n"]) for row in task.rows("train")]


def test_a_few_examples_of_each_label(task):
  first, second = (list(data.few(task, 3, seed).rows("train")) for seed in range(2))
  assert collections.Counter(row.answers[0] for row in first) == {"Yes": 3, "no": 3}
  assert first != second and all(row in list(task.rows("train")) for row in first)
  with pytest.raises(UserError, match="too few examples"):
    list(data.few(task, 60).rows("train"))


def test_one_head_scores_tasks_that_it_never_trains_on(task, shallow, tmp_path):
  path = write_csv(
    tmp_path / "other.csv", [("text", "label"), *[("zzz", "NO"), ("qqq", "yes")] * 3]
  )
  other = data.held_out(data.table_task(path, "text", "label", path, name="other"))
  job = make_job(Run(data.Mixture([other, task]), str(shallow("bert")), batch_size=16))
  texts = [
    text for step in range(8) for text in job.tokenizer.decode(job.batches.examples(step).inputs)
  ]
  assert len(texts) == 128 and all(text.startswith("the film") for text in texts)
  assert job.evaluate(job.first_state().params)["other/accuracy"] in (0, 0.5, 1)


@pytest.mark.slow
def test_a_denoisers_features_serve_a_linear_classifier(task, tmp_path):
  words, network = data.bag_of_words(task, size=7), models.Perceptron((16,))
  pool = words.read("train", data.Layout())
  assert pool.inputs.shape == (64, 7) and (pool.inputs > 0).sum(axis=1).min() >= 5
  run = Run(data.denoising(words, 0.3), network=network, steps=60, learning_rate=0.05)
  denoiser = tlx.train(run, tmp_path / "denoiser")
  logits, clean = (
    tlx.load(denoiser).outputs(inputs := words.read("validation", None).inputs),
    inputs / 255,
  )
  expected = np.mean(np.sum(np.logaddexp(0, logits) - clean * logits, axis=1))
  assert denoiser.metrics["loss"] == pytest.approx(expected, rel=1e-3) and expected < 1
  linear = Run(
    words, str(denoiser.folder), network=network, frozen_features=training.LinearFit([0.01])
  )
  result = tlx.train(linear, tmp_path / "linear")
  assert result.metrics["accuracy"] == 1
  np.testing.assert_array_equal(*(tlx.load(each).features(inputs) for each in (result, denoiser)))
  with pytest.raises(UserError, match="same shape"):
    make_job(dataclasses.replace(linear, network=models.Perceptron((8,))))


def test_amazons_held_out_reviews_are_in_no_training_split(data_dir):
  tasks = data.builtins("amazon")
  trained = {row.texts[0] for task in tasks for row in task.rows("train")}
  for task, repeats in zip(tasks, (5, 14, 16, 9), strict=True):
    held_out = [row.texts[0] for row in task.rows("validation")]
    assert trained.isdisjoint(held_out) and 270 < len(held_out) <= 300 - repeats


def test_the_catalogs_domains_and_languages_have_their_published_sizes(data_dir):
  for name, split, size, labels in (
    ("clinc150_work", "train", 1500, 15),
    ("clinc150_meta", "test", 450, 15),
    ("sib200_zh", "test", 204, 7),
    ("xnli_ur", "validation", 768, 3),
    ("xquad_hi", "validation", 1190, 0),
  ):
    task = data.builtin(name)
    assert (len(list(task.rows(split))), len(task.labels or ())) == (size, labels)
  pools = [data.mnist().read(split, None) for split in ("train", "validation", "test")]
  assert [len(pool.labels) for pool in pools] == [7000, 1000, 2000]
  assert len({image.tobytes() for pool in pools for image in pool.inputs}) == 10_000
