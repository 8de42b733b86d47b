"""Prints each run's planned MiB a device, and the compiler's. It needs 8 devices."""

import json
import sys

import jax
import numpy as np
from jax.sharding import Mesh

import tlx
from tlx import data, meta, models, runs, training, tuning
from tlx.api.training import make_job
from tlx.core import meshes

SMALL = {"architecture": models.T5(), "dtype": "bfloat16"}
RUNS = {
  "t5-small": {"batch_size": 8, "input_length": 256},
  "AdamW, remat, fsdp=8": {
    "batch_size": 32,
    "remat": True,
    "optimizer": training.adamw,
    "mesh": {"fsdp": 8},
  },
  "data=2,fsdp=2,model=2": {"batch_size": 16, "mesh": {"data": 2, "fsdp": 2, "model": 2}},
}
MORE = {
  "short": {"batch_size": 8, "input_length": 32, "optimizer": training.adamw},
  "chunks": {"batch_size": 64, "input_length": 256, "remat": True},
  "microbatches": {"batch_size": 16, "microbatches": 4, "dropout": 0.0},
  "scan": {"batch_size": 8, "scan_layers": True, "remat": True},
  "lora": {
    "batch_size": 8,
    "tuner": tuning.LoRA(),
    "architecture": None,
    "model": "google-t5/t5-small",
  },
  "maml": {"batch_size": 1, "input_length": 64, "method": meta.MAML(meta.InnerLoop(3))},
  "base": {
    "batch_size": 16,
    "mesh": {"fsdp": 2, "model": 4},
    "remat": True,
    "architecture": models.T5(
      width=768,
      mlp_width=2048,
      heads=12,
      encoder_layers=4,
      decoder_layers=4,
      gated=True,
      activation="gelu_new",
      tie_head=False,
    ),
  },
}


def compiled_bytes(run):
  shape = tuple(meshes.imagined(run.mesh).shape.values())
  job = make_job(run, Mesh(np.reshape(jax.devices()[: np.prod(shape)], shape), meshes.AXES))
  traced = job.stepper().trace(job.abstract_state, job.batch_shapes(job.mesh))
  found = traced.lower().compile().memory_analysis()
  fresh_outputs = found.output_size_in_bytes - found.alias_size_in_bytes
  return found.argument_size_in_bytes + found.temp_size_in_bytes + fresh_outputs


if __name__ == "__main__":
  model, text, *names = sys.argv[1:]
  for name in names or RUNS:
    settings, task = (RUNS | MORE)[name], data.text_task(text)
    source = data.TaskEpisodes(task, shots=8, queries=8) if "method" in settings else task
    run = runs.Run(source, **{"model": model} | SMALL | settings)
    planned = tlx.plan(run, device="tpu-v4").asked.memory_bytes
    print(
      json.dumps([name, round(planned / 2**20), round(compiled_bytes(run) / 2**20)]), flush=True
    )
