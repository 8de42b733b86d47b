"""The released checkpoints against `transformers`: from its saved outputs, and live."""

import dataclasses
import itertools
import json
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import tlx
from tests.cases import slow_except
from tests.helpers import TINY, assert_close, random_model
from tlx.core import selectors

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def logits_and_gradients(model, inputs, targets):
  """Gradients have the names and layout that `transformers` gives them."""
  batch = model.tokenize(inputs, targets)
  real = batch["target_segments"] > 0

  def loss(params):
    logits = model.apply(params, batch)[real]
    nats = optax.softmax_cross_entropy_with_integer_labels(logits, batch["targets"][real])
    return nats.mean(), logits

  grads, logits = jax.jit(jax.grad(loss, has_aux=True))(model.params)
  grads, table = selectors.flatten(jax.device_get(grads)), model.architecture.weight_table()
  return logits, {
    t.name: grads[path].T if t.transposed else grads[path] for path, t in table.items()
  }


@pytest.mark.parametrize("name", slow_except(REFERENCE["models"], "google-t5/t5-small"))
def test_ids_logits_gradients_and_answers_match_the_saved_outputs(name):
  model, expected = tlx.load(name), REFERENCE["models"][name]
  assert [row.tolist() for row in model.tokenizer.encode(REFERENCE["awkward"])] == expected["ids"]
  logits, grads = logits_and_gradients(model, REFERENCE["inputs"], REFERENCE["targets"])
  np.testing.assert_allclose(logits[:, ::8000], expected["logits"], atol=1e-3)
  norms = {key: np.linalg.norm(grads[key].astype(float)) for key in expected["gradient_norms"]}
  assert norms == pytest.approx(expected["gradient_norms"], rel=1e-3)
  for beams, texts in expected["beams"].items():
    assert tlx.predict(model, REFERENCE["inputs"], beams=int(beams), max_new_tokens=24) == texts


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_real_sentences(ask_transformers, data_dir, name):
  english, german = (
    (data_dir / f"wmt_en_de/newstest2014.{language}").read_text().split("\n")[:16]
    for language in ("en", "de")
  )
  inputs = [f"translate English to German: {line}" for line in english]
  expected = ask_transformers(name, inputs=inputs, targets=german, sentences=inputs[:8])
  model = tlx.load(name)
  logits, grads = logits_and_gradients(model, inputs, german)
  print("Largest difference in logits:", np.abs(logits - expected["logits"]).max())
  np.testing.assert_allclose(logits, expected["logits"], rtol=0, atol=1e-3)
  theirs = {key: expected[f"grad/{key}"] for key in grads}
  errors = [np.abs(grads[key] - own).max() / np.abs(own).max() for key, own in theirs.items()]
  # In float32 a few tensors, on either side, are over 1e-3 from their values in float64.
  assert np.median(errors) < 5e-4 and max(errors) < 1e-2
  for beams in (1, 4):
    answers = tlx.predict(model, inputs[:8], beams=beams, max_new_tokens=40)
    assert answers == expected[f"beams/{beams}"].tolist()


@pytest.mark.slow
def test_transformers_reads_any_sharded_export(ask_jobs, tokenizer, tmp_path):
  texts, jobs, ours = {"inputs": ["the film", "was good"], "targets": ["yes", "no no"]}, [], []
  for tie_head, scale_output in itertools.product([False, True], repeat=2):
    architecture = dataclasses.replace(
      TINY, gated=True, activation="gelu_new", tie_head=tie_head, scale_output=scale_output
    )
    model = random_model(architecture, tokenizer)
    folder = tlx.export(model, tmp_path / str(len(jobs)), shard_bytes=50_000)
    jobs.append({"job": "logits", "name": folder, **texts})
    batch = model.tokenize(**texts)
    ours.append(jax.jit(model.apply)(model.params, batch)[batch["target_segments"] > 0])
  assert_close(ours, [theirs["logits"] for theirs in ask_jobs(jobs)])
