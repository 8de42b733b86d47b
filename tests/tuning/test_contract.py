"""What every tuner must do: each on a tiny T5, and two on each other family."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tlx
from tests.families import suited
from tests.helpers import assert_close, python, random_examples
from tests.tuning.tuners import CASES, LENGTH, TUNERS, plain_model, started, trained
from tlx import meta
from tlx.core import selectors
from tlx.core.episodes import TEXT, Spec
from tlx.core.fingerprints import digest
from tlx.core.ragged import Examples, Ragged
from tlx.core.types import Context
from tlx.data.packing import Packer, with_slots
from tlx.models import Execution
from tlx.models.model import as_arrays, unmergeable
from tlx.objectives import text_to_text
from tlx.runs import adapters, opening, saved
from tlx.runs.blueprint import Blueprint
from tlx.training import GradientLearner

QUICK = [("t5", name) for name in ("bias", "adapter", "prefix", "prompt", "lora", "qlora")]
MERGING = ("head", "top", "lora", "qlora")
NOT_THE_IDENTITY = ("qlora", "prefix", "prompt", "p_tuning", "prompt_pool", "mam", "unipelt")


def cases(wanted=lambda family: True):
  chosen = [
    pytest.param(*case, marks=[pytest.mark.slow] * (case not in QUICK))
    for case in CASES
    if wanted(case[0])
  ]
  return pytest.mark.parametrize(("family", "name"), chosen)


def examples(model):
  """Their rows are, like their longest source, exactly as wide as a prefix is long."""
  inputs = Ragged.from_lists([[5, 0, 7, 9], [11], [13, 6, 8], [21, 22, 23, 24]])
  targets = Ragged.from_lists([[30, 31, 32], [33, 34, 35, 36], [37], [38, 0]])
  return suited(Examples(inputs, targets), model.architecture)


def unpacked(model):
  batch = {}
  for side, tokens in zip(("input", "target"), examples(model), strict=True):
    batch[f"{side}s"], batch[f"{side}_segments"] = tokens.pad(len(tokens), tokens.lengths.max())
  return batch


def packed(model):
  return with_slots(Packer(2, ((16, 8),))(examples(model)))


@functools.cache
def logits_function(blueprint, network):
  return jax.jit(lambda params, batch: network.logits_for(blueprint.weights(params), batch))


def logits(family, name, params):
  blueprint, _, model = started(family, name)
  batch = unpacked(model)
  return logits_function(blueprint, model.network)(params, batch)[batch["target_segments"] > 0]


@functools.cache
def plain_logits_function(network):
  return jax.jit(network.logits_for)


def plain_logits(model, params):
  batch = unpacked(model)
  return plain_logits_function(model.network)(params, batch)[batch["target_segments"] > 0]


@cases()
def test_it_starts_as_the_model_and_merges_where_its_method_does(family, name):
  (blueprint, first, model), plain = started(family, name), plain_model(family)
  before, start = plain_logits(plain, plain.params), logits(family, name, first)
  if name in NOT_THE_IDENTITY:
    assert np.abs(start - before).max() > 1e-3
  else:
    assert_close(start, before, 1e-6)

  params = selectors.merge(*trained(family, name)[1:3])
  after = logits(family, name, params)
  assert np.abs(after - start).max() > 1e-3
  merges = name in MERGING or (name, family) == ("bias", "bert")
  assert bool(unmergeable(jax.eval_shape(blueprint.merged, params))) != merges
  if merges:
    merged = jax.jit(lambda params: as_arrays(blueprint.merged(params)))(params)
    assert_close(plain_logits(model, merged), after)


@cases()
def test_a_packed_step_has_the_unpacked_logits_and_moves_only_what_trains(family, name):
  blueprint, tuned, frozen, model = trained(family, name)
  params, batch = selectors.merge(tuned, frozen), packed(model)

  def loss(tuned, batch, context):
    weights = blueprint.weights(selectors.merge(tuned, context.frozen))
    return text_to_text(model.network, weights, batch, context)._replace(
      state=model.network.logits_for(weights, batch)
    )

  learner = GradientLearner(loss, optax.adamw(0.1), blueprint.tuned)
  state, _ = jax.jit(lambda params: learner.step(learner.init(params), batch, None))(params)
  assert_close(state.frozen, frozen, 0)
  gradients = state.optimizer[0].mu
  assert jax.tree.structure(gradients) == jax.tree.structure(tuned)
  assert selectors.count(state.optimizer) == 2 * selectors.count(tuned) + 1
  moved = {path for path, leaf in selectors.flatten(gradients).items() if np.any(leaf)}
  still = {path for path in selectors.flatten(tuned) if path not in moved and "key/" not in path}
  assert still == ({"encoder/prompt/keys"} if name == "prompt_pool" else set())  # by its own loss

  rows, columns = np.nonzero(batch["target_segments"])
  order = np.argsort(
    batch["examples"][rows, batch["target_segments"][rows, columns] - 1], stable=True
  )
  assert_close(state.model_state[rows, columns][order], logits(family, name, params))


@cases(lambda family: "bert" not in family)
def test_cached_decoding_equals_uncached(family, name):
  blueprint, tuned, frozen, model = trained(family, name)
  params, batch = selectors.merge(tuned, frozen), unpacked(model)
  assert batch["inputs"].shape[1] == LENGTH

  @jax.jit
  def decode(params):
    run = model.network.run
    weights, previous = blueprint.merged(params), np.roll(batch["targets"], 1, axis=1)
    cache = run("start", weights, batch["inputs"], batch["input_segments"], LENGTH, 2)

    def step(cache, tokens):
      return run("step", weights, tokens.repeat(2), cache)[::-1]

    return jax.lax.scan(step, cache, previous.T)[1].swapaxes(0, 1)[1::2]

  assert_close(decode(params)[batch["target_segments"] > 0], logits(family, name, params))


def test_an_example_beyond_the_slots_is_not_passed_off_as_prompted():
  blueprint, params, model = started("t5", "prompt")
  batch = {name: array for name, array in packed(model).items() if name != "slots"}
  assert np.isnan(logits_function(blueprint, model.network)(params, batch)).any()


ELSEWHERE = """
import sys, numpy as np, tlx
from tests.tuning.test_contract import unpacked
from tlx.core import placing, sharding

run = sharding.jit_on_mesh(static_argnums=(0,))(lambda net, *args: net.logits_for(*args))
for path in sys.argv[1:]:
  model = tlx.load(path, mesh={"fsdp": 2, "model": 2})
  assert model.params["embedding"]["table"].addressable_shards[0].data.shape[1] == 16
  batch = unpacked(model)
  found = run(model.mesh, model.network, model.params, placing.place_rows(model.mesh, batch))
  np.save(path + ".npy", np.asarray(found)[batch["target_segments"] > 0])
"""


@pytest.mark.slow
def test_its_adapter_file_gives_the_same_logits_in_a_fresh_process_on_a_mesh(tmp_path):
  expected = {}
  for family, name in CASES:
    blueprint, tuned, frozen, model = trained(family, name)
    if not (base := tmp_path / family).exists():
      tlx.export(plain_model(family), base)
    named = {"name": str(base), "fingerprint": digest(opening.open_model(str(base)).fingerprint())}
    (folder := tmp_path / f"{family}-{name}").mkdir()
    adapters.write_adapter(
      folder / adapters.ADAPTER, saved.make_record(blueprint, model.usage, "", named), tuned
    )
    expected[folder / adapters.ADAPTER] = logits(family, name, selectors.merge(tuned, frozen))
  python("-c", ELSEWHERE, *expected, JAX_NUM_CPU_DEVICES="4")
  for path, own in expected.items():
    assert_close(np.load(f"{path}.npy"), own)


SHARDED = """
import jax, json, sys
from tests.helpers import assert_close
from tests.tuning.test_contract import packed
from tests.tuning.tuners import CASES, trained
from tlx.core import meshes, placing, selectors, sharding
from tlx.core.types import Context
from tlx.objectives import text_to_text

mesh = meshes.make_mesh({"fsdp": 2, "model": 2})
for case in CASES[:int(sys.argv[1])]:
  blueprint, tuned, frozen, model = trained(*case)

  def loss(tuned, frozen, batch):
    weights = blueprint.weights(selectors.merge(tuned, frozen))
    return text_to_text(model.network, weights, batch, Context()).loss.value

  slope, batch = sharding.jit_on_mesh(())(jax.value_and_grad(loss)), packed(model)
  placed = jax.device_put(selectors.merge(tuned, frozen), sharding.of(blueprint.shapes(mesh)))
  found = slope(mesh, *selectors.split(placed, blueprint.tuned), placing.place_rows(mesh, batch))
  assert_close(found, slope(None, tuned, frozen, batch))
  print(json.dumps(case))
"""


@pytest.mark.slow
def test_its_sharded_gradient_is_that_of_one_device():
  lines = python("-c", SHARDED, len(TUNERS), JAX_NUM_CPU_DEVICES="4").splitlines()
  assert [tuple(json.loads(line)) for line in lines] == [("t5", name) for name in TUNERS]


@pytest.mark.slow
@cases()
def test_second_order_maml_over_its_weights_matches_finite_differences(family, name):
  own, tuned, frozen, model = trained(family, name)
  method, rng = meta.MAML(meta.InnerLoop(1, 0.1)), np.random.default_rng(0)
  base = Blueprint(own.architecture, own.tuner, None, method, Spec(TEXT)).base(Execution())
  sides = [suited(random_examples(3, seed, (5, 4)), model.architecture) for seed in range(2)]
  episode = dict(zip(("support", "query"), map(Packer(2, ((16, 6),)), sides), strict=True))
  with jax.enable_x64():
    tuned, frozen = jax.tree.map(
      lambda x: x.astype("f8") if x.dtype == "f4" else x, (tuned, frozen)
    )
    direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), tuned)

    def along(t):
      moved = optax.tree.add_scale(tuned, t, direction)
      return method.loss(base, moved, episode, Context(frozen=frozen)).loss.value

    at = jax.jit(jax.value_and_grad(along))
    values, slopes = np.array([at(jnp.float64(t)) for t in (-1e-7, 0, 1e-7)]).T
  assert slopes[1] == pytest.approx((values[2] - values[0]) / 2e-7, rel=1e-5)
