"""tlx installed away from the checkout, as a user installs it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow
UV = Path(sys.executable).with_name("uv")


def run(*command, cwd=None):
  env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
  done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
  assert done.returncode == 0, done.stderr[-3000:]
  return done.stdout


def test_its_wheel_fine_tunes_and_runs_its_gin_files(data_dir, tiny_folder, reviews, tmp_path):
  if not UV.exists():
    pytest.skip("needs uv; run `make env`")
  run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
  (package,) = tmp_path.glob("*.whl")
  run(UV, "venv", "--python", sys.executable, tmp_path / "env")
  run(UV, "pip", "install", "--python", tmp_path / "env", package)

  def tlx(line, *more):
    return json.loads(run(tmp_path / "env/bin/tlx", *line.split(), *more, cwd=tmp_path))

  table = "--train reviews.csv --eval reviews.csv --input text --target label"
  assert tlx(f"finetune {tiny_folder} {table} --steps 60 --out tuned")["accuracy"] > 0.5
  small = ("-b", "Run.eval_examples=2", "-b", "include 'models/t5-tiny.gin'")
  for name, metric in {"finetune": "accuracy", "pretrain": "loss", "multitask": "rte/loss"}.items():
    assert metric in tlx(f"train runs/{name}.gin --steps 1 --batch-size 4 --out {name}", *small)
  sinusoid = tlx("train runs/sinusoid.gin --steps 1 --out sinusoid -b Run.eval_examples=24")
  assert (sinusoid["episodes"], sinusoid["step_10/loss"]) == (24, sinusoid["loss"])
  shutil.rmtree(tmp_path / "env")
