"""The released t5-small and the packaged runs, on real data."""

import json

import numpy as np
import pytest

import tlx
from tests.helpers import ROOT, python, write_csv
from tlx import data
from tlx.data.tables import read_columns

pytestmark = pytest.mark.slow
T5_SMALL = "google-t5/t5-small"
INTENTS = ("age_limit", "card_arrival", "exchange_rate", "pin_blocked")


def test_the_untouched_model_scores_as_in_transformers(data_dir):
  assert tlx.eval(T5_SMALL, task="sst2", free=True)["accuracy"] * 872 == pytest.approx(782, abs=2)


def test_banking77_is_learnt_and_the_same_answers_in_transformers(
  data_dir, tmp_path, ask_transformers
):
  files = {}
  for name in ("train", "test"):
    rows = list(read_columns(data_dir / f"banking77/{name}.csv", ["text", "category"]))
    chosen = [row for row in rows if row[1] in INTENTS]
    files[name] = write_csv(tmp_path / f"{name}.csv", [("text", "category"), *chosen])
  options = ["--input", "text", "--target", "category", "--steps", "16", "--batch-size", "16"]
  run, options = tmp_path / "run", [*options, "--train", files["train"], "--eval", files["test"]]
  output = python("-m", "tlx", "finetune", T5_SMALL, "--out", run, *options)
  print(output)
  assert json.loads(output)["accuracy"] >= 0.8

  texts = [text for (text,) in read_columns(files["test"], ["text"])][::8]
  exported = tlx.export(run, tmp_path / "exported")
  theirs = ask_transformers(exported, sentences=texts, beams=[1], max_new_tokens=32)["beams/1"]
  model = tlx.load(run)
  assert tlx.predict(model, texts, free=True) == theirs.tolist()
  is_label = np.isin(theirs, model.usage.labels)
  assert is_label.mean() > 0.95
  np.testing.assert_array_equal(np.array(tlx.predict(model, texts))[is_label], theirs[is_label])


def test_a_tiny_t5_learns_more_than_token_frequencies(data_dir, tmp_path):
  # Over T5's own vocabulary, the output layer would be most of the work.
  tlx.vocab(data_dir / "wikitext-2/wiki.test.tokens.gz", out=tmp_path / "words", size=1000)
  small = [f"Run.model = {str(tmp_path / 'words')!r}", "T5.vocab_size = 1000"]
  run = tlx.train("runs/pretrain.gin", tmp_path / "run", small, steps=550, batch_size=8)
  tokenizer = tlx.load(run).tokenizer
  split = data.Split(data.builtin("wikitext2"), "validation", tokenizer, data.Lengths(128))
  targets = split.take(np.arange(split.size)).targets.values
  _, counts = np.unique(
    targets[~np.isin(targets, [*tokenizer.sentinel_ids, tokenizer.eos_id])], return_counts=True
  )
  # The entropy of these very tokens, which no unigram model can beat.
  entropy = -np.sum(counts * np.log(counts / counts.sum())) / counts.sum()
  print(run.metrics, entropy)
  assert run.metrics["text_token_loss"] < entropy


def test_a_seqio_mixture_with_a_tfds_source_reports_each_task(data_dir, tmp_path, monkeypatch):
  folder = ROOT / "experiments/seqio_mixture"
  monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
  python(folder / "mixture_tasks.py")
  metrics = tlx.train(folder / "run.gin", tmp_path / "run", steps=1, eval_examples=32).metrics
  print(metrics)
  assert metrics["sst2/accuracy"] > 0.8
  assert metrics["mrpc_tfds/f1"] > 0.8
  assert metrics["multi30k_en_de/bleu"] > 25
  assert metrics["wikitext2/text_token_loss"] < 5
