import dataclasses
import json
import re

import pytest

import tlx
from tests.helpers import ROOT, TINY, logged_rows, python
from tlx import data, runs
from tlx.cli import main
from tlx.core import meshes, selectors, sharding
from tlx.core.errors import UserError
from tlx.models import T5
from tlx.runs.text_job import TextJob

ELEVEN_BILLION = T5(
  width=1024, mlp_width=65536, heads=128, head_width=128, encoder_layers=24, decoder_layers=24
)


@pytest.fixture
def corpus(tmp_path):
  """Every row is full, and has 512 inputs and 114 targets or 32 and 8."""
  (path := tmp_path / "text.txt").write_text("a " * 568 * 33 * 4)
  return data.text_task(path)


@pytest.fixture
def small(corpus, tiny_folder):
  return runs.Run(corpus, str(tiny_folder), batch_size=8, input_length=32)


def forward_flops(t5, rows, inputs, targets):
  inner = t5.heads * t5.head_width

  def attention(length, memory):
    return 2 * t5.width * inner * (length + memory) + 2 * inner * length * memory

  mlp = 2 * t5.width * t5.mlp_width
  encoder = attention(inputs, inputs) + mlp * inputs
  decoder = attention(targets, targets) + attention(targets, inputs) + mlp * targets
  logits = targets * t5.width * t5.vocab_size
  return 2 * rows * (t5.encoder_layers * encoder + t5.decoder_layers * decoder + logits)


@pytest.mark.slow
def test_flops_and_traffic_match_their_closed_forms(small):
  def asked(mesh, **settings):
    return tlx.plan(small, device="tpu-v5e", mesh=mesh, **settings).asked

  ((rows, inputs, targets),) = tlx.inspect(small, rows=8).shapes
  forward, parameters = (
    forward_flops(TINY, rows, inputs, targets),
    tlx.inspect(small).trained_parameters,
  )
  by_data = asked({"data": 4}, rows=8)
  assert by_data.flops == pytest.approx(3 * forward, rel=0.01)
  assert 3.5 * forward < asked({"data": 4}, rows=8, remat=True).flops < 4 * forward
  # A ring sends 2 (n − 1) / n of the gradient. The embedding's is summed at each of its 3 uses.
  summed = parameters + 2 * TINY.vocab_size * TINY.width
  assert by_data.traffic_bytes == pytest.approx(
    {"data": 1.5 * 4 * summed, "fsdp": 0, "model": 0}, rel=0.03
  )
  # Weights are gathered twice in bfloat16, and gradients scattered once in float32.
  assert asked({"fsdp": 4}, rows=8).traffic_bytes["fsdp"] == pytest.approx(
    0.75 * 8 * summed, rel=0.1
  )


@pytest.mark.slow
def test_mfu_counts_the_models_flops_and_not_recomputation(small, tmp_path):
  ((rows, inputs, targets),) = tlx.inspect(small).shapes
  row = logged_rows(tlx.train(small, tmp_path / "run", steps=3, remat=True, peak_teraflops=1e-3))[
    -1
  ]
  flops = row["mfu"] * 1e9 * row["seconds_per_step"]
  assert flops == pytest.approx(3 * forward_flops(TINY, rows, inputs, targets), rel=0.02)


@pytest.mark.slow
def test_the_command_says_what_fits(tmp_path, tiny_folder, corpus, capsys):
  (config := tmp_path / "big.gin").write_text(
    "from __gin__ import dynamic_registration\nfrom tlx import data\nfrom tlx import runs\n"
    f"include 'models/t5-large.gin'\nruns.Run.model = '{tiny_folder}'\n"
    f"data.text_task.train = '{tmp_path}/text.txt'\nruns.Run.data = @data.text_task()\n"
  )
  plan = ["plan", str(config), "--device", "TPU-v5e", "--batch-size", "128"]
  main([*plan, "--devices", "8"])
  report = capsys.readouterr().out
  for fact in ("737,668,096 parameters on 8 × tpu-v5e", "does not fit", "rough estimate"):
    assert fact in report
  advice = re.search(r"^(--mesh .*?)  ", report, re.MULTILINE)[1]
  assert "remat=True" in advice
  main([*plan, *advice.split()])
  assert "It fits" in capsys.readouterr().out


def test_mistakes_and_wasted_devices_are_named(small):
  with pytest.raises(UserError, match="Did you mean 'tpu-v5e'"):
    tlx.plan(small, device="tpu-5e")
  with pytest.raises(UserError, match="covers 3 devices and there are 4"):
    tlx.plan(small, device="h100", devices=4, mesh={"fsdp": 3})
  assert "75% of the rows are padding" in repr(tlx.plan(small, device="h100", devices=32, rows=8))


@pytest.mark.parametrize(
  ("platform", "kind", "shape"),
  [
    ("tpu", "TPU v4", {"fsdp": 32, "model": 8}),
    pytest.param("cuda", "NVIDIA H200", {"fsdp": 256}, marks=pytest.mark.slow),
  ],
)
def test_t5_11b_lowers_on_256_devices_with_its_state_spread_evenly(small, platform, kind, shape):
  run = dataclasses.replace(small, architecture=ELEVEN_BILLION, input_length=512, batch_size=256)
  mesh = meshes.imagined(shape, 256, kind, "tpu" if platform == "tpu" else "gpu")
  job = TextJob(dataclasses.replace(run, remat=True), mesh)
  assert selectors.count(job.abstract_params) == 11_307_321_344
  total = sharding.bytes_on_a_device(job.state_shapes(meshes.imagined()))
  print(sharding.bytes_on_a_device(job.abstract_state) / (total / 256))
  assert sharding.bytes_on_a_device(job.abstract_state) < 1.1 * total / 256
  traced = job.stepper().trace(job.abstract_state, job.batch_shapes(mesh))
  assert "mhlo.num_partitions = 256" in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.slow
def test_planned_memory_is_near_the_compilers(tiny_folder, corpus, tmp_path):
  args = [ROOT / "benchmarks/planned_memory.py", "plain", "data=4, AdamW", "scanned, remat"]
  args += ["--model", tiny_folder, "--text", tmp_path / "text.txt"]
  output = python(*args, JAX_DISABLE_MOST_OPTIMIZATIONS="false")
  print(output)
  found = list(map(json.loads, output.splitlines()))
  assert len(found) == 3
  for name, planned, compiled in found:
    assert planned == pytest.approx(compiled, rel=0.2), name
