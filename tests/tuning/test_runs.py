"""Tuners through the commands: training, resuming, adapter files, export and comparison."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

import tlx
from tests.helpers import assert_close, logged_rows, sentiment_rows, weights, write_csv
from tests.tuning.tuners import TUNERS, plain_model
from tlx import cli, data, runs, studies, tuning
from tlx.config import files, strict
from tlx.core import selectors
from tlx.core.errors import Stopped, UserError
from tlx.models.model import as_arrays


@pytest.fixture(scope="module")
def tiny_folder(tmp_path_factory):
  return tlx.export(plain_model("t5"), tmp_path_factory.mktemp("shallow"))


def configured(name):
  text = f"{files.HEADER}{files.tuning(name)}"
  with strict.parsed(text, objects={"data": data.Task("none", lambda split: [])}) as config:
    return config.build()


def test_every_name_switches_the_tuning_and_names_combine(tmp_path):
  for name, tuner in TUNERS.items():
    assert type(configured(name).tuner) is type(tuner)
  assert configured("QLoRA + prefix+l2sp").tuner == tuning.Combined(
    [tuning.Combined([tuning.NF4(), tuning.LoRA()]), tuning.Prefix()]
  )
  assert configured("lora+ulmfit").tuner == tuning.LoRA()
  (own := tmp_path / "wide.gin").write_text(
    f"{files.HEADER}include 'tuning/adapter.gin'\ntuning.Adapter.width = 99"
  )
  assert configured(str(own)).tuner == tuning.Adapter(99)
  with pytest.raises(UserError, match="Did you mean 'compacter'"):
    configured("lora+compactor")


@pytest.mark.slow
def test_an_adapter_file_holds_all_that_was_trained(finetune, tiny_folder, tmp_path):
  bindings = ["LoRA.rank = 2", "LoRA.alpha = 6", "LoRA.targets = '*/query/kernel'"]
  run = finetune(tuning="lora", trainable="*/norm/scale", steps=30, bindings=bindings)
  assert logged_rows(run)[-1]["loss"] < 0.98 * logged_rows(run)[0]["loss"]
  assert "adamw" in (run.folder / "config.gin").read_text()
  trained, before = weights(run), weights(tiny_folder)
  changed = {path.split("/")[-2] for path in trained if trained[path] != before[path]}
  assert changed == {"query", "norm"}

  adapter = shutil.move(run.folder / "adapter.safetensors", tmp_path)
  shutil.rmtree(run.folder)
  assert len(safetensors.numpy.load_file(adapter)) == 3 * 2 + 2
  assert weights(adapter) == trained
  assert tlx.load(adapter).usage.labels == ("Yes", "no")

  moved, model = shutil.copytree(tiny_folder, tmp_path / "moved"), plain_model("t5")
  assert_close(tlx.load(adapter, base=moved).params, tlx.load(adapter).params, 0)
  other = model.with_params(jax.tree.map(lambda x: 2 * x, model.params))
  with pytest.raises(UserError, match="whose weights were not those"):
    tlx.load(adapter, base=tlx.export(other, tmp_path / "other"))
  with open(adapter, "r+b") as file:  # noqa: PTH123
    file.seek(-1, 2)
    file.write(b"\x7f")
  with pytest.raises(UserError, match="damaged"):
    tlx.load(adapter)


@pytest.mark.slow
def test_a_run_of_everything_at_once_resumes_bit_for_bit(finetune):
  def stop(step, model):
    if step == 4:
      raise Stopped

  options = {"tuning": "qlora+prompt+ulmfit+l2sp", "checkpoint_every": 2, "log_every": 2}
  whole = finetune("whole", **options)
  with pytest.raises(Stopped):
    finetune(callbacks=[stop], **options)
  files = [run.folder / "adapter.safetensors" for run in (whole, finetune(**options))]
  assert_close(*map(safetensors.numpy.load_file, files), 0)
  assert logged_rows(whole)[-1]["penalty"] > 0
  model = tlx.load(files[0])
  assert (
    model.params["encoder"]["layer_0"]["attention"]["query"]["kernel"].kernel.codes.dtype
    == np.uint8
  )


@pytest.mark.slow
def test_unfreezing_leaves_a_layer_bit_identical_until_its_turn(folder_of, reviews, tmp_path):
  seen, first = {}, tlx.load(folder_of("gpt2")).params

  def note(step, model):
    own = {part: model.params[part] for part in first}
    same = selectors.flatten(jax.tree.map(np.array_equal, own, first))
    seen[step] = {path.split("/")[1] for path in same if not same[path]}

  columns = {"train": reviews, "input": "text", "target": "label", "out": tmp_path / "run"}
  tlx.finetune(
    folder_of("gpt2"), tuning="ulmfit", steps=4, log_every=1, callbacks=[note], **columns
  )
  news = [seen[step] - seen.get(step - 1, set()) for step in seen]
  assert news == [{"norm"}, {"layer_1"}, {"layer_0", "positions"}, {"table"}]


@pytest.mark.slow
def test_qlora_goes_on_from_where_it_was(finetune, tmp_path, reviews):
  first = finetune(tuning="qlora")
  columns = {"train": reviews, "input": "text", "target": "label", "out": tmp_path / "next"}
  then = tlx.load(
    runs.Run(
      data.table_task(reviews, inputs=["text"], target="label"),
      str(first.folder),
      tuner=configured("qlora").tuner,
    )
  )
  assert_close(*(as_arrays(model.params) for model in (then, tlx.load(first))), 2e-3)
  with pytest.raises(UserError, match="must train them further"):
    tlx.finetune(first, tuning="lora", **columns)
  with pytest.raises(UserError, match="NF4 trains nothing"):
    finetune("packed", tuner=tuning.NF4())


@pytest.mark.slow
def test_what_cannot_be_merged_trains_on_or_is_refused(finetune, reviews, tmp_path):
  first = finetune(tuning="adapter", eval=reviews)
  adapter, columns = first.folder / "adapter.safetensors", {"input": "text", "target": "label"}
  assert tlx.eval(adapter, data=reviews, **columns)["loss"] == pytest.approx(first.metrics["loss"])
  with pytest.raises(UserError, match=r"no place for .*attention/adapter"):
    tlx.export(first, tmp_path / "exported")
  with pytest.raises(UserError, match="LoRA or QLoRA alone"):
    tlx.export(first, tmp_path / "exported", adapter=True)
  columns |= {"train": reviews, "eval": reviews, "steps": 6, "batch_size": 8}
  with pytest.raises(UserError, match="must train them further"):
    tlx.finetune(adapter, out=tmp_path / "next", **columns)
  then = tlx.finetune(
    adapter, out=tmp_path / "next", tuning="adapter", learning_rate=1e-12, **columns
  )
  assert then.metrics["loss"] == pytest.approx(first.metrics["loss"])
  assert_close(*(tlx.load(run).params for run in (then.folder / adapter.name, first)), 1e-6)


def test_the_head_alone_trains_a_copy_of_a_tied_embedding(finetune, tmp_path):
  params = tlx.load(tlx.export(finetune(tuning="head"), tmp_path / "exported")).params
  head, before = params.pop("head")["kernel"], plain_model("t5").params
  assert_close(params, before, 0)
  assert 0 < np.abs(head.T - before["embedding"]["table"]).max() < 0.1


@pytest.mark.slow
def test_each_choice_gets_a_prompt_of_its_own(tmp_path):
  rows = [(text, "good", "bad", int("bad" in text)) for text, _ in sentiment_rows(24)]
  table = write_csv(tmp_path / "choices.csv", [("text", "a", "b", "label"), *rows])
  base, columns = tlx.export(plain_model("bert"), tmp_path / "bert"), ["text", "a", "b"]
  options = {"train": table, "eval": table, "input": columns, "target": "label", "head": "choose"}
  run = tlx.finetune(base, out=tmp_path / "run", tuning="prompt", steps=2, batch_size=8, **options)
  assert run.metrics["loss"] == pytest.approx(np.log(2), abs=0.05)


@pytest.mark.slow
def test_a_prompt_can_be_meta_learnt_and_adapted(tiny_folder, tmp_path):
  rows = [(f"the film {n} was {n % 4}", f"class {n % 4}") for n in range(24)]
  table = write_csv(tmp_path / "classes.csv", [("text", "label"), *rows])
  columns = {"input": "text", "target": "label"}
  run = tlx.meta_train(
    tiny_folder, train=table, ways=2, steps=2, tuning="prompt", out=tmp_path / "run", **columns
  )
  trained = safetensors.numpy.load_file(run.folder / "adapter.safetensors")
  assert {path for path in trained if not path.startswith(("readout", "meta"))} == {
    "encoder/prompt"
  }
  model = tlx.load(run).adapt(["good", "bad"], ["yes", "no"])
  assert model.predict(["bad", "good"]) == ["no", "yes"]


def test_a_comparison_gives_the_mean_its_interval_and_the_costs():
  trials = [studies.Trial({"f1": f1}, 10, 1234, 9, 0.5, 2**21) for f1 in (0.5, 0.6, 0.7)]
  comparison = studies.Comparison.of("a $ title $_", "f1", {"lora": trials, "one": trials[:1]})
  assert comparison.rows[0].interval == pytest.approx(4.3027 * 0.1 / 3**0.5, 1e-4)
  rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in str(comparison).split("\n")]
  assert rows[2] == ["lora", "0.600 ± 0.248", "1,234", "0.5", "9", "2"]
  assert rows[3][1] == "0.500"


@pytest.mark.slow
def test_compare_runs_each_tuning_and_seed_and_resumes(tiny_folder, reviews, tmp_path, capsys):
  out = tmp_path / "compared"
  options = ["--train", reviews, "--eval", reviews, "--input", "text", "--target", "label"]
  options += [
    "--steps",
    3,
    "--batch-size",
    8,
    "--out",
    out,
    "--tuning",
    "frozen",
    "--tuning",
    "lora",
  ]
  cli.main(["compare", *map(str, [tiny_folder, *options, "--seeds", 1])])
  assert capsys.readouterr().out.strip() in (out / "table.md").read_text()
  first = json.loads((out / "results.json").read_text())["rows"]
  assert (out / "figure.png").read_bytes().startswith(b"\x89PNG")
  lora = safetensors.numpy.load_file(out / "lora-0/adapter.safetensors")
  assert [row["parameters"] for row in first] == [2 * 32 + 2, selectors.count(lora)]

  columns = {"train": reviews, "eval": reviews, "input": "text", "target": "label", "out": out}
  (row,) = tlx.compare(tiny_folder, tuning="lora", seeds=2, steps=3, batch_size=8, **columns).rows
  results = [json.loads((out / f"lora-{n}/results.json").read_text()) for n in range(2)]
  assert row.scores == [each["accuracy"] for each in results]
  assert json.loads((out / "lora-0/trial.json").read_text())["seconds"] == first[1]["seconds"]
  assert 2**27 < row.peak_bytes < 2**31
  with pytest.raises(UserError, match="other settings"):
    tlx.compare(tiny_folder, tuning="lora", steps=3, batch_size=4, **columns)
  with pytest.raises(UserError, match=r"With adapter: Nothing uses tuning.*LoRA.rank"):
    only_for_one = {"bindings": ["LoRA.rank = 1"], "out": tmp_path / "new"}
    tlx.compare(tiny_folder, tuning=["lora", "adapter"], **columns | only_for_one)
  assert not (tmp_path / "new").exists()
  with pytest.raises(UserError, match="holds something else"):
    tlx.compare(tiny_folder, **columns | {"out": tmp_path})
