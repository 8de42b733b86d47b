"""Times what surrounds the train step: input, resuming and saving. Run it on an idle machine."""

import argparse
import dataclasses
import gzip
import json
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from compare import measure

MODEL, BATCH = "google-t5/t5-small", 32


def write_corpora(folder):
  """Two tasks' plain files: one of paragraphs and one of sentences."""
  sources = {"wiki": "wikitext-2/wiki.train.tokens.gz", "captions": "multi30k/train.en.gz"}
  for name, source in sources.items():
    text = gzip.decompress(Path(os.environ["TLX_DATA_DIR"], source).read_bytes())
    (folder / f"{name}.txt").write_bytes(text)
  return [folder / f"{name}.txt" for name in sources]


def batches_of(tasks, batch_size=BATCH):
  from tlx import data
  from tlx.runs.opening import open_tokenizer

  return data.Batches(data.Mixture(tasks), open_tokenizer(MODEL), batch_size=batch_size)


def corpus_tasks(files):
  from tlx import data

  return [data.text_task(file, name=Path(file).stem) for file in files]


def read(batches, steps):
  from tlx.data.packing import real_tokens

  start = time.perf_counter()
  made = sum(real_tokens(batches(step)) for step in steps)
  return int(made), time.perf_counter() - start


def fill_tlx(*files):
  """From text files to one epoch of packed batches, with an empty store."""
  from tlx.runs.opening import open_tokenizer

  open_tokenizer(MODEL)
  start = time.perf_counter()
  batches = batches_of(corpus_tasks(files))
  tokens, _ = read(batches, range(sum(split.size for split in batches.splits.values()) // BATCH))
  print(tokens / (time.perf_counter() - start))


def fill_seqio(*files):
  import seqio_pipeline

  print(seqio_pipeline.tokens_per_second(MODEL, files, BATCH))


def fill():
  with tempfile.TemporaryDirectory() as scratch:
    files, speeds = write_corpora(Path(scratch)), {"fill_tlx": [], "fill_seqio": []}
    for _ in range(3):
      shutil.rmtree(Path(scratch, "tokens"), ignore_errors=True)
      for side, found in speeds.items():
        output, _, _ = measure([sys.executable, __file__, side, *files], TLX_CACHE_DIR=scratch)
        found.append(float(output))
  ours, theirs = map(statistics.median, speeds.values())
  print(f"Filling: {ours:,.0f} tokens/s against seqio's {theirs:,.0f}, {ours / theirs:.2f} times")


def stored():
  """From a filled store, on one core."""
  from tlx import data

  os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
  for names, batch_size in [
    (["sst2"], 8),
    (["sst2"], 32),
    (["sst2"], 1024),
    (["sst2", "mrpc", "cola", "wikitext2"], 32),
    (["wikitext2"], 32),
  ]:
    batches = batches_of(data.builtins(names), batch_size)
    read(batches, [0])
    tokens, seconds = read(batches, range(1000, 1000 + 2**17 // batch_size))
    print(f"{'+'.join(names)}, {batch_size} a batch: {tokens / seconds / 1e6:.1f}M tokens/s")


def resuming():
  """One more step of a run whose checkpoint and log are renumbered to say that it got far."""
  import jax

  import tlx
  from tlx import data, models, runs
  from tlx.runs.text_job import TextJob
  from tlx.training.checkpoints import Checkpoints, Progress

  tiny = models.T5(width=64, mlp_width=128, heads=1, encoder_layers=1, decoder_layers=1)
  run = runs.Run(data.Mixture(data.builtins(["sst2", "wikitext2"])), architecture=tiny)
  run = dataclasses.replace(run, batch_size=8, input_length=64, eval_examples=1)
  with tempfile.TemporaryDirectory() as scratch:
    first, times = tlx.train(run, Path(scratch, "first"), steps=2).folder, {10: [], 10**6: []}
    row = json.loads((first / "metrics.jsonl").read_text().splitlines()[-1])
    state = Checkpoints(first / "checkpoints").restore(2, TextJob(run).abstract_state)
    for turn in range(3):
      for step, seconds in times.items():
        out = shutil.copytree(first, Path(scratch, f"{step} {turn}"))
        rows = (json.dumps(row | {"step": n}) + "\n" for n in range(10, step + 1, 10))
        (out / "metrics.jsonl").write_text("".join(rows))
        number = jax.device_put(np.int32(step), state.step.sharding)
        checkpoints = Checkpoints(out / "checkpoints")
        checkpoints.save(state._replace(step=number), Progress(step, step))
        checkpoints.wait()
        start = time.perf_counter()
        tlx.train(run, out, steps=step + 1)
        seconds.append(time.perf_counter() - start)
  for step, seconds in times.items():
    print(f"From step {step:,}: {statistics.median(seconds):.2f} s")


def memory_of(file):
  """The process's own memory. Mapped pages are the system's cache, which it can take back."""
  peak, process = [0], psutil.Process()

  def watch():
    while True:
      usage = process.memory_info()
      peak[0] = max(peak[0], usage.rss - usage.shared)
      time.sleep(0.01)

  threading.Thread(target=watch, daemon=True).start()
  read(batches_of(corpus_tasks([file])), range(3000))
  print(f"A corpus of {Path(file).stat().st_size / 1e6:,.0f} MB: {peak[0] / 2**20:,.0f} MiB")


def memory():
  from tlx.runs.opening import open_tokenizer

  with tempfile.TemporaryDirectory() as scratch:
    os.environ["TLX_CACHE_DIR"] = scratch
    open_tokenizer(MODEL)
    text = write_corpora(Path(scratch))[0].read_bytes()
    for size in (10**8, 10**9):
      (file := Path(scratch, "corpus.txt")).write_bytes(text * -(-size // len(text)))
      print(measure([sys.executable, __file__, "memory_of", file])[0].decode(), end="")


def saving():
  from tlx import data, runs, training
  from tlx.runs.text_job import TextJob
  from tlx.training import nans
  from tlx.training.checkpoints import Checkpoints, Progress

  run = runs.Run(data.builtin("sst2"), MODEL)
  for optimizer in (training.adafactor, training.adamw):
    job = TextJob(dataclasses.replace(run, optimizer=optimizer))
    state, _ = job.stepper().advance(job.first_state(), 0, 1)
    with tempfile.TemporaryDirectory(dir=".") as folder:
      checkpoints, times = Checkpoints(Path(folder)), []
      for step in range(6):
        start = time.perf_counter()
        nans.first_non_finite(state)
        checkpoints.save(state, Progress(step, step))
        stall = time.perf_counter() - start
        checkpoints.wait()
        times.append((stall, time.perf_counter() - start))
    stall, whole = np.median(times[1:], axis=0)
    print(f"{optimizer.__name__}: a stall of {stall:.3f} s in {whole:.2f} s, {stall / whole:.1%}")


if __name__ == "__main__":
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("what", help="fill, stored, resuming, memory or saving")
  parser.add_argument("files", nargs="*", help=argparse.SUPPRESS)
  args = parser.parse_args()
  globals()[args.what](*args.files)
