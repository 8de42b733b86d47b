import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import tlx
from tlx.core import meshes, selectors
from tlx.core.ragged import Examples, Ragged
from tlx.models import T5, Execution
from tlx.models.model import from_scratch

ROOT = Path(__file__).parents[1]
TINY = T5(192, width=32, mlp_width=64, heads=4, head_width=8, encoder_layers=2, decoder_layers=2)


def random_model(architecture, tokenizer, **execution):
  return from_scratch(architecture, tokenizer, 0).load(meshes.make_mesh(), Execution(**execution))


def random_examples(count, seed=0, longest=(14, 6)):
  """Their ids include 0, which must not be taken for padding."""
  rng = np.random.default_rng(seed)
  return Examples(
    *(
      Ragged.from_lists([rng.integers(0, 90, n) for n in rng.integers(1, limit, count)])
      for limit in longest
    )
  )


def sentiment_rows(count, seed=0):
  rng = np.random.default_rng(seed)
  moods = rng.choice(["good", "bad"], count)
  return [
    (f"the film {number} was {mood}", {"good": "Yes", "bad": "no"}[mood])
    for number, mood in enumerate(moods)
  ]


def write_csv(path, rows):
  with path.open("w", newline="", encoding="utf-8") as file:
    csv.writer(file).writerows(rows)
  return path


def assert_close(actual, expected, tolerance=1e-4):
  """Each leaf to within `tolerance` of its own largest value.

  The softmax ignores a key's bias, whose gradient is therefore rounding noise.
  """
  assert jax.tree.structure(actual) == jax.tree.structure(expected)
  for (path, left), right in zip(
    jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
  ):
    is_noise = jax.tree_util.keystr(path).endswith(("['key']['bias']", "['key']['added_bias']"))
    room = tolerance * max(np.abs(right).max(), 0.01 * is_noise)
    np.testing.assert_allclose(left, right, rtol=0, atol=room, err_msg=str(path))


def weights(run):
  params = selectors.flatten(tlx.load(run).params)
  return {path: np.asarray(leaf).tobytes() for path, leaf in params.items()}


def logged_rows(run):
  return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def snapshot(folder):
  return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def python(*args, **environment):
  """Runs a fresh interpreter and returns what it prints."""
  env = os.environ | {"PYTHONPATH": str(ROOT)} | environment
  done = subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, env=env)
  assert done.returncode == 0, done.stderr[-4000:]
  return done.stdout
