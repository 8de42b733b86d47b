import importlib
import re
import sys

import numpy as np
import pytest

import tlx
from tests.helpers import ROOT, logged_rows
from tlx.core.errors import UserError
from tlx.runs import Run


def test_the_python_pages_code_runs(tiny_folder, reviews, monkeypatch):
  monkeypatch.chdir(reviews.parent)
  blocks = blocks_of("python.md", "python")
  page = {"__name__": "manual"}
  exec("\n".join(blocks).replace("google-t5/t5-small", str(tiny_folder)), page)
  row = logged_rows(page["result"])[-1]
  assert 0 < row["loss"] < row["nats"]
  assert row["embedding_size"] > 0
  assert 2 <= page["result"].metrics["answer_length"] <= 3


def test_the_untuned_pages_code_runs(folder_of):
  (code,), page = blocks_of("untuned.md", "python"), {}
  exec(code.replace("distilbert/distilbert-base-uncased", str(folder_of("distilbert"))), page)
  assert page["vectors"].shape == (2, 64)
  assert len(page["filled"].blanks[0]) == 3
  assert page["labels"] in (["positive"], ["negative"])


def test_the_tuning_pages_tuner_trains_and_merges(finetune, tiny, tmp_path, monkeypatch):
  monkeypatch.syspath_prepend(tmp_path)
  (tmp_path / "scales.py").write_text(*blocks_of("tuning.md", "python"))
  run = finetune(tuner=importlib.import_module("scales").Scales())
  before, after = (
    each.params["encoder"]["layer_0"]["mlp"]["up"]["kernel"]
    for each in (tiny, tlx.load(run, module="scales"))
  )
  assert np.ptp(after / before, axis=0).max() < 1e-6 < np.ptp(after / before)


def test_the_transfer_pages_code_runs(reviews, monkeypatch):
  monkeypatch.chdir(reviews.parent)
  exec("\n".join(blocks_of("transfer.md", "python")), page := {})
  assert next(page["asked"].rows("train")).answers in (["yes", "no"], ["no", "yes"])
  assert page["result"].metrics["accuracy"] > 0.9


def blocks_of(page, language):
  return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_new_methods_page_runs(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  monkeypatch.syspath_prepend(tmp_path)
  sys.modules.pop("mine", None)  # other tests have a module of that name
  method, *uses = blocks_of("writing-a-method.md", "python")
  (tmp_path / "mine.py").write_text(method)
  page = {"__name__": "manual"}
  exec("\n".join(uses), page)
  assert page["result"].metrics["loss"] < page["start"].evaluate(page["run"].data)["loss"] - 1
  # w = 5 / (2.5 + decay), so (w − 1.5)² has the slope 2 · 0.5 · −0.8.
  assert float(page["slope"]) == pytest.approx(-0.8, rel=1e-4)
  with pytest.raises(UserError, match="--import mine"):
    tlx.load(page["result"])

  (tmp_path / "mine.gin").write_text(*blocks_of("writing-a-method.md", "gin"))
  result = tlx.train("mine.gin", "out/gin", steps=2, eval_examples=2)
  assert tlx.load(result, module="mine").method.toll == 1
  del sys.modules["mine"]


@pytest.mark.slow
def test_the_meta_learning_pages_gin_files_build(data_dir, tmp_path):
  counts = []
  for text in blocks_of("meta-learning.md", "gin"):
    (tmp_path / "page.gin").write_text(text)
    counts.append(tlx.inspect(tmp_path / "page.gin").trained_parameters)
  assert counts == [2 * 112_005, 3]


def test_every_setting_is_in_the_manual():
  page = (ROOT / "docs/configuration.md").read_text()
  assert [name for name in Run.__dataclass_fields__ if f"`{name}`" not in page] == []
