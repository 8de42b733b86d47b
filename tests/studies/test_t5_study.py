"""The T5 paper's tables. `experiments/t5_study/README.md` has the commands that run all of them."""

import pytest

import tlx
from tests.helpers import ROOT
from tlx.studies.grids import Grid

TABLES = sorted((ROOT / "experiments/t5_study").glob("table*.gin"))
pytestmark = pytest.mark.slow


def test_every_table_resolves_and_has_a_published_figure_for_each_variant(data_dir):
  assert [int(path.stem[-2:]) for path in TABLES] == [1, 2, *range(4, 14)]
  for path in TABLES:
    grid = Grid(path, "paper", ["TASKS = ['glue']"])
    assert grid.stages(reads_data=False).keys() == grid.study.published.keys()


def test_a_table_runs_at_the_smallest_scale_and_fits_a_pod_at_the_papers(data_dir, tmp_path):
  little = [
    "CORPUS = 'web_articles'",
    "Run.eval_examples = None",
    "TASKS = ['cb']",
    "SCORES = None",
  ]
  scores = tlx.sweep(TABLES[0], tmp_path, little, scale="smoke").studies["table01-smoke"].scores
  assert scores["Baseline"]["cb/loss"].values != scores["No pre-training"]["cb/loss"].values
  pod = {"device": "tpu-v4", "mesh": {"data": 16, "fsdp": 4}}
  lines = tlx.plan(TABLES[0], ["TASKS = ['wmt_en_fr']"], scale="paper", **pod).lines
  assert [(line.parameters, line.needs.fits) for line in lines] == [(222_903_552, True)] * 3
