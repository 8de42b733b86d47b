"""Embedding, prompting, filling and perplexity, each against a plain forward pass."""

import dataclasses
import json

import jax
import numpy as np
import pyarrow.parquet
import pytest

import tlx
from tests.families import WORDS, tiny_model
from tests.helpers import assert_close, write_csv
from tlx import cli
from tlx.core import marks
from tlx.core.errors import UserError
from tlx.data import Example
from tlx.inference.prompting import Prompt
from tlx.models import Template

RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(WORDS, n)) for n in RNG.integers(1, 40, 50)]


def log_chances(model, *texts):
  return np.asarray(jax.nn.log_softmax(jax.jit(model.apply)(model.params, model.tokenize(*texts))))


@pytest.mark.parametrize(
  ("name", "pooling"), [("bert", "mean"), ("bert", "max"), ("llama", "last"), ("t5", "first")]
)
def test_packed_embeddings_are_each_texts_own(name, pooling, monkeypatch):
  for constant, value in {"_TOKENS_AT_ONCE": 64, "_WIDTH": 32, "_WORTH_COMPILING": 0}.items():
    monkeypatch.setattr(f"tlx.inference.rows.{constant}", value)
  model = tiny_model(name)
  ids, real = model.tokenizer.encode(TEXTS).pad(len(TEXTS), 64)
  states = jax.jit(lambda *arrays: model.network.run("encode", *arrays)[0])(model.params, ids, real)
  pool = {"mean": np.mean, "max": np.max, "first": lambda x, _: x[0], "last": lambda x, _: x[-1]}
  expected = [
    pool[pooling](own[mask > 0], 0) for own, mask in zip(np.asarray(states), real, strict=True)
  ]
  assert_close(tlx.embed(model, TEXTS, pooling=pooling), np.array(expected))


def test_embed_writes_either_format_in_parts_and_spares_existing_files(
  folder_of, tmp_path, monkeypatch
):
  monkeypatch.setattr("tlx.api.asking.ROWS_AT_ONCE", 8)
  file = write_csv(tmp_path / "rows.csv", [("text",), *zip(TEXTS[:11], strict=True)])
  for out in ("a.npy", "a.parquet"):
    options = ["--input", "text", "--layers", "0,-1", "--normalize", "--out", tmp_path / out]
    cli.main(list(map(str, ["embed", folder_of("bert"), file, *options])))
  vectors, table = np.load(tmp_path / "a.npy"), pyarrow.parquet.read_table(tmp_path / "a.parquet")
  both = np.hstack([tlx.embed(tiny_model("bert"), TEXTS[:11], layers=layer) for layer in (0, 2)])
  assert_close(vectors, both / np.linalg.norm(both, axis=1, keepdims=True))
  assert table.to_pydict() == {"text": TEXTS[:11], "embedding": vectors.tolist()}
  with pytest.raises(UserError, match="must be a new file"):
    tlx.embed_file(folder_of("bert"), file, input="text", out=tmp_path / "a.npy")
  with pytest.raises(UserError, match="run from 0, its embedding, to 2"):
    tlx.embed(tiny_model("bert"), ["a"], layers=3)


@pytest.mark.parametrize(("window", "stride"), [(16, 5), (16, 16), (128, 64)])
def test_perplexity_scores_each_token_once_with_its_windows_context(tmp_path, window, stride):
  model = tiny_model("gpt2")
  model = dataclasses.replace(model, usage=dataclasses.replace(model.usage, input_length=window))
  (tmp_path / "a.txt").write_text(text := "the film was good\n\nno xy\n" * 3)
  ids, nats, reached = model.tokenizer.encode([text]).values, [], 1
  apply = jax.jit(model.apply)
  for start in range(0, len(ids), stride):
    own = ids[start : start + window]
    real = (np.arange(1, window) < len(own))[None].astype(int)
    batch = {
      "inputs": own[None, :1],
      "input_segments": np.ones((1, 1), int),
      "target_segments": real,
    }
    logits = apply(model.params, batch | {"targets": np.resize(own, window)[None, 1:]})
    chances = np.asarray(jax.nn.log_softmax(logits))[0, np.arange(len(own) - 1), own[1:]]
    nats += list(-chances[max(reached - start - 1, 0) :])
    if (reached := start + len(own)) == len(ids):
      break
  found = tlx.eval(model, text=tmp_path / "a.txt", stride=stride)
  assert found["tokens"] == len(nats)
  assert found["perplexity"] == pytest.approx(np.exp(np.mean(nats)), rel=1e-4)


def test_a_decoder_scores_labels_as_the_continuation_of_its_shots_and_prompt(
  folder_of, tmp_path, capsys
):
  model, words = tiny_model("gpt2"), ["good", "bad film"]
  texts = [f"a: no\nit was bad film\n\na: {{0}} yes\nit was {word}" for word in words]
  chances, ids = log_chances(model, texts), model.tokenizer.encode(texts)
  expected = [
    chances[n, np.arange(len(own) - 1), own[1:]][-1 - n :].sum() for n, own in enumerate(ids)
  ]
  found = tlx.score(model, ["{0} yes"], words, prompt="a: {}\nit was", shots=[("no", "bad film")])
  assert_close(found[0], np.array(expected))

  shots = write_csv(tmp_path / "shots.csv", [("text", "y"), ("no", "0")])
  rows = write_csv(tmp_path / "rows.csv", [("text", "y"), ("{0} yes", "1")])
  options = ["--input", "text", "--target", "y", "--shots", shots, "--prompt", "a: {text}\\nit was"]
  options += ["--label", "1=good", "--label", "0=bad film"]
  cli.main(list(map(str, ["predict", folder_of("gpt2"), rows, *options])))
  cli.main(list(map(str, ["eval", folder_of("gpt2"), "--data", rows, *options])))
  row, scores = map(json.loads, capsys.readouterr().out.splitlines())
  assert row["prediction"] == "10"[np.argmax(expected)]
  assert scores["accuracy"] == (row["prediction"] == "1")


def test_an_encoder_scores_labels_at_masks_and_fills_blanks():
  model = tiny_model("bert")
  chances = log_chances(model, ["no film was [MASK].", "no film was [MASK] [MASK]."])
  good, bad, film = model.tokenizer.encode(["good bad film"], special_tokens=False).values
  found = tlx.score(model, ["no film"], ["good", "bad film"], prompt="{} was {label}.")
  assert_close(found[0], np.array([chances[0, 4, good], chances[1, 4, bad] + chances[1, 5, film]]))

  short, none, long = tlx.fill(model, ["no film was ___.", "a_b", "yes [MASK] " * 200], top=2)
  assert [each["probability"] for each in short.blanks[0]] == pytest.approx(
    np.exp(np.sort(chances[0, 4])[::-1][:2]), abs=1e-5
  )
  assert short.text == f"no film was {short.blanks[0][0]['text']}."
  assert none == ("a_b", [])
  assert len(long.blanks) == 200


def test_a_long_prompt_loses_its_start_and_leaves_room_for_the_answer(log):
  model, text = tiny_model("gpt2"), "a" + " the film" * 100 + " was"
  kept = model.tokenizer.decode([marks.ids(model.tokenizer.encode([text]).values[-120:])])[0]
  assert tlx.predict(model, [text], max_new_tokens=10) == tlx.predict(
    model, ["a" + kept], max_new_tokens=10
  )
  assert "to leave room for their answers" in log.text
  with pytest.raises(UserError, match="130 positions"):
    tlx.predict(model, ["a"], max_new_tokens=130)


@pytest.mark.parametrize(
  ("pattern", "message"),
  [
    ("{text.__class__}", "only these can be filled"),
    ("{text", "Cannot read the prompt"),
    ("a {label}", "no place for the input"),
  ],
)
def test_a_prompt_can_only_place_texts(pattern, message):
  with pytest.raises(UserError, match=message):
    Prompt(Template(), pattern, ["text"], [Example(["a"], ["b"])]).around(["x"])
