"""Sharded equals one device. The devices are simulated, in another process."""

import json

import optax
import pytest

import tlx
from tests.helpers import assert_close, logged_rows, python

SCRIPT = """
import json, sys, optax, tlx
from tlx.core import selectors
model, table, out, mesh = sys.argv[1:4] + [json.loads(sys.argv[4])]
run = tlx.finetune(model, train=table, eval=table, input="text", target="label", out=out, steps=4,
                   batch_size=8, mesh=mesh, **json.loads(sys.argv[5]), optimizer=optax.sgd)
loaded = tlx.load(run, mesh=mesh)
kernel = loaded.params["encoder"]["layer_0"]["mlp"]["up"]["kernel"]
answers = tlx.predict(loaded, ["good", "bad film", "a"], beams=2, free=True, max_new_tokens=5)
print(json.dumps([kernel.addressable_shards[0].data.shape, answers, run.metrics]))
"""
SETTINGS = {"dtype": "float32", "dropout": 0.0, "learning_rate": 0.1}


@pytest.mark.parametrize(
  ("mesh", "shard", "options"),
  [
    ({}, [32, 64], {}),
    ({"data": 2, "fsdp": 2, "model": 2}, [16, 32], {"microbatches": 2, "scan_layers": True}),
  ],
)
@pytest.mark.slow
def test_a_mesh_gives_one_devices_losses_weights_and_answers(
  finetune, tiny, tiny_folder, reviews, tmp_path, mesh, shard, options
):
  alone = finetune("alone", eval=reviews, steps=4, optimizer=optax.sgd, **SETTINGS)
  args = (tiny_folder, reviews, tmp_path / "mesh", json.dumps(mesh), json.dumps(SETTINGS | options))
  shape, answers, metrics = json.loads(python("-c", SCRIPT, *args, JAX_NUM_CPU_DEVICES="8"))

  assert shape == shard
  assert metrics == pytest.approx(alone.metrics, rel=1e-4)
  inputs = ["good", "bad film", "a"]
  assert answers == tlx.predict(alone, inputs, beams=2, free=True, max_new_tokens=5)
  for name in ("loss", "gradient_norm"):
    assert_close(*([row[name] for row in logged_rows(run)] for run in (tmp_path / "mesh", alone)))
  moves = [optax.tree.sub(tlx.load(run).params, tiny.params) for run in (tmp_path / "mesh", alone)]
  assert_close(*moves, tolerance=1e-3)  # differences of float32 weights, so less exact than they
