"""Prints the MiB a device that `tlx plan` expects for each run, and what the CPU compiler takes."""

import argparse
import json

import jax
import numpy as np
from jax.sharding import Mesh

import tlx
from tlx import data, meta, models, runs, training, tuning
from tlx.core import meshes
from tlx.runs.kinds import make_job

SMALL = {"architecture": models.T5(), "dtype": "bfloat16", "batch_size": 8}
ADAMW = {"optimizer": training.adamw}
RUNS = {
  "plain": {"input_length": 256},
  "data=4, AdamW": {"batch_size": 16, "mesh": {"data": 4}, **ADAMW},
  "4 micro-batches": {"batch_size": 16, "microbatches": 4, "dropout": 0.0},
  "32 tokens, AdamW": {"input_length": 32, **ADAMW},
  "64 rows, remat": {"batch_size": 64, "input_length": 256, "remat": True},
  "scanned, remat": {"scan_layers": True, "remat": True},
  "LoRA": {
    "tuner": tuning.LoRA(8, 16, ["*/query/kernel", "*/value/kernel"]),
    "architecture": None,
  },
  "MAML": {"batch_size": 1, "input_length": 64, "method": meta.MAML(meta.InnerLoop(3))},
  "data=2,fsdp=2,model=2": {"batch_size": 16, "mesh": {"data": 2, "fsdp": 2, "model": 2}},
  "fsdp=8, remat, AdamW": {"batch_size": 32, "remat": True, "mesh": {"fsdp": 8}, **ADAMW},
}


def compiled_bytes(run):
  shape = tuple(meshes.imagined(run.mesh).shape.values())
  job = make_job(run, Mesh(np.reshape(jax.devices()[: np.prod(shape)], shape), meshes.AXES))
  traced = job.stepper().trace(job.abstract_state, job.batch_shapes(job.mesh))
  found = traced.lower().compile().memory_analysis()
  fresh_outputs = found.output_size_in_bytes - found.alias_size_in_bytes
  return found.argument_size_in_bytes + found.temp_size_in_bytes + fresh_outputs


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("names", nargs="*", default=list(RUNS))
  parser.add_argument("--model", default="google-t5/t5-small")
  parser.add_argument("--text", help="in place of WikiText-2")
  args = parser.parse_args()
  jax.config.update("jax_num_cpu_devices", 8)
  task = data.text_task(args.text) if args.text else data.builtin("wikitext2")
  for name in args.names:
    source = data.TaskEpisodes(task, shots=8, queries=8) if "method" in RUNS[name] else task
    run = runs.Run(source, args.model, **SMALL | RUNS[name])
    sizes = tlx.plan(run, device="tpu-v4").asked.memory_bytes, compiled_bytes(run)
    print(json.dumps([name, *(round(size / 2**20) for size in sizes)]), flush=True)
