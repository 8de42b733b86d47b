"""Meta-training through the loop, the run folder and the commands."""

import json
import shutil
import subprocess
import sys
import time

import numpy as np
import optax
import pytest

import tlx
from tests.helpers import assert_close, logged_rows, python, snapshot, weights, write_csv
from tests.meta.problems import blobs
from tlx import cli, data, meta, models, runs, tuning
from tlx.core.errors import UserError

SINUSOID = ["runs/sinusoid.gin", "-b", "Run.eval_examples=4", "-b", "Run.log_every=10"]


def letters(path, classes, each=6):
  rows = [(f"{c * 4} {n} {c * 3}", f"class {c}") for c in classes for n in range(each)]
  return write_csv(path, [("text", "label"), *rows])


@pytest.fixture(scope="module")
def trained(tiny_folder, tmp_path_factory):
  folder = tmp_path_factory.mktemp("meta")
  command = ["meta-train", tiny_folder, "--out", folder / "run", "--method", "maml"]
  command += ["--train", letters(folder / "train.csv", "abcdefgh")]
  command += ["--eval", letters(folder / "dev.csv", "ijkl")]
  command += [
    "--input",
    "text",
    "--target",
    "label",
    "--ways",
    "3",
    "--shots",
    "2",
    "--steps",
    "4",
    "--batch-size",
    "1",
  ]
  command += [
    "-b",
    "Run.eval_examples=8",
    "-b",
    "InnerLoop.steps=1",
    "-b",
    "InnerLoop.eval_steps=3",
  ]
  cli.main(list(map(str, command)))
  return folder / "run"


def test_a_run_reports_intervals_and_each_inner_step(trained):
  results = json.loads((trained / "results.json").read_text())
  assert results["step_3/accuracy"] == results["accuracy"] > 0.9
  assert (
    results["step_0/loss"] > results["step_1/loss"] > results["loss"] > results["loss_interval"] > 0
  )
  assert (results["episodes"], results["transductive"]) == (8, 0)
  before = snapshot(trained)
  again = tlx.eval(
    trained, data=trained.parent / "dev.csv", input="text", target="label", examples=8
  )
  assert again | {"step": 4} == results
  assert snapshot(trained) == before


def test_adapt_then_predict_with_any_number_of_new_classes(trained, tmp_path, capsys):
  support, new = letters(tmp_path / "few.csv", "wxyz", 1), letters(tmp_path / "new.csv", "zwyx", 3)
  columns, out = ["--input", "text", "--target", "label"], tmp_path / "adapted"
  command = ["adapt", str(trained), "--support", str(support), *columns, "--out", str(out)]
  cli.main(command)
  cli.main(command)
  cli.main(["predict", str(out), str(new), *columns[:2]])
  first, _, *rows = map(json.loads, capsys.readouterr().out.splitlines())
  assert first == {"examples": 4, "classes": 4}
  assert [row["prediction"] for row in rows] == [f"class {c}" for c in "zwyx" for _ in range(3)]
  assert tlx.eval(out, data=new, input="text", target="label") == {"accuracy": 1, "macro_f1": 1}

  texts, labels = [row["text"] for row in rows], [f"class {c}" for c in "wxyz"]
  in_memory = tlx.load(trained).adapt([f"{c * 4} 0 {c * 3}" for c in "wxyz"], labels)
  adapter = shutil.copy(out / "adapter.safetensors", tmp_path)
  for saved in (out, adapter):
    assert_close(tlx.score(saved, texts, labels), in_memory.outputs(texts))
  assert_close(in_memory.outputs(texts[:1]), in_memory.outputs(texts)[:1])

  with pytest.raises(UserError, match="other settings or data"):
    tlx.adapt(trained, support=new, input="text", target="label", out=out)
  with pytest.raises(UserError, match="adapted already"):
    tlx.adapt(out, support=new, input="text", target="label", out=tmp_path / "twice")
  with pytest.raises(UserError, match="not a text model"):
    tlx.export(out, tmp_path / "exported")


def test_mistakes_in_using_a_meta_trained_run_are_named(trained, tiny_folder, tmp_path):
  columns = {"input": "text", "target": "label", "out": tmp_path / "out"}
  with pytest.raises(UserError, match=r"no task yet\. Run `tlx adapt`"):
    tlx.predict(trained, ["a"])
  with pytest.raises(UserError, match="at least 2 classes, not only 'class a'"):
    tlx.adapt(trained, support=letters(tmp_path / "one.csv", "a"), **columns)
  with pytest.raises(UserError, match="over 2,048 examples"):
    tlx.adapt(trained, support=letters(tmp_path / "many.csv", "ab", 1025), **columns)
  with pytest.raises(UserError, match="not a meta-trained run"):
    tlx.adapt(tiny_folder, support=tmp_path / "one.csv", **columns)
  with pytest.raises(UserError, match="other settings or data"):
    tlx.adapt(trained, support=letters(tmp_path / "two.csv", "ab"), **columns | {"out": trained})
  with pytest.raises(UserError, match="Did you mean 'protonet'"):
    tlx.meta_train(tiny_folder, train=tmp_path / "one.csv", method="protonets", **columns)
  with pytest.raises(UserError, match="whose weights here are random"):
    tlx.meta_train(
      tiny_folder, train=tmp_path / "one.csv", from_scratch=True, tuning="lora", **columns
    )
  assert not columns["out"].exists()
  with pytest.raises(UserError, match="Training and evaluation share the classes 'class a'"):
    tlx.eval(trained, data=trained.parent / "train.csv", input="text", target="label")


def test_repeating_one_classs_examples_changes_nothing(trained):
  model, texts = tlx.load(trained), ["www", "xxx", "yyy"]
  once, often = (model.adapt(texts + ["www"] * n, [*"wxy", *"w" * n]) for n in (0, 9))
  assert_close(often.outputs(texts), once.outputs(texts))
  assert once.predict("xxx") == ["x"]


@pytest.mark.slow
def test_a_semi_supervised_run_keeps_its_episodes_and_adapts_with_blank_rows(tiny_folder, tmp_path):
  files = {
    "train": letters(tmp_path / "a.csv", "abc", 9),
    "eval": letters(tmp_path / "b.csv", "de", 9),
  }
  columns = {"input": "text", "target": "label"}
  options = {"method": "semi_protonet", "ways": 2, "queries": 2, "steps": 1, "eval_examples": 4}
  run = tlx.meta_train(tiny_folder, **files, **columns, **options, out=tmp_path / "run")
  assert tlx.eval(run, data=files["eval"], examples=4, **columns) | {"step": 1} == run.metrics

  rows = [("text", "label"), ("www", "w"), ("xxx", "x"), ("wwx", "")]
  adapted = tlx.adapt(
    run, support=write_csv(tmp_path / "c.csv", rows), **columns, out=tmp_path / "new"
  )
  with_it, without = (
    tlx.load(run).adapt(["www", "xxx"], ["w", "x"], extra) for extra in (["wwx"], [])
  )
  assert_close(tlx.load(adapted).outputs(["wx"]), with_it.outputs(["wx"]))
  assert not np.allclose(with_it.outputs(["wx"]), without.outputs(["wx"]))


def test_its_weights_can_be_exported_with_lora_folded_in(trained, tiny_folder, tmp_path):
  exported, before = weights(tlx.export(trained, tmp_path / "exported")), weights(tiny_folder)
  changed = [path for path in before if exported[path] != before[path]]
  assert changed == [
    f"encoder/layer_{n}/attention/{name}/kernel" for n in (0, 1) for name in ("query", "value")
  ]


@pytest.mark.parametrize(
  ("tuner", "trainable", "count"),
  [
    (None, None, 192 * 32 + 2 * (4 * 32 * 32 + 2 * 32 * 64 + 64) + 32 + 128),
    (None, "*/scale", 160),
    (
      tuning.LoRA(1, 16, ["*/query/kernel", "*/value/kernel"]),
      "*/scale",
      160 + 4 * 64,
    ),
  ],
)
def test_all_weights_a_subset_or_lora_can_train(tiny_folder, tmp_path, tuner, trainable, count):
  examples = data.labelled_table(letters(tmp_path / "a.csv", "abcde"), "text", "label")
  run = runs.Run(
    data.FewShot(examples),
    str(tiny_folder),
    tuner=tuner,
    trainable=trainable,
    method=meta.ProtoNet(),
  )
  facts = tlx.inspect(run)
  assert facts.trained_parameters == count + 33 * 5
  assert "[support] " in str(facts)


@pytest.mark.slow
def test_text_to_text_episodes_give_a_model_that_decodes(tiny_folder, reviews, tmp_path):
  episodes = data.TaskEpisodes(data.table_task(reviews, "text", "label", reviews), 4, 4)
  method = meta.MAML(meta.InnerLoop(1, 0.1, eval_steps=30))
  run = runs.Run(episodes, str(tiny_folder), method=method, steps=2, batch_size=2, eval_examples=2)
  result = tlx.train(run, tmp_path / "run")
  assert result.metrics["loss"] < result.metrics["step_0/loss"] / 2
  support = write_csv(
    tmp_path / "few.csv", [("text", "label"), ("good", "the film"), ("bad", "the film")]
  )
  adapted = tlx.adapt(result, support=support, input="text", target="label", out=tmp_path / "new")
  assert tlx.predict(adapted, ["good"]) == ["the film"] != tlx.predict(result, ["good"])
  with pytest.raises(UserError, match="cannot tell '是' from '否'"):
    tlx.load(result).adapt(["good", "bad"], ["是", "否"])


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit(tmp_path):
  def command(out):
    options = ["--steps", "400", "--batch-size", "4", "--checkpoint-every", "20", "--out", out]
    return [
      sys.executable,
      "-m",
      "tlx",
      "train",
      *SINUSOID,
      *options,
      "-b",
      "Perceptron.dropout=0.1",
    ]

  killed, whole = tmp_path / "killed", tmp_path / "whole"
  with subprocess.Popen(command(killed), stderr=subprocess.DEVNULL) as process:
    while process.poll() is None and not any(killed.glob("checkpoints/[468]0.partial*")):
      time.sleep(0.001)
    process.kill()
  assert process.returncode == -9
  assert "resuming" in subprocess.run(command(killed), capture_output=True, text=True).stderr
  python(*command(whole)[1:])
  assert weights(killed) == weights(whole)
  assert [row["loss"] for row in logged_rows(killed)] == [row["loss"] for row in logged_rows(whole)]
  assert (killed / "results.json").read_text() == (whole / "results.json").read_text()


@pytest.mark.slow
def test_gins_inner_optimiser_is_saved_with_its_bindings(tmp_path):
  config = tmp_path / "adam.gin"
  config.write_text(
    "from __gin__ import dynamic_registration\nimport optax\nfrom tlx import meta\n"
    "include 'runs/sinusoid.gin'\nMOMENTUM = 0.0\n"
    "meta.InnerLoop.optimizer = @inner/optax.adam\ninner/optax.adam.b1 = %MOMENTUM\n"
  )
  result = tlx.train(config, tmp_path / "run", steps=2, eval_examples=4)
  model = tlx.load(result)
  assert (model.method.inner.optimizer.func, model.method.inner.optimizer.keywords) == (
    optax.adam,
    {"b1": 0.0},
  )
  assert model.evaluate(data.Sinusoids(), count=4) | {"step": 2} == result.metrics
  assert weights(tlx.train(result.folder / "config.gin", tmp_path / "again")) == weights(result)
  with pytest.raises(UserError, match=r"rate was 0.003 and is now 0.02"):
    tlx.train(config, tmp_path / "run", ["InnerLoop.rate = 0.02"], steps=2)


def test_a_record_cannot_name_code_that_the_user_did_not_import(trained, tmp_path):
  copy = shutil.copytree(trained, tmp_path / "copy")
  record = (copy / "run.json").read_text()
  (copy / "run.json").write_text(record.replace("optax:sgd", "json:dumps"))
  with pytest.raises(UserError, match=r"needs dumps from the module json.*--import json"):
    tlx.load(copy)
  (copy / "run.json").write_text(record.replace('"adapted"', '"moved"'))
  with pytest.raises(UserError, match=r"sets moved, which tlx\.meta:MAML no longer has"):
    tlx.load(copy)


@pytest.mark.parametrize(
  ("settings", "message"),
  [
    ({"method": None}, "Episodes need Run.method"),
    ({"epochs": 2}, "Run.epochs does not apply to episodes"),
    ({"dropout": 0.2}, "Run.dropout does not apply to Perceptron"),
    ({"method": meta.ProtoNet()}, "ProtoNet needs episodes of classes, and these have values"),
    ({"method": meta.Hyperparameters()}, "learns from episodes of data.Trials"),
    ({"method": meta.MAML(adapted="head/*")}, r"No parameter matches 'head/\*'"),
    ({"network": models.ConvNet()}, "ConvNet reads images"),
  ],
)
def test_settings_that_do_not_fit_stop_before_training(tmp_path, settings, message):
  run = runs.Run(data.Sinusoids(), network=models.Perceptron(), method=meta.MAML())
  with pytest.raises(UserError, match=message):
    tlx.train(run, tmp_path / "run", **settings)
  assert not (tmp_path / "run").exists()


def test_a_method_whose_shape_fixes_the_ways_says_so():
  episodes = data.FewShot(data.labelled_arrays(blobs(4)), ways=3)
  model = tlx.load(runs.Run(episodes, network=models.Perceptron((4,)), method=meta.SNAIL(4)))
  with pytest.raises(UserError, match=r"SNAIL tells apart the 3 classes .* not 4"):
    model.adapt(*blobs(4))
