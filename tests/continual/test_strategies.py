"""Each strategy on a linear model, against numbers worked out by hand or in NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from tlx import continual
from tlx.continual.strategy import Lesson, Outputs, Problem
from tlx.continual.streams import Stream
from tlx.core.types import Context
from tlx.evaluation import forgetting

CLASSES = np.array([[1, 1, 0, 0], [0, 0, 1, 1]], bool)
RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(6, 3))
OLD, NEW = (
  {"w": RNG.normal(size=(3, 4)).astype("f"), "f": RNG.normal(size=3).astype("f")} for _ in "on"
)


def outputs(params, batch, context):
  features = batch["inputs"] * params["f"]
  return Outputs(features, features @ params["w"], batch["targets"], jnp.ones(len(features)))


def layers(params, batch, context):
  return [(batch["inputs"] * params["f"]) ** 2]


def lesson(inputs, targets, params=NEW, task=0, classes=CLASSES, **settings):
  seen = np.logical_or.accumulate(classes)
  problem = Problem(len(classes), None, outputs, layers, classes, seen, width=3, **settings)
  batch = {"inputs": jnp.array(inputs, "f"), "targets": jnp.array(targets)}
  return Lesson(
    problem, jax.tree.map(jnp.array, params), batch, Context(jax.random.key(0)), jnp.int32(task)
  )


def importance(strategy, own, state=None):
  return strategy.after_task(own, state or strategy.init(own.problem, own.trainable))[0]


def test_the_empirical_fisher_squares_each_examples_own_gradient():
  """With no weights p is a half, so the two gradients are opposite and their mean is zero."""
  zero = {"w": np.zeros((3, 4), "f"), "f": np.ones(3, "f")}
  found = importance(continual.EWC(empirical=True), lesson([[2, 0, 0]] * 2, [0, 1], zero))
  np.testing.assert_allclose(found["importance"]["w"], [[1, 1, 0, 0], [0] * 4, [0] * 4], atol=1e-6)


def test_the_fisher_is_that_of_the_models_own_predictions():
  inputs = np.tile(INPUTS[:5], (4000, 1))
  found = importance(continual.EWC(), lesson(inputs, [2] * 20_000, task=1))["importance"]["w"]
  features = inputs * NEW["f"]
  p = softmax(features @ NEW["w"], axis=1)
  np.testing.assert_allclose(found, (features**2).T @ (p * (1 - p)) / 20_000, rtol=0.04)


def test_mas_takes_each_examples_absolute_gradient():
  inputs = INPUTS
  found = importance(continual.MAS(), lesson(inputs, [0] * 6))["importance"]["w"]
  features = inputs * NEW["f"]
  each = 2 * features[:, :, None] * (features @ NEW["w"] * CLASSES[0])[:, None]
  np.testing.assert_allclose(found, np.abs(each).mean(axis=0), rtol=1e-5)


def test_importances_add_up_with_decay_and_the_anchor_moves():
  strategy, own = continual.MAS(decay=0.5), lesson([[1, 2, 3]], [0])
  first = importance(strategy, own)
  second = importance(strategy, own, first | {"anchor": OLD})
  np.testing.assert_allclose(second["importance"]["w"], 1.5 * first["importance"]["w"], rtol=1e-6)
  np.testing.assert_array_equal(second["anchor"]["w"], NEW["w"])


def test_the_penalty():
  state = {"anchor": {"w": jnp.array([1.0, 0.0])}, "importance": {"w": jnp.array([2.0, 0.5])}}
  cost, slope = jax.value_and_grad(continual.EWC(10.0).penalty)(
    {"w": jnp.array([2.0, -2.0])}, state
  )
  assert cost == 5 * (2 * 1 + 0.5 * 4)
  assert slope["w"].tolist() == [20, -10]


@pytest.mark.parametrize("is_told", [False, True])
def test_lwf_compares_the_earlier_classes_only(is_told):
  inputs, classes = (
    INPUTS[:4],
    np.eye(4, dtype=bool)[[0, 2, 3]] | np.eye(4, dtype=bool)[[1, 2, 3]],
  )
  own = lesson(inputs, [3] * 4, task=2, classes=classes, is_told=is_told)
  nats = []
  for group in ([0, 1], [2]) if is_told else ([0, 1, 2],):
    old, new = (softmax((inputs * p["f"] @ p["w"])[:, group] / 2, axis=1) for p in (OLD, NEW))
    nats.append((old * np.log(old / new)).sum(axis=1))
  found = continual.LwF(3.0).added_loss(own, OLD)
  np.testing.assert_allclose(found, 3 * 4 * np.mean(nats, axis=0), atol=1e-5)


def test_feature_distillation():
  """The features are (3, 4, 0) and (4, 3, 0), whose cosine is 24 / 25."""
  now, before = ({"w": NEW["w"], "f": np.array(f, "f")} for f in ([3, 4, 0], [4, 3, 0]))
  own = lesson([[1, 1, 1]], [2], now, task=1)
  assert continual.LUCIR(5.0).added_loss(own, before) == pytest.approx(5 * 0.04, rel=1e-4)
  spatial = 7 * 2**0.5 / np.hypot(9, 16)
  expected = 2**0.5 * (3 * spatial + 0.04)
  assert continual.PODNet(3.0).added_loss(own, before) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", [continual.LwF, continual.LUCIR, continual.PODNet])
def test_the_first_task_has_nothing_to_distil(kind):
  assert kind().added_loss(lesson([[1, 2, 3]], [0]), OLD) == 0


def test_own_classes_leaves_out_those_of_other_tasks():
  inputs = INPUTS[:2]
  output, _ = continual.OwnClasses().own_loss(lesson(inputs, [3, 0], task=1), {})
  logits = inputs * NEW["f"] @ NEW["w"]
  expected = [softmax(logits[0, 2:])[1], softmax(logits[1, :2])[0]]
  np.testing.assert_allclose(output.loss.total, -np.log(expected), rtol=1e-5)


def test_the_memory_averages_a_hit_and_writes_a_miss_over_the_oldest():
  memory, plain = continual.KeyValueMemory(3, 0.3), {"w": NEW["w"], "f": np.ones(3, "f")}
  state = {"keys": jnp.eye(3), "values": jnp.array([0, 1, 1]), "ages": jnp.array([9, 2, 5])}
  own = lesson([[0.8, 0.6, 0], [0.6, 0.8, 0]], [0, 2], plain, task=1)
  output, after = memory.own_loss(own, state)
  np.testing.assert_allclose(output.loss.total, [0.6 - 0.8 + 0.3, 0.8 - 0 + 0.3], rtol=1e-5)
  averaged = np.array([1.8, 0.6, 0]) / np.hypot(1.8, 0.6)
  np.testing.assert_allclose(after["keys"], [averaged, [0, 1, 0], [0.6, 0.8, 0]], atol=1e-6)
  assert (after["values"].tolist(), after["ages"].tolist()) == ([0, 1, 2], [0, 3, 0])
  assert memory.logits(own.outputs, after).argmax(axis=1).tolist() == [2, 2]
  far = dataclasses.replace(own, batch=own.batch | {"inputs": jnp.eye(3)[:2]})
  assert memory.logits(far.outputs, after).argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_a_stream_has_no_later_task_and_only_its_buffer_of_earlier_ones(seed):
  rng = np.random.default_rng(seed)
  classes = [2 * task + rng.integers(0, 2, rng.integers(30, 60)) for task in range(4)]
  every, starts = np.concatenate(classes), np.cumsum([0, *map(len, classes)])
  strategies = [continual.Rehearsal(size := int(rng.integers(6, 20)))]
  stream = Stream(
    classes, lambda examples: 40, 7, strategies, seed, lambda own, rng: rng.permutation(own)
  )
  kept = set()
  for task in range(4):
    batches = np.array([stream.examples(task, step) for step in range(40)])
    assert batches.shape == (40, 7) and batches.max() < starts[task + 1]
    own, buffer = batches[batches >= starts[task]], set(batches[batches < starts[task]].tolist())
    assert len(own) == pytest.approx(280 / (task + 1), abs=1)
    assert np.ptp(np.bincount(own - starts[task], minlength=len(classes[task]))) <= 1
    if task:
      assert len(buffer) == size and np.ptp(np.bincount(every[list(buffer)])) <= 1
      assert {each for each in buffer if each < starts[task - 1]} <= kept
    kept = buffer


def test_an_epoch_covers_a_tasks_own_examples_whatever_is_rehearsed():
  classes, strategies = [np.zeros(12, int)] * 3, [continual.Rehearsal(4)]
  stream = Stream(classes, lambda size: round(size / 6), 6, strategies, 0, lambda own, rng: own)
  assert stream.starts == [0, 2, 6, 12]
  assert set(range(24, 36)) <= {each for step in range(6) for each in stream.examples(2, step)}


def test_forgetting_and_transfer():
  scores = np.array([[0.1, 0.2, 0.3], [0.9, 0.4, 0.0], [1.0, 0.8, 0.2], [0.5, 0.7, 0.6]])
  expected = {"forgetting": 0.3, "backward_transfer": -0.25, "forward_transfer": 0.05}
  assert forgetting.summary(scores) == pytest.approx(expected)
  assert forgetting.summary(2 - scores, lower_is_better=True) == pytest.approx(expected)
