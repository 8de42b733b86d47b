"""However a batch is laid out or a network is run, the loss and its gradient stay the same."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tlx
from tests.cases import slow_except
from tests.families import FAMILIES, one_layer, suited, tiny_model
from tests.helpers import TINY, assert_close, python, random_examples, random_model
from tlx import meta
from tlx.core import marks, selectors
from tlx.core.episodes import TEXT, Spec
from tlx.core.types import Context
from tlx.data.packing import Packer
from tlx.layers.basic import Embedding
from tlx.models import Execution
from tlx.objectives import text_to_text
from tlx.runs.blueprint import Blueprint
from tlx.training import GradientLearner

EXAMPLES = random_examples(12)
PACKED = Packer(4, ((32, 14),))(EXAMPLES)
UNLIKE = ["t5", "bert", "llama"]  # an encoder-decoder, an encoder and a decoder


@pytest.fixture(scope="module", params=slow_except(FAMILIES, *UNLIKE))
def model(request):
  return tiny_model(request.param)


def packed(model):
  return Packer(4, ((40, 14),))(suited(EXAMPLES, model.architecture))


@functools.cache
def compiled(network, microbatches):
  loss = functools.partial(text_to_text, network)
  learner = GradientLearner(loss, optax.identity(), microbatches=microbatches)
  return jax.jit(lambda params, *args: learner.gradients(learner.init(params), *args))


def loss_and_gradient(network, params, batch, key=None, microbatches=1):
  grads, metrics, _ = compiled(network, microbatches)(params, batch, key)
  return float(metrics["loss"].total / metrics["loss"].weight), grads


@pytest.fixture(scope="module")
def packed_result(model):
  return loss_and_gradient(model.network, model.params, packed(model))


@pytest.mark.parametrize("side", ["left", "right"])
def test_packed_equals_padded(model, packed_result, side):
  batch = {}
  for name, tokens in zip(("input", "target"), suited(EXAMPLES, model.architecture), strict=True):
    ids, real = tokens.pad(13, 20)
    ids = np.where(real, ids, 77 | marks.MARK)  # what lies under padding must not matter
    shifts = 20 - real.sum(1) if side == "left" else np.zeros(13, int)
    for key, rows in ((f"{name}s", ids), (f"{name}_segments", real)):
      batch[key] = np.stack([np.roll(row, n) for row, n in zip(rows, shifts, strict=True)])
  assert_close(loss_and_gradient(model.network, model.params, batch), packed_result)


@pytest.mark.slow
def test_a_packed_example_has_the_logits_and_loss_it_has_alone(model):
  batch, examples, apply = packed(model), suited(EXAMPLES, model.architecture), jax.jit(model.apply)
  logits = apply(model.params, batch)
  loss = jax.jit(functools.partial(text_to_text, model.network, z_loss=0))
  losses = loss(model.params, batch, Context()).loss
  for row, slot in np.argwhere(batch["examples"])[::4]:
    inputs, targets = examples.take(batch["examples"][row, [slot]] - 1)
    names = ("inputs", "input_segments", "targets", "target_segments")
    own = dict(zip(names, [*inputs.pad(4, 40), *targets.pad(4, 14)], strict=True))
    alone = apply(model.params, own | {"examples": batch["examples"]})[0, : len(targets.values)]
    assert_close(logits[row, batch["target_segments"][row] == slot + 1], alone)
    expected = optax.softmax_cross_entropy_with_integer_labels(alone, targets.values).sum()
    assert_close(losses.total[row, slot], expected)
    assert losses.weight[row, slot] == len(targets.values)


@pytest.mark.slow
def test_accumulated_equals_one_batch(model, packed_result):
  assert_close(
    loss_and_gradient(model.network, model.params, packed(model), None, 4), packed_result
  )


@pytest.mark.parametrize("name", UNLIKE)
def test_remat_and_scan_change_nothing_even_with_dropout(name):
  model = tiny_model(name)

  def result(**options):
    network = model.architecture.build(Execution(dropout=0.1, **options))
    return loss_and_gradient(network, model.params, packed(model), jax.random.key(1))

  plain = result()
  assert abs(plain[0] - loss_and_gradient(model.network, model.params, packed(model))[0]) > 1e-4
  assert_close(result(scan=True, remat=name != "bert"), plain)
  if name == "t5":
    assert_close(result(remat=True), plain)


@pytest.mark.parametrize("name", [name for name in FAMILIES if FAMILIES[name].writes])
def test_cached_decoding_equals_uncached_for_each_of_several_answers(name):
  model, texts = tiny_model(name), ["the film was good", "b"]
  batch = model.tokenize(np.repeat(texts, 2).tolist(), ["abcdef", "ghijkl", "mopqrs", "uvwxyz"])
  prompts = (batch[key][::2] for key in ("inputs", "input_segments"))
  start = jax.jit(functools.partial(model.network.run, "start"), static_argnums=(3, 4))
  step = jax.jit(functools.partial(model.network.run, "step"))
  cache, logits = start(model.params, *prompts, 12, 2), []
  for position in range(batch["targets"].shape[1]):
    next_logits, cache = step(model.params, batch["targets"][:, position - 1], cache)
    logits.append(next_logits)
  real = batch["target_segments"] > 0
  assert_close(np.stack(logits, 1)[real], jax.jit(model.apply)(model.params, batch)[real])


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_skipping_what_a_causal_mask_hides_changes_nothing(name, monkeypatch):
  model = tiny_model(name)
  whole = loss_and_gradient(model.network, model.params, packed(model))
  monkeypatch.setattr("tlx.layers.attention._CAUSAL_BLOCK", 8)
  assert_close(
    loss_and_gradient(model.network.clone(dropout=0.5), model.params, packed(model)), whole
  )


def test_an_export_loads_again_with_every_weight_from_one_tensor(model, tmp_path):
  loaded = tlx.load(tlx.export(model, tmp_path, shard_bytes=50_000))
  assert loaded.architecture.build(Execution()).vocab_size == model.network.vocab_size
  assert_close(loaded.params, model.params, 0)
  batch, table = packed(model), model.architecture.weight_table()
  assert_close(
    jax.jit(loaded.apply)(loaded.params, batch), jax.jit(model.apply)(model.params, batch), 0
  )
  sources = [(table[path].name, table[path].part) for path in selectors.flatten(model.params)]
  assert len(set(sources)) == len(sources)
  texts = [("the film", "was Good."), ("", "x  y")]
  ids = (each.tokenizer.encode_inputs(texts).values for each in (loaded, model))
  np.testing.assert_array_equal(*ids)


SHARDED = """
import functools, jax
from tests.families import FAMILIES, one_layer, suited
from tests.helpers import assert_close, random_examples
from tlx.core import meshes, placing, sharding
from tlx.core.types import Context
from tlx.data.packing import Packer
from tlx.models import Execution
from tlx.models.model import from_scratch
from tlx.objectives import text_to_text

@sharding.jit_on_mesh(static_argnums=(0,))
@functools.partial(jax.value_and_grad, argnums=1)
def slope(network, params, batch):
  return text_to_text(network, params, batch, Context()).loss.value

mesh = meshes.make_mesh({"data": 2, "fsdp": 2, "model": 2})
for name in FAMILIES:
  model = from_scratch(one_layer(name), (), 0).load(mesh, Execution())
  batch = Packer(4, ((40, 14),))(suited(random_examples(12), model.architecture))
  assert model.params["embedding"]["table"].addressable_shards[0].data.shape[1] == 16
  sharded = slope(mesh, model.network, model.params, placing.place_rows(mesh, batch))
  assert_close(sharded, slope(None, model.network, jax.device_get(model.params), batch))
  print(name)
"""


@pytest.mark.slow
def test_sharded_equals_one_device():
  assert python("-c", SHARDED, JAX_NUM_CPU_DEVICES="8").split() == list(FAMILIES)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])  # tuning/ has every family, meta/ T5
def test_second_order_maml_matches_finite_differences_under_vmap_and_remat(name):
  architecture, method = one_layer(name), meta.MAML(meta.InnerLoop(1, 0.3))
  architecture = dataclasses.replace(architecture, width=16, mlp_width=16)
  base = Blueprint(architecture, None, None, method, Spec(TEXT)).base(
    Execution(dropout=0.1, remat=True)
  )
  params = random_model(architecture, ()).params
  sides = [suited(random_examples(3, seed, (5, 4)), architecture) for seed in range(2)]
  episode = dict(zip(("support", "query"), map(Packer(2, ((16, 6),)), sides), strict=True))
  rng = np.random.default_rng(0)
  with jax.enable_x64():
    params = jax.tree.map(
      lambda leaf: leaf + rng.normal(0, 0.05, leaf.shape), jax.device_get(params)
    )
    direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), params)

    def along(t):
      moved = optax.tree.add_scale(params, t, direction)
      return method.loss(base, moved, episode, Context(jax.random.key(0))).loss.value

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(along)))(jnp.array([-1e-7, 0, 1e-7]))
    assert float(slopes[1]) == pytest.approx(float(values[2] - values[0]) / 2e-7, rel=1e-5)


@pytest.mark.parametrize("name", UNLIKE)
def test_bfloat16_is_near_float32_and_leaves_float32_gradients(name):
  model = tiny_model(name)
  packed_result = loss_and_gradient(model.network, model.params, packed(model))
  network = model.architecture.build(Execution("bfloat16"))
  loss, grads = loss_and_gradient(network, model.params, packed(model))
  assert loss == pytest.approx(packed_result[0], rel=0.01)
  error = optax.tree.norm(optax.tree.sub(grads, packed_result[1]))
  assert 0 < error < 0.1 * optax.tree.norm(grads)
  assert {leaf.dtype.name for leaf in jax.tree.leaves(grads)} == {"float32"}


def test_a_frequent_tokens_gradient_is_not_rounded_away():
  def total(table):
    return (
      Embedding(4, 2, "bfloat16").apply({"params": {"table": table}}, jnp.zeros(4096, int)).sum()
    )

  assert jax.grad(total)(jnp.ones((4, 2)))[0, 0] == 4096


@pytest.mark.slow
def test_float64_stays_float64_and_second_derivatives_match_finite_differences(tokenizer):
  model = random_model(FAMILIES["mt5"], tokenizer, dropout=0.1, remat=True, scan=True)
  rng = np.random.default_rng(0)
  with jax.enable_x64():
    params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), model.params)
    direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), params)

    def along(t):
      moved = optax.tree.add_scale(params, t, direction)
      return text_to_text(model.network, moved, PACKED, Context(jax.random.key(0))).loss.total.sum()

    def orders(t):
      return along(t), *jax.value_and_grad(jax.grad(along))(t)

    value, slope, curve = np.asarray(jax.jit(jax.vmap(orders))(jnp.array([-1e-6, 0, 1e-6])))
  assert value.dtype == np.float64
  assert slope[1] == pytest.approx((value[2] - value[0]) / 2e-6, rel=1e-6)
  assert curve[1] == pytest.approx((slope[2] - slope[0]) / 2e-6, rel=1e-6)


def test_label_smoothing_and_z_loss_match_their_formulas(tiny):
  logits, real = jax.jit(tiny.apply)(tiny.params, PACKED), PACKED["target_segments"] > 0
  smooth = optax.smooth_labels(jax.nn.one_hot(PACKED["targets"], TINY.vocab_size), 0.2)
  expected = optax.softmax_cross_entropy(logits, smooth) + 0.1 * np.log(np.exp(logits).sum(-1)) ** 2
  loss = functools.partial(text_to_text, tiny.network, z_loss=0.1, label_smoothing=0.2)
  output = jax.jit(loss)(tiny.params, PACKED, Context())
  assert_close(output.loss.total.sum(), expected[real].sum())
