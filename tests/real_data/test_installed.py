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
PACKAGED_RUNS = """
import json, sys, tlx
for name, (bindings, size) in json.loads(sys.argv[1]).items():
  print(json.dumps(tlx.train(f"runs/{name}.gin", name, bindings, steps=1, batch_size=size).metrics))
"""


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

  command = f"finetune {tiny_folder} --train reviews.csv --eval reviews.csv --input text"
  command += " --target label --steps 60 --out tuned"
  assert json.loads(run(tmp_path / "env/bin/tlx", *command.split(), cwd=tmp_path))["accuracy"] > 0.5
  small = ["Run.eval_examples = 2", "include 'models/t5-tiny.gin'"]
  calls = {name: [small, 4] for name in ("finetune", "pretrain", "multitask")}
  calls["sinusoid"] = [["Run.eval_examples = 24"], 25]
  printed = run(tmp_path / "env/bin/python", "-c", PACKAGED_RUNS, json.dumps(calls), cwd=tmp_path)
  finetune, pretrain, multitask, sinusoid = map(json.loads, printed.splitlines())
  assert "accuracy" in finetune and "loss" in pretrain and "rte/loss" in multitask
  assert (sinusoid["episodes"], sinusoid["step_10/loss"]) == (24, sinusoid["loss"])
  shutil.rmtree(tmp_path / "env")
