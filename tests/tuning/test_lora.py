import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

import tlx
from tests.helpers import TINY, assert_close, logged_rows, random_model, weights
from tlx import tuning
from tlx.core import selectors
from tlx.core.errors import UserError

LORA = tuning.LoRA(rank=2, alpha=6)


@pytest.mark.parametrize("execution", [{}, {"scan": True, "remat": True}], ids=str)
def test_it_starts_as_the_model_and_computes_what_the_summed_kernels_do(tokenizer, execution):
  model = random_model(TINY, tokenizer, **execution)
  batch, apply = model.tokenize(["the film", "bad"], ["yes", "no no"]), jax.jit(model.apply)
  added = LORA.init(model.params, jax.random.key(0))
  assert selectors.count(added) == 6 * 2 * (32 * 2 + 2 * 32)
  assert_close(LORA.merged(selectors.merge(model.params, added)), model.params, 0)

  rng = np.random.default_rng(0)
  added = jax.tree.map(lambda leaf: rng.normal(0, 0.1, leaf.shape).astype("f4"), added)
  summed, factors = selectors.flatten(model.params), selectors.flatten(added)
  for layer in {path[:-6] for path in factors}:
    summed[f"{layer}kernel"] += 3 * factors[f"{layer}lora_a"] @ factors[f"{layer}lora_b"]
  summed, params = selectors.unflatten(summed), selectors.merge(model.params, added)
  assert_close(LORA.merged(params), summed)
  assert_close(apply(LORA.weights(params), batch), apply(summed, batch))


def test_targets_must_be_kernels(tiny):
  with pytest.raises(UserError, match="only kernels, and selects embedding/table"):
    tuning.LoRA(targets="embedding/*").init(tiny.params, jax.random.key(0))


def test_an_adapter_file_holds_all_that_was_trained(finetune, tiny, tiny_folder, tmp_path):
  bindings = ["LoRA.rank = 2", "LoRA.alpha = 6"]
  run = finetune(tuning="lora", trainable="*/norm/scale", steps=30, bindings=bindings)
  assert logged_rows(run)[-1]["loss"] < 0.9 * logged_rows(run)[0]["loss"]
  assert "adamw" in (run.folder / "config.gin").read_text()
  trained, before = weights(run), weights(tiny_folder)
  changed = {path.split("/")[-2] for path in trained if trained[path] != before[path]}
  assert changed == {"query", "value", "norm"}

  adapter = shutil.move(run.folder / "adapter.safetensors", tmp_path)
  shutil.rmtree(run.folder)
  assert len(safetensors.numpy.load_file(adapter)) == 6 * 2 * 2 + 2
  assert weights(adapter) == trained
  assert tlx.load(adapter).usage.labels == ("Yes", "no")

  moved = shutil.copytree(tiny_folder, tmp_path / "moved")
  assert_close(tlx.load(adapter, base=moved).params, tlx.load(adapter).params, 0)
  other = tlx.export(
    tiny.with_params(jax.tree.map(lambda x: 2 * x, tiny.params)), tmp_path / "other"
  )
  with pytest.raises(UserError, match="whose weights were not those"):
    tlx.load(adapter, base=other)
  with open(adapter, "r+b") as file:  # noqa: PTH123
    file.seek(-1, 2)
    file.write(b"\x7f")
  with pytest.raises(UserError, match="damaged"):
    tlx.load(adapter)
