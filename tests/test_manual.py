import dataclasses
import importlib
import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import tlx
from tests.helpers import ROOT, logged_rows
from tlx.config import strict
from tlx.core.errors import UserError
from tlx.runs import Run

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("experiments/**/*.md")]


@pytest.mark.slow
def test_the_python_pages_code_runs(tiny_folder, reviews, monkeypatch):
  monkeypatch.chdir(reviews.parent)
  blocks = blocks_of("python.md", "python")
  page = {"__name__": "manual"}
  exec("\n".join(blocks).replace("google-t5/t5-small", str(tiny_folder)), page)
  row = logged_rows(page["result"])[-1]
  assert 0 < row["loss"] < row["nats"]
  assert row["embedding_size"] > 0
  assert 2 <= page["result"].metrics["answer_length"] <= 3


@pytest.mark.slow
def test_the_untuned_pages_code_runs(folder_of):
  (code,), page = blocks_of("untuned.md", "python"), {}
  exec(code.replace("distilbert/distilbert-base-uncased", str(folder_of("distilbert"))), page)
  assert page["vectors"].shape == (2, 64)
  assert len(page["filled"].blanks[0]) == 3
  assert page["labels"] in (["positive"], ["negative"])


@pytest.mark.slow
def test_the_tuning_pages_tuner_trains_and_merges(finetune, tiny, tmp_path, monkeypatch):
  monkeypatch.syspath_prepend(tmp_path)
  (tmp_path / "scales.py").write_text(*blocks_of("tuning.md", "python"))
  run = finetune(tuner=importlib.import_module("scales").Scales())
  before, after = (
    each.params["encoder"]["layer_0"]["mlp"]["up"]["kernel"]
    for each in (tiny, tlx.load(run, module="scales"))
  )
  assert np.ptp(after / before, axis=0).max() < 1e-6 < np.ptp(after / before)


@pytest.mark.slow
def test_the_transfer_pages_code_runs(reviews, monkeypatch):
  monkeypatch.chdir(reviews.parent)
  exec("\n".join(blocks_of("transfer.md", "python")), page := {})
  assert next(page["asked"].rows("train")).answers in (["yes", "no"], ["no", "yes"])
  assert page["result"].metrics["accuracy"] > 0.9


@pytest.mark.slow
def test_the_transformers_pages_code_runs(shallow, reviews, monkeypatch):
  monkeypatch.chdir(reviews.parent)
  (code,), page = blocks_of("from-transformers.md", "python"), {}
  exec(code.replace("distilbert/distilbert-base-uncased", str(shallow("distilbert"))), page)
  assert page["labels"] == tlx.predict("out/merged", ["the film was good"])
  assert json.loads(Path("out/lora/adapter_config.json").read_text())["r"] == 8


def test_the_t5x_pages_gin_file_and_names_are_real():
  with strict.parsed(*blocks_of("from-t5x.md", "gin")):
    pass
  named = re.findall(r"`Run\.(\w+)", "".join(page.read_text() for page in PAGES))
  assert set(named) <= {field.name for field in dataclasses.fields(Run)}


def test_the_api_reference_is_current():
  written = runpy.run_path(ROOT / "docs/write_api.py")["page"]()
  assert (ROOT / "docs/api.md").read_text() == written, "run docs/write_api.py"


def test_every_link_leads_to_a_file_and_a_heading():
  broken = []
  for page in PAGES:
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", page.read_text()):
      name, _, anchor = link.partition("#")
      target = page.parent / name if name else page
      if not target.exists() or (anchor and anchor not in anchors_of(target)):
        broken.append(f"{page.relative_to(ROOT)}: {link}")
  assert not broken


def anchors_of(page):
  headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
  return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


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
