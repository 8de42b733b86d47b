"""What users stored in each format opens whole. A change that fails here needs a migration."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tlx
from tests.helpers import logged_rows
from tests.stored.make import LABELS, TEXTS
from tlx.training.checkpoints import FORMAT_VERSION


@pytest.fixture(autouse=True, params=range(1, FORMAT_VERSION + 1))
def _in_a_copy(request, tmp_path, monkeypatch):
  stored = Path(__file__).with_name(f"format_{request.param}")
  monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))


@pytest.mark.parametrize(("name", "base"), [("run", None), ("adapter.safetensors", "run")])
def test_it_scores_as_when_it_was_stored(name, base):
  model, expected = tlx.load(name, base=base), json.loads(Path("scores.json").read_text())
  np.testing.assert_allclose(tlx.score(model, TEXTS, LABELS), expected[name], atol=1e-4)
  assert sorted(model.usage.labels) == LABELS


@pytest.mark.slow
def test_the_run_goes_on_from_its_own_config(log):
  before = logged_rows("run")
  tlx.train("run/config.gin", "run", ["Run.steps = 41"])
  *kept, added = logged_rows("run")
  assert "from step 40" in log.text and kept == before
  assert added["step"] == 41 and added["loss"] < before[0]["loss"] / 2
