"""However a batch is laid out or a network is run, the loss and its gradient stay the same."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.helpers import ARCHITECTURES, TINY, assert_close, random_examples, random_model
from tlx.core.types import Context
from tlx.data.packing import Packer
from tlx.layers.basic import Embedding
from tlx.models import Execution
from tlx.objectives import text_to_text
from tlx.training import GradientLearner

EXAMPLES = random_examples(12)
PACKED = Packer(4, ((32, 14),))(EXAMPLES)


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model(request, tokenizer):
  return random_model(ARCHITECTURES[request.param], tokenizer)


def loss_and_gradient(network, params, batch, key=None, microbatches=1):
  loss = functools.partial(text_to_text, network)
  learner = GradientLearner(loss, optax.identity(), microbatches=microbatches)
  grads, metrics, _ = jax.jit(learner.gradients)(learner.init(params), batch, key)
  return float(metrics["loss"].total / metrics["loss"].weight), grads


@pytest.fixture(scope="module")
def packed_result(model):
  return loss_and_gradient(model.network, model.params, PACKED)


@pytest.mark.parametrize("side", ["left", "right"])
def test_packed_equals_padded(model, packed_result, side):
  batch = {}
  for name, tokens in zip(("input", "target"), EXAMPLES, strict=True):
    ids, real = tokens.pad(13, 16)
    ids = np.where(real, ids, 77)  # what lies under padding must not matter
    shifts = 16 - real.sum(1) if side == "left" else np.zeros(13, int)
    for key, rows in ((f"{name}s", ids), (f"{name}_segments", real)):
      batch[key] = np.stack([np.roll(row, n) for row, n in zip(rows, shifts, strict=True)])
  assert_close(loss_and_gradient(model.network, model.params, batch), packed_result)


def test_a_packed_example_has_the_logits_and_loss_it_has_alone(model):
  logits = model.apply(model.params, PACKED)
  losses = text_to_text(model.network, model.params, PACKED, Context(), z_loss=0).loss
  for row, slot in np.argwhere(PACKED["examples"])[::4]:
    inputs, targets = (
      side.values[None] for side in EXAMPLES.take(PACKED["examples"][row, [slot]] - 1)
    )
    ones = np.ones_like(inputs), np.ones_like(targets)
    alone = jax.jit(model.network.apply)(
      {"params": model.params}, inputs, ones[0], targets, ones[1]
    )
    assert_close(logits[row, PACKED["target_segments"][row] == slot + 1], alone[0])
    expected = optax.softmax_cross_entropy_with_integer_labels(alone, targets).sum()
    assert_close(losses.total[row, slot], expected)
    assert losses.weight[row, slot] == targets.size


def test_accumulated_equals_one_batch(model, packed_result):
  assert_close(loss_and_gradient(model.network, model.params, PACKED, None, 4), packed_result)


def test_remat_and_scan_change_nothing_even_with_dropout(model, packed_result):
  def result(**options):
    network = model.architecture.build(Execution(dropout=0.1, **options))
    return loss_and_gradient(network, model.params, PACKED, jax.random.key(1))

  plain = result()
  assert abs(plain[0] - packed_result[0]) > 1e-3
  assert_close(result(remat=True), plain)
  assert_close(result(scan=True, remat=True), plain)


def test_cached_decoding_equals_uncached(model):
  batch = model.tokenize(["the film was good", "bad"], ["abcdef", "ghijkl"])
  run = functools.partial(model.network.apply, {"params": model.params})
  cache, logits = run(batch["inputs"], batch["input_segments"], 12, 1, method="start"), []
  step = jax.jit(functools.partial(run, method="step"))
  for position in range(batch["targets"].shape[1]):
    next_logits, cache = step(batch["targets"][:, position - 1], cache)
    logits.append(next_logits)
  assert_close(np.stack(logits, 1), model.apply(model.params, batch))


def test_bfloat16_is_near_float32_and_leaves_float32_gradients(model, packed_result):
  network = model.architecture.build(Execution("bfloat16"))
  loss, grads = loss_and_gradient(network, model.params, PACKED)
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


def test_float64_stays_float64_and_second_derivatives_match_finite_differences(tokenizer):
  model = random_model(ARCHITECTURES["1.1"], tokenizer, dropout=0.1, remat=True, scan=True)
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
  logits, real = tiny.apply(tiny.params, PACKED), PACKED["target_segments"] > 0
  smooth = optax.smooth_labels(jax.nn.one_hot(PACKED["targets"], TINY.vocab_size), 0.2)
  expected = optax.softmax_cross_entropy(logits, smooth) + 0.1 * np.log(np.exp(logits).sum(-1)) ** 2
  output = text_to_text(
    tiny.network, tiny.params, PACKED, Context(), z_loss=0.1, label_smoothing=0.2
  )
  assert_close(output.loss.total.sum(), expected[real].sum())
