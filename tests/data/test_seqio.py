"""These start TensorFlow, always in another process."""

import dataclasses
import json
import sys

import numpy as np
import pytest

import tlx
from tests.data.test_catalog import texts
from tests.helpers import ROOT, TINY, python
from tlx import data, runs
from tlx.core.errors import UserError
from tlx.runs.opening import open_tokenizer

MODULE = "tests.data.users_tasks"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
  folder = tmp_path_factory.mktemp("tfds")
  python(ROOT / "tests/data/make_tfds.py", folder)
  for shard in range(2):
    lines = (f"line {shard} {number} of the text\n" for number in range(12))
    (folder / f"lines-{shard}.txt").write_text("".join(lines))
  with pytest.MonkeyPatch.context() as patch:
    patch.setenv("USERS_DATA", str(folder))
    yield folder


@pytest.fixture(scope="module")
def t5_tokenizer():
  return open_tokenizer("google-t5/t5-small")


@pytest.mark.slow
def test_built_in_tasks_read_tfds(folder, tokenizer):
  def read(name, split="validation"):
    return sorted(texts(data.builtin(name, source="tfds", data_dir=folder), split))

  assert read("sst2")[:2] == [
    ("sst2 sentence: film 0 was bad", ["negative"]),
    ("sst2 sentence: film 1 was good", ["positive"]),
  ]
  assert [answers for _, answers in read("sst2", "test")] == [[]] * 8
  assert read("squad") == [("question: Who ? context: Me .", ["Me", "I"])] * 2
  assert read("wmt_en_de") == [("translate English to German: Nice.", ["Schön."])] * 2
  assert read("multirc") == [("multirc question: Q? answer: B paragraph: A.", ["True", "3/7"])] * 2
  record = "record query: Q entities: A, B passage: P"
  assert read("record", "train") == [(record, ["A"])] * 2 + [(record, ["B"])] * 2
  assert "tensorflow" not in sys.modules


def test_a_filled_store_needs_no_tensorflow(folder, tokenizer, monkeypatch):
  def size():
    task = data.builtin("sst2", source="tfds", data_dir=folder)
    return data.Split(task, "train", tokenizer, data.Lengths()).size

  assert size() == 8
  data.worker.stop()
  monkeypatch.setattr("subprocess.Popen", None)
  assert size() == 8


@pytest.mark.slow
def test_a_users_mixture_trains_with_its_own_rates_noise_and_metrics(
  folder, t5_tokenizer, tokenizer, tmp_path
):
  mixture = data.seqio_mixture("everything", MODULE)
  batches = data.Batches(mixture, t5_tokenizer, batch_size=8, lengths=data.Lengths(32))
  shares = {"mood": 8 / 32 / 2, "copy": 24 / 32 / 2, "noisy": 1 / 4, "corpus": 1 / 4}
  assert batches.shares == pytest.approx(shares)

  noisy = batches.splits["noisy"]
  first, second = (noisy.shuffled(start, 24) for start in (0, 24))
  assert sorted(map(tuple, first.targets)) == sorted(map(tuple, second.targets))
  assert {tuple(row[:3]) for row in first.inputs}.isdisjoint(
    tuple(row[:3]) for row in second.inputs
  )
  again = data.Split(noisy.task, "train", t5_tokenizer, data.Lengths(32)).shuffled(24, 24)
  np.testing.assert_array_equal(again.inputs.values, second.inputs.values)
  assert not batches.splits["copy"].noisy
  with pytest.raises(UserError, match="vocabulary that is not the model's"):
    data.Split(noisy.task, "train", tokenizer, data.Lengths())

  architecture = dataclasses.replace(TINY, vocab_size=32128)
  run = runs.Run(mixture, architecture=architecture, steps=2, batch_size=8, input_length=32)
  metrics = tlx.train(run, tmp_path).metrics
  assert (metrics["mood/good_targets"], metrics["mood/answers"]) == (0.5, 8)
  assert metrics["mood/score"] == pytest.approx(-2 * metrics["mood/loss"])  # a word and the end
  assert {"copy/loss", "noisy/loss"} < metrics.keys()
  assert "tensorflow" not in sys.modules


@pytest.mark.slow
def test_changed_preprocessing_refills_the_store(folder, t5_tokenizer, monkeypatch, log):
  def first_input():
    (task,) = data.seqio_mixture("copy", MODULE).tasks
    split = data.Split(task, "train", t5_tokenizer, data.Lengths())
    return t5_tokenizer.decode(split.take(np.array([0])).inputs)

  assert first_input() == ["line 0 0 of the text"]
  log.clear()
  assert first_input() == ["line 0 0 of the text"]
  assert "Tokenising" not in log.text
  monkeypatch.setenv("USERS_PREFIX", "copy: ")
  assert first_input() == ["copy: line 0 0 of the text"]


@pytest.mark.slow
def test_tasks_imported_in_this_process_work_in_tlx_and_in_seqio(folder):
  script = f"""
import json, seqio, {MODULE}
from tlx import data
task = seqio.get_mixture_or_task("corpus")
rows = task.get_dataset({{"inputs": 32, "targets": 32}}, shuffle=False)
row = next(rows.as_numpy_iterator())
names = [task.name for task in data.seqio_mixture("sized").tasks]
print(json.dumps([len(row["inputs"]), int(row["targets"][0]), names]))
"""
  assert json.loads(python("-c", script).splitlines()[-1]) == [32, 32099, ["copy", "mood"]]
