"""Each tuner against its own definition."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from tests.families import FAMILIES
from tests.helpers import TINY, assert_close
from tests.tuning.tuners import LENGTH, TUNERS, plain_model, started, trained
from tlx import models, tuning
from tlx.core import meshes, selectors
from tlx.core.errors import UserError
from tlx.layers.attention import Attention
from tlx.runs.blueprint import Blueprint
from tlx.tuning import nf4
from tlx.tuning.prefixes import KeysAndValues

D, F, V = 32, 64, 192  # TINY's width, MLP and vocabulary; it has two layers in each stack
ATTENTIONS, MLPS, NORMS = 6, 4, 12 * D
LSTM = 4 * 6 * (D + 6 + 1)


def bottleneck(width):
  return 2 * D * width + width + D


def lora(rank):
  return rank * (ATTENTIONS * 4 * 2 * D + MLPS * 2 * (D + F))


COUNTS = {
  "head": D * V,
  "top": 3 * 4 * D * D + 2 * 2 * D * F + 7 * D,
  "bias": ATTENTIONS * 4 * D + MLPS * (F + D),
  "lora": lora(2),
  "qlora": lora(2),
  "adapter": (ATTENTIONS + MLPS) * bottleneck(4) + NORMS,
  "ffn_adapter": MLPS * bottleneck(4) + NORMS,
  "parallel_adapter": MLPS * bottleneck(4),
  "compacter": 2 * MLPS * 3 * (D + 8) + 4**3 + NORMS,
  "prefix": ATTENTIONS * 2 * LENGTH * D,
  "prompt": LENGTH * D,
  "prompt_pool": 4 * (LENGTH // 2 + 1) * D,
  "p_tuning": LENGTH * D + 2 * LSTM + (12 + 1) * 6 + (6 + 1) * D,
  "mam": LENGTH * D + (D + 1) * 6 + ATTENTIONS * 2 * 6 * D + MLPS * bottleneck(4),
  "unipelt": ATTENTIONS * (2 * 2 * 2 * D + 2 * LENGTH * D + 3 * (D + 1))
  + MLPS * (bottleneck(4) + D + 1)
  + NORMS,
}


def count(architecture, tuner):
  blueprint = Blueprint(architecture, tuner)
  return selectors.count(selectors.split(blueprint.shapes(meshes.imagined()), blueprint.tuned)[0])


@pytest.mark.parametrize("name", TUNERS)
def test_trained_parameters_are_as_many_as_its_formula_says(name):
  assert count(dataclasses.replace(TINY, tie_head=name != "head"), TUNERS[name]) == COUNTS[name]


def test_at_full_size_they_are_the_published_shares():
  assert (
    count(models.RoBERTa(), tuning.LoRA(8, 16, ["*/query/kernel", "*/value/kernel"])) == 294_912
  )
  t5_base = models.T5(32128, 768, 3072, 12, 64, 12, 12)
  compacter_plus_plus = count(t5_base, tuning.Compacter(targets="*/mlp"))
  assert 100 * compacter_plus_plus / 222_903_552 == pytest.approx(0.047, abs=0.0005)


def test_compacters_matrices_are_sums_of_kronecker_products():
  blueprint, tuned, frozen, _ = trained("t5", "compacter")
  made = blueprint.weights(selectors.merge(tuned, frozen))["encoder"]["layer_0"]["mlp"]["compacter"]
  own = tuned["encoder"]["layer_0"]["mlp"]["compacter"]
  for name in ("down", "up"):
    terms = zip(tuned["compacter_rules"], own[f"{name}_s"], own[f"{name}_t"], strict=True)
    assert_close(getattr(made, name), sum(np.kron(rule, s @ t.T) for rule, s, t in terms))


@pytest.mark.parametrize("name", ["ffn_adapter", "parallel_adapter"])
def test_an_adapter_on_a_relu_mlp_lies_where_its_paper_puts_it(name):
  blueprint, tuned, frozen, model = trained("t5", name)
  params = selectors.merge(tuned, frozen)
  layer = params["encoder"]["layer_0"]
  layer["attention"]["out"]["kernel"] = np.zeros((D, D), "f4")
  tokens = np.array([[5, 6, 7]])
  found = model.network.run("read", blueprint.weights(params), tokens, np.ones_like(tokens))

  def norm(x, own):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * own["scale"]

  x, mlp = params["embedding"]["table"][tokens], layer["mlp"]
  read = norm(x, layer["mlp_norm"])
  y = np.maximum(read @ mlp["up"]["kernel"], 0) @ mlp["down"]["kernel"]
  own, z, scale = (mlp[name], read, 4) if name in mlp else (mlp["adapter"], y, 1)
  y += scale * (np.maximum(z @ own["down"] + own["down_bias"], 0) @ own["up"] + own["up_bias"])
  assert_close(found, norm(x + y, params["encoder"]["norm"]))


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_prefix_is_more_keys_and_values_for_each_group_of_heads(is_gated):
  rng = np.random.default_rng(0)
  x, (keys, values), weight = (
    rng.normal(size=(3, 8)),
    rng.normal(size=(2, 5, 4)),
    rng.normal(size=8),
  )
  sizes = {"query": 8, "key": 4, "value": 4, "out": 8}
  q, k, v, out = kernels = [rng.normal(0, 0.4, (8, size)) for size in sizes.values()]
  params = {name: {"kernel": kernel} for name, kernel in zip(sizes, kernels, strict=True)}
  gate = {"weight": weight, "bias": np.ones(1)} if is_gated else None
  params = jax.tree.map(jnp.float32, params | {"prefix": KeysAndValues(keys, values, gate=gate)})

  def attend(self, x):
    return self(x, self.project(x), jnp.tri(3, dtype=bool)[None])

  found = Attention(8, 4, 2, key_heads=2).apply({"params": params}, x[None], method=attend)
  for place in range(3):
    opening = scipy.special.expit(x[place] @ weight + 1) if is_gated else 1
    seen = [np.vstack([opening * p, x[: place + 1] @ w]) for p, w in ((keys, k), (values, v))]
    heads = []
    for head, query in enumerate((x[place] @ q).reshape(4, 2)):
      own_keys, own_values = (each.reshape(-1, 2, 2)[:, head // 2] for each in seen)
      heads.append(scipy.special.softmax(own_keys @ query) @ own_values)
    assert_close(found[0, place], np.concatenate(heads) @ out)


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_a_prompt_of_tokens_embeddings_is_those_tokens_before_the_input(family):
  model, words = plain_model(family), np.array([[20, 21, 22]])
  stack = "encoder" if "encoder" in model.params else "decoder"
  prompt = {stack: {"prompt": model.params["embedding"]["table"][words[0]]}}
  inputs, targets = np.array([[5, 6]]), np.array([[7, 8, 9]])

  def logits(params, inputs):
    batch = {"inputs": inputs, "targets": targets, "target_segments": np.ones_like(targets)}
    return jax.jit(model.apply)(params, batch | {"input_segments": np.ones_like(inputs)})

  expected = logits(model.params, np.hstack([words, inputs]))
  assert_close(logits(selectors.merge(model.params, prompt), inputs), expected)


def test_a_pool_gives_an_input_its_nearest_prompts_and_draws_their_keys_to_it():
  blueprint, params, model = started("t5", "prompt_pool")
  ones, weights = np.ones((1, 3), int), blueprint.weights(params)
  batch = {"inputs": np.array([[5, 6, 7]]), "targets": ones}
  batch |= {"input_segments": ones, "target_segments": ones}
  read = jax.jit(lambda params: model.network.run("read", params, batch["inputs"], ones))
  query, pool = read(plain_model("t5").params)[0].mean(axis=0), weights["encoder"]["prompt"]
  cosines = pool.keys_ND @ query / np.linalg.norm(query) / np.linalg.norm(pool.keys_ND, axis=1)
  nearest = np.argsort(-cosines)[:2]
  chosen = weights["encoder"] | {"prompt": np.concatenate(pool.prompts_NPD[nearest])}
  assert_close(read(weights), read(weights | {"encoder": chosen}))

  def cost(params):
    return blueprint.tuner.added_loss(model.network, blueprint.weights(params), batch)[0, 0]

  value, slopes = jax.jit(jax.value_and_grad(cost))(params)
  assert_close(value, 0.5 * (2 - cosines[nearest].sum()))
  assert set(np.flatnonzero(slopes["encoder"]["prompt"]["keys"].any(axis=1))) == set(nearest)


def test_a_prompt_starts_as_embeddings_and_takes_none_of_the_models_positions():
  blueprint, params, model = started("gpt2", "prompt")
  weights = blueprint.weights(params)
  gaps = np.abs(weights["decoder"]["prompt"][:, None] - params["embedding"]["table"]).max(axis=-1)
  assert gaps.min(axis=1).max() < 1e-6
  full = np.ones((1, FAMILIES["gpt2"].longest), int)
  assert np.isfinite(jax.jit(lambda: model.network.run("read", weights, full, full))()).all()


PUBLISHED_LEVELS = [-1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343]
PUBLISHED_LEVELS += [-0.09105004, 0, 0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983]
PUBLISHED_LEVELS += [0.56261700, 0.72295684, 1]


def test_nf4_has_the_published_levels():
  np.testing.assert_allclose(nf4.LEVELS, PUBLISHED_LEVELS, atol=3e-7)


@pytest.mark.parametrize("shape", [(512, 96), (32, 32), (70, 33)], ids=str)
def test_nf4_rounds_each_block_to_its_nearest_levels_in_at_most_4_2_bits(shape):
  rng = np.random.default_rng(0)
  kernel = (rng.normal(size=shape) * rng.uniform(0.5, 2, shape[1])).astype("f4")
  packed = nf4.Packed.of(kernel)
  assert 8 * sum(leaf.nbytes for leaf in jax.tree.leaves(packed)) / kernel.size <= 4.2
  blocks = np.pad(kernel.T.ravel(), (0, -kernel.size % 64)).reshape(-1, 64)
  peaks = np.abs(blocks).max(axis=1, keepdims=True)
  levels = np.array(PUBLISHED_LEVELS)
  nearest = levels[np.abs((blocks / peaks)[..., None] - levels).argmin(axis=-1)] * peaks
  expected = nearest.ravel()[: kernel.size].reshape(shape[::-1]).T
  found = np.asarray(packed.dense())
  assert np.mean(np.isclose(found, expected, rtol=0.02)) > 0.98  # the scales are rounded too
  assert np.linalg.norm(found - kernel) < 1.005 * np.linalg.norm(expected - kernel)


def test_nf4_keeps_a_kernel_of_zeros():
  assert not np.any(nf4.Packed.of(np.zeros((64, 4), "f4")).dense())


def test_a_qlora_step_never_holds_all_its_layers_unpacked():
  architecture = models.Llama(64, width=256, mlp_width=512, heads=4, layers=8, key_heads=4)
  blueprint = Blueprint(architecture, TUNERS["qlora"])
  network, tokens = architecture.build(models.Execution()), np.ones((1, 2), int)
  shapes = blueprint.shapes(meshes.make_mesh())

  def loss(tuned, frozen):
    weights = blueprint.weights(selectors.merge(tuned, frozen))
    return network.run("read", weights, tokens, tokens).sum()

  program = jax.jit(jax.grad(loss)).lower(*selectors.split(shapes, blueprint.tuned)).compile()
  layer_bytes = 4 * (4 * 256 * 256 + 3 * 256 * 512)
  assert program.memory_analysis().temp_size_in_bytes < 2 * layer_bytes
  assert program.memory_analysis().argument_size_in_bytes < 8 * layer_bytes / 6


@pytest.mark.parametrize(
  ("make", "cause"),
  [
    (lambda: tuning.LoRA(targets="*/q_proj/kernel"), r"No parameter matches '\*/q_proj/kernel'"),
    (lambda: tuning.LoRA(targets="embedding/*"), "only kernels, and selects embedding/table"),
    (lambda: tuning.Adapter(targets=["*/mlp", "*/ffn"]), r"matches '\*/ffn'.*layer_0/attention"),
    (lambda: tuning.Prefix(targets="*/attn"), r"matches '\*/attn'"),
    (lambda: tuning.Prefix(targets="*/mlp"), "only attentions"),
    (lambda: tuning.Combined([tuning.NF4("*/dense"), tuning.LoRA()]), r"matches '\*/dense'"),
    (lambda: tuning.Combined([tuning.NF4(), tuning.TopLayers(1)]), "Packed weights cannot train"),
    (lambda: tuning.Combined([tuning.LoRA(), TUNERS["qlora"]]), "LoRA is combined with itself"),
    (lambda: tuning.Combined([tuning.Prompt(), tuning.PTuning()]), "both add encoder/prompt"),
    (lambda: tuning.Gated([tuning.Prompt()]), "nothing to gate"),
    (lambda: tuning.TopLayers(3), "this model has 2"),
    (lambda: tuning.Compacter(terms=3), "must divide"),
  ],
)
def test_settings_that_cannot_work_are_refused_with_the_cause(make, cause):
  with pytest.raises(UserError, match=cause):
    count(TINY, make())
