"""Trains and uses models on any number of hosts, and prints what should not depend on it."""

import argparse
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import mesh_utils

import tlx
from tests.helpers import logged_rows
from tlx import data, objectives, runs
from tlx.core import hosts
from tlx.core.types import Mean
from tlx.data import store

EXACT = {"dtype": "float32", "dropout": 0.0, "optimizer": optax.sgd, "log_every": 1}
COLUMNS = {"input": "text", "target": "label"}


def loss_with_a_hash(network, params, batch, context):
  """Of every token and its place, in whole numbers that no order of summing can change."""
  total = 0
  for array in jax.tree.leaves(batch):
    rows, columns = jnp.indices(array.shape)
    total += jnp.sum(array * (1 + 7 * rows + 3 * columns) % 251)
  output = objectives.text_to_text(network, params, batch, context)
  return output._replace(metrics={"hash": Mean(total.astype(jnp.float32), jnp.ones(()))})


def series(run, *names):
  return hosts.on_leader("test", lambda: [[row[n] for row in logged_rows(run)] for n in names])


def tour(model, inputs, out, mesh):
  filled, fill = [], store._fill
  store._fill = lambda *args: (filled.append(1), fill(*args))
  reviews = data.table_task(inputs / "reviews.csv", "text", "label", inputs / "reviews.csv")
  corpus = data.text_task(sorted(inputs.glob("*.txt")))
  settings = {"steps": 5, "batch_size": 13, "input_length": 24, "rows": 6, "mesh": mesh} | EXACT
  run = runs.Run(data.Mixture([reviews, corpus], data.equal), model, loss=loss_with_a_hash)
  mixed = tlx.train(run, out / "mixed", **settings)
  found = {
    "filled": hosts.together("test", lambda: len(filled)),
    "batches": series(mixed, "hash", "tokens"),
    "losses": series(mixed, "loss", "gradient_norm"),
    "scores": mixed.metrics,
  }
  loaded = tlx.load(mixed, mesh=mesh)
  kernel = loaded.params["encoder"]["layer_0"]["mlp"]["up"]["kernel"]
  found["held"] = sum(shard.data.size for shard in kernel.addressable_shards) / kernel.size
  texts = ["good", "bad film", "the film 3 was good"]
  found["answers"] = tlx.predict(loaded, texts, beams=2, max_new_tokens=4)
  tlx.export(loaded, out / "exported")

  table = {"train": inputs / "letters.csv", "eval": inputs / "others.csv", **COLUMNS}
  settings = {"steps": 2, "batch_size": 3, "eval_examples": 5, "ways": 2, "mesh": mesh} | EXACT
  learnt = tlx.meta_train(model, **table, **settings, out=out / "meta")
  adapted = tlx.adapt(learnt, support=inputs / "others.csv", **COLUMNS, out=out / "adapted")
  scores = tlx.score(adapted.folder / "adapter.safetensors", texts, ["x", "y"])
  found["few_shot"] = [*np.ravel(series(learnt, "loss")), learnt.metrics["loss"], *scores.ravel()]
  return found


if __name__ == "__main__":
  parser = argparse.ArgumentParser()
  for name, kind in {"model": str, "inputs": Path, "out": Path, "mesh": json.loads}.items():
    parser.add_argument(name, type=kind)
  for name, kind in {"--coordinator": str, "--processes": int, "--process-id": int}.items():
    parser.add_argument(name, type=kind)
  args = parser.parse_args()
  # As on a TPU, a host's devices need not be neighbours in the mesh.
  mesh_utils.create_device_mesh = lambda shape, devices, **_: np.reshape(
    devices[::2] + devices[1::2], shape
  )
  tlx.join(args.coordinator, args.processes, args.process_id)
  found = tour(args.model, args.inputs, args.out, args.mesh)
  if hosts.is_leader():
    (args.out / "found.json").write_text(json.dumps(found, default=float))
