"""A model in use reads its inputs and labels as it did in training."""

import dataclasses
import json

import numpy as np
import pytest

import tlx
from tests.families import tiny_model
from tests.helpers import python, write_csv
from tlx import data, runs
from tlx.api.asking import Asking, columns_for
from tlx.core.errors import UserError
from tlx.inference import Decoding
from tlx.models import Head, Template


def headed(head, **usage):
  model = tiny_model("bert", head)
  return dataclasses.replace(model, usage=dataclasses.replace(model.usage, **usage))


def test_the_positive_label_is_the_files_second_whatever_the_heads_order(tmp_path):
  model, texts = headed(Head("classify", 2), labels=("Good", "Bad")), ["a", "b", "c", "d"]
  guesses = tlx.predict(model, texts)
  truths = [*guesses[:3], {"Good": "Bad", "Bad": "Good"}[guesses[3]]]

  def f1(positive):
    hits = sum(a == b == positive for a, b in zip(guesses, truths, strict=True))
    return 2 * hits / (guesses + truths).count(positive)

  for names, positive in (({"Good": "good", "Bad": "bad"}, "Good"), ({"Good": 0, "Bad": 1}, "Bad")):
    rows = zip(texts, map(names.get, truths), strict=True)
    file = write_csv(tmp_path / f"{positive}.csv", [("text", "y"), *rows])
    assert tlx.eval(model, data=file, input="text", target="y")["f1"] == pytest.approx(f1(positive))


def test_an_imported_chooser_takes_the_series_for_its_choices(tmp_path):
  columns = ["sent1", "sent2", "ending0", "ending1"]
  asking = Asking.of(headed(Head("choose")), columns, None, None, None, (), Decoding())
  assert asking.format(4).labels == ("0", "1")


def test_a_squad_file_is_read_in_the_order_of_training(tmp_path):
  paragraph = {"context": "c", "qas": [{"question": "q"}]}
  (file := tmp_path / "a.json").write_text(json.dumps({"data": [{"paragraphs": [paragraph]}]}))
  model = tiny_model("t5")
  usage = dataclasses.replace(model.usage, template=Template(fields=("context", "question")))
  columns = columns_for(dataclasses.replace(model, usage=usage), file, [])
  assert next(data.annotated.read_rows(file, columns))[1].texts == ["c", "q"]


@pytest.mark.slow
def test_a_tagger_writes_and_is_scored_on_the_column_that_it_learnt(folder_of, tmp_path):
  line = "{}\t{}\t_\tX\t{}" + "\t_" * 5 + "\n"
  (file := tmp_path / "a.conllu").write_text(
    line.format(1, "the", "DT") + line.format(2, "film", "NN")
  )
  model = tlx.load(runs.Run(data.conll_task(file, target="xpos"), str(folder_of("bert"))))
  (written,) = tlx.predict_file(model, file)
  upos, xpos = zip(*(own.split("\t")[3:5] for own in written.splitlines()), strict=True)
  assert upos == ("X", "X") and [list(xpos)] == tlx.predict(model, ["the film"])
  assert tlx.eval(model, data=file)["accuracy"] == np.mean(np.equal(xpos, ["DT", "NN"]))


def test_a_decoder_tuned_on_a_mixture_is_asked_as_in_training(folder_of, reviews):
  tasks = [data.table_task(reviews, "text", "label", name=name) for name in "ab"]
  model = tlx.load(runs.Run(data.Mixture(tasks), str(folder_of("gpt2"))))
  assert (
    Asking.of(model, (), None, None, None, (), Decoding()).prompt.around(["x"])[0] == "x\nAnswer:"
  )


def test_labels_and_inputs_as_a_notebook_has_them():
  model = tiny_model("gpt2")
  scores = tlx.score(model, np.array(["a"]), np.array(["good", "bad", "good"]))[0]
  assert scores[0] == scores[2] != scores[1]
  assert tlx.predict(model, ["a"], labels={0: "good", 1: "bad"}) == [str(scores.argmax())]
  with pytest.raises(UserError, match=r"Input 1 holds \[nan"):
    tlx.embed(model, ["a", float("nan")])


def test_inspect_shows_a_heads_labels_and_plan_sizes_its_step(folder_of, reviews):
  run = runs.Run(data.table_task(reviews, "text", "label"), str(folder_of("distilbert")))
  facts = tlx.inspect(run, examples=4)
  for text, label in facts.tasks["table"].samples:
    assert label == ("Yes" if "good" in text else "no")
  assert tlx.plan(run, device="tpu-v5e").parameters == sum(facts.parameters.values())


ON_A_MESH = """
import json, sys, tlx
model, table, out = sys.argv[1:4]
mesh = json.loads(sys.argv[4])
options = {"train": table, "eval": table, "input": "text", "target": "label", "mesh": mesh}
run = tlx.finetune(model, out=out, steps=3, dtype="float32", dropout=0.0, **options)
frozen = tlx.finetune(model, out=f"{out}-frozen", tuning="frozen", **options)
vectors = tlx.embed(tlx.load(model, mesh=mesh), ["good", "bad film", "a " * 60] * 3)
print(json.dumps([run.metrics["loss"], frozen.metrics["accuracy"], *vectors[:, 0].tolist()]))
"""


@pytest.mark.slow
def test_heads_and_embeddings_are_the_same_on_a_mesh(folder_of, reviews, tmp_path):
  def results(devices, mesh):
    args = (folder_of("bert"), reviews, tmp_path / devices, json.dumps(mesh))
    return json.loads(python("-c", ON_A_MESH, *args, JAX_NUM_CPU_DEVICES=devices))

  assert results("8", {"fsdp": 2, "model": 2}) == pytest.approx(results("1", None), rel=1e-4)
