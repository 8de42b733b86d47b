import jax
import numpy as np
import pytest

from tests.helpers import TINY, assert_close, random_model
from tlx import meta, tuning
from tlx.core import selectors
from tlx.core.episodes import TEXT, Spec
from tlx.runs.blueprint import Blueprint

LORA = tuning.LoRA(rank=2, alpha=6, targets=["*/query/kernel", "*/value/kernel"])


@pytest.mark.slow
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


@pytest.mark.parametrize("method", [None, meta.MAML()], ids=["Adam", "plain descent"])
def test_it_starts_at_its_kernels_scale_except_under_a_meta_learner(tiny, method):
  large = jax.tree.map(lambda leaf: 20 * leaf, tiny.params)
  blueprint = Blueprint(TINY, tuning.Combined([tuning.LoRA()]), None, method, Spec(TEXT))
  own = jax.jit(blueprint.complete)(large, jax.random.key(0))["encoder"]["layer_0"]["mlp"]["up"]
  bound = 32**-0.5 if method else np.sqrt(np.mean(own["kernel"] ** 2))
  assert np.abs(own["lora_a"]).max() == pytest.approx(bound, rel=0.01)
