"""Prints how far each mesh's loss and gradients are from one device's. It needs 8 devices."""

import dataclasses
import json
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh

from tlx import data, meta, runs
from tlx.core import meshes, placing, sharding
from tlx.runs.kinds import make_job


def make_run(kind, model, inputs):
  table = data.table_task(inputs / "reviews.csv", "text", "label")
  run = runs.Run(table, model, batch_size=11, dropout=0.0, dtype="float32", input_length=32)
  if kind == "pretrain":
    return dataclasses.replace(run, data=data.text_task(inputs / "reviews.csv"), remat=True)
  if kind == "maml":
    episodes = data.TaskEpisodes(table, shots=2, queries=2)
    return dataclasses.replace(run, data=episodes, method=meta.MAML(meta.InnerLoop(2, 0.1)))
  return run


def loss_and_gradients(run, mesh):
  job = make_job(run, mesh)
  state, batch = job.first_state(), placing.place_own_rows(mesh, job.own_batch(0))
  grads, metrics, _ = sharding.jit_on_mesh(())(job.learner.gradients)(mesh, state, batch, None)
  share = sharding.bytes_on_a_device(state.params) / sum(
    leaf.nbytes for leaf in jax.tree.leaves(state.params)
  )
  return jax.device_get([metrics["loss"].value, *jax.tree.leaves(grads)]), share


if __name__ == "__main__":
  run, shapes = make_run(sys.argv[1], sys.argv[2], Path(sys.argv[3])), json.loads(sys.argv[4])
  one = Mesh(np.reshape(jax.devices()[:1], (1, 1, 1)), meshes.AXES)
  expected, _ = loss_and_gradients(run, one)
  for shape in shapes:
    found, share = loss_and_gradients(run, meshes.make_mesh(shape))
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, expected, strict=True)]
    print(json.dumps([float(max(errors)), share]))
