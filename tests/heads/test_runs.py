"""Each head learns from a user's file, and answers through `predict` and `eval`."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import tlx
from tests.cases import slow_except
from tests.helpers import assert_close, sentiment_rows, weights, write_csv
from tlx import cli, training
from tlx.core.errors import UserError

RNG = np.random.default_rng(0)
MOODS = RNG.choice(["good", "bad"], 64).tolist()
QUICK = {"steps": 60, "batch_size": 16, "learning_rate": 0.01, "dropout": 0.0, "dtype": "float32"}


def table(path, columns, rows):
  write_csv(path := path / "rows.csv", [(*columns, "target"), *rows])
  return {"train": path, "input": columns, "target": "target"}


def sets(path):
  rows = [
    (f"{n} {mood} " + "film" * (n % 2), mood + "|film" * (n % 2)) for n, mood in enumerate(MOODS)
  ]
  return table(path, ["text"], rows), [["7 bad film", "8 good"], [["bad", "film"], ["good"]]]


def scores(path):
  rows = [(f"{n} {mood}", 1000 + 50 * (mood == "good") + n / 100) for n, mood in enumerate(MOODS)]
  return table(path, ["text"], rows), [["7 bad", "8 good"], pytest.approx([1000, 1050], abs=5)]


def choices(path):
  rows = [
    (str(n), m, {"good": "bad", "bad": "good"}[m], "AB"[m == "bad"]) for n, m in enumerate(MOODS)
  ]
  return table(path, ["start", "end1", "end2"], rows), [[("7", "bad", "good")], ["B"]]


def tagged(path):
  tags = {"film": "B-THING", "xyz": "B-NAME", "the": "O", "was": "O"}
  sentences = [RNG.choice(list(tags), RNG.integers(1, 9)) for _ in range(64)]
  text = "\n\n".join("\n".join(f"{word} {tags[word]}" for word in words) for words in sentences)
  (path / "tags.conll").write_text(text)
  return {"train": path / "tags.conll"}, [["the xyz film " * 40], [["O", "B-NAME", "B-THING"] * 40]]


def questions(path):
  paragraphs = [
    {
      "context": f"{'the ' * (n % 5)}{mood} film",
      "qas": [{"question": "was?", "answers": [{"text": mood}]}],
    }
    for n, mood in enumerate(MOODS)
  ]
  (path / "qa.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
  return {"train": path / "qa.json"}, [[("was?", "the the Bad film")], ["Bad"]]


HEADS = [
  ("multilabel", sets, "micro_f1"),
  ("regress", scores, "pearson"),
  ("choose", choices, "accuracy"),
  ("tag", tagged, "f1"),
  ("qa", questions, "exact_match"),
]


@pytest.mark.parametrize(("head", "make", "metric"), slow_except(HEADS, "tag", "qa"))
def test_a_head_is_picked_learnt_and_served(folder_of, tmp_path, log, head, make, metric):
  options, (inputs, answers) = make(tmp_path)
  settings = QUICK | {"input_length": 12} if head == "tag" else QUICK
  run = tlx.finetune(
    folder_of("bert"), eval=options["train"], out=tmp_path / "run", **options, **settings
  )
  assert f"Head: {head}, since" in log.text
  assert run.metrics[metric] > 0.95
  model, file = tlx.load(tlx.export(run, tmp_path / "export")), options.pop("train")
  assert tlx.predict(model, inputs) == answers
  assert tlx.eval(model, data=file, **options)[metric] == pytest.approx(
    run.metrics[metric], rel=1e-4
  )
  rows = list(tlx.predict_file(model, file, input=options.get("input", ())))
  assert len(json.loads(json.dumps(rows))) == 64


@pytest.mark.slow
def test_a_classifier_resumes_exactly_and_is_kept_for_the_same_labels(
  folder_of, reviews, tmp_path, log
):
  def train(name, model=None, **options):
    options = {"train": reviews, "input": "text", "target": "label", "batch_size": 8} | options
    return tlx.finetune(
      model or folder_of("roberta"), out=tmp_path / name, schedule=training.constant, **options
    )

  train("twice", steps=2)
  whole = train("once", steps=4)
  assert weights(train("twice", steps=4)) == weights(whole)
  chances = np.exp(tlx.score(whole, ["good", "bad film"], ["no", "Yes"]))
  assert chances.sum(axis=1) == pytest.approx(1)
  assert tlx.predict(whole, ["good", "bad film"]) == [["no", "Yes"][n] for n in chances.argmax(1)]

  # Respelt, they sort the other way round, and the classifier's order must hold.
  respelt = write_csv(
    tmp_path / "b.csv", [("text", "label"), *((x, y.lower()) for x, y in sentiment_rows(64))]
  )
  again = train("again", whole, train=respelt, steps=1, learning_rate=1e-9, tuning="lora")
  assert "goes on from the model's own" in log.text
  adapter = again.folder / "adapter.safetensors"
  assert_close(np.exp(tlx.score(adapter, ["good", "bad film"], ["no", "yes"])), chances)


@pytest.mark.slow
def test_a_decoder_classifies_by_default_and_writes_if_asked(folder_of, reviews, tmp_path, capsys):
  options = [
    "finetune",
    folder_of("llama"),
    "--train",
    reviews,
    "--eval",
    reviews,
    "--input",
    "text",
  ]
  options += ["--target", "label", "--steps", 60, "--learning-rate", 0.01, "--batch-size", 16]
  for head, extra in (("classify", []), (None, ["--head", "generate"])):
    cli.main(list(map(str, [*options, "--out", tmp_path / str(head), *extra])))
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1
    assert tlx.load(tmp_path / str(head)).architecture.kind == head
  assert tlx.predict(tmp_path / "None", ["the film 3 was bad"], free=True) == ["no"]


def test_frozen_features_give_scikit_learns_classifier_and_change_no_weight(
  folder_of, reviews, tmp_path
):
  options = {"train": reviews, "input": "text", "target": "label", "out": tmp_path / "run"}
  options |= {"tuning": "frozen", "bindings": ["LinearFit.penalties = [0.03125]"]}
  run, (texts, labels) = (
    tlx.finetune(folder_of("bert"), **options),
    zip(*sentiment_rows(64), strict=True),
  )
  features = tlx.embed(folder_of("bert"), texts)
  features = (features - features.mean(0)) / features.std(0)
  # Its default penalty is ‖w‖² / 2 on the summed loss, and two opposite logits cost half of one.
  theirs = LogisticRegression(tol=1e-8).fit(features, labels)
  ours = np.exp(tlx.score(run.folder / "adapter.safetensors", texts, list(theirs.classes_)))
  np.testing.assert_allclose(ours, theirs.predict_proba(features), atol=2e-3)
  before, after = weights(folder_of("bert")), weights(run)
  assert {path for path in after if after[path] != before.get(path)} == {
    "classifier/kernel",
    "classifier/bias",
  }
  assert tlx.finetune(folder_of("bert"), **options).metrics == run.metrics
  assert weights(tlx.train(run.folder / "config.gin", tmp_path / "again")) == after
  with pytest.raises(UserError, match="no BERT with a linear head"):
    tlx.export(run, tmp_path / "export")


@pytest.mark.parametrize("name", slow_except(["bert", "gpt2", "bart"], "gpt2"))
def test_each_family_goes_on_with_its_own_objective(folder_of, tmp_path, name):
  (text := tmp_path / "text.txt").write_text("the film was good\n" * 400)
  before = tlx.eval(tlx.load(folder_of(name), input_length=16), text=text)["loss"]
  run = tlx.pretrain(
    folder_of(name), text=text, eval=text, out=tmp_path / "run", input_length=16, **QUICK
  )
  objective = {"bert": "MaskedLM", "gpt2": "CausalLM", "bart": "Infilling"}[name]
  assert f"@objectives.{objective}()" in (run.folder / "config.gin").read_text()
  assert run.metrics["loss"] < before / 4


@pytest.mark.slow
def test_an_encoder_meta_trains_from_the_command(folder_of, tmp_path):
  rows = [(f"{word} {n}", word) for word in ("good", "bad", "film") for n in range(6)]
  options = {"input": "text", "target": "label"}
  file = write_csv(tmp_path / "rows.csv", [("text", "label"), *rows])
  run = tlx.meta_train(
    folder_of("bert"), train=file, out=tmp_path / "run", ways=2, steps=2, **options
  )
  adapted = tlx.load(run).adapt(["yes yes yes", "no no no"], ["a", "b"])
  assert adapted.predict(["no no no", "yes yes yes"]) == ["b", "a"]


@pytest.mark.parametrize(
  ("name", "options", "message"),
  [
    ("bert", {"head": "generate"}, "BERT is an encoder"),
    ("bert", {"target_kind": "text"}, "BERT is an encoder"),
    ("bert", {"head": "clasify"}, "Did you mean 'classify'"),
    ("bert", {"head": "regress"}, "needs numbers"),
    ("bert", {"head": "tag"}, "5 words and 1 tags"),
    ("bert", {"head": "qa"}, "reads two inputs"),
    ("bert", {"head": "choose"}, "a context and then its choices"),
    ("bert", {"input": ()}, "is a table. Name its columns"),
    ("bert", {"input_length": 200}, "has 130 positions"),
    ("gpt2", {"head": "generate", "input_length": 100, "target_length": 100}, "together"),
    ("bert", {"tuning": "frozen", "steps": 3}, "take no steps"),
    ("bert", {"bindings": ["text_to_text.z_loss = 0.1"]}, "do not apply to a task head"),
  ],
)
def test_a_mistake_is_named_before_any_folder_is_made(
  folder_of, reviews, tmp_path, name, options, message
):
  options = {
    "train": reviews,
    "input": "text",
    "target": "label",
    "out": tmp_path / "run",
  } | options
  with pytest.raises(UserError, match=message):
    tlx.finetune(folder_of(name), **options)
  assert not (tmp_path / "run").exists()
