import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.cases import slow_except
from tests.helpers import assert_close
from tests.meta.problems import problem
from tlx import meta, training
from tlx.core.types import Context, LossOutput, Mean

RNG = np.random.default_rng(0)
ROOT = RNG.normal(size=(4, 4))
HESSIAN = (ROOT @ ROOT.T / 4 + 0.5 * np.eye(4)).astype("f4")
START, CENTRE, GOAL = RNG.normal(size=(3, 4)).astype("f4")
RATE = 0.2
CONTRACTION = np.eye(4) - RATE * HESSIAN
ADAM = functools.partial(optax.adam, eps=1e-3)


def bowl(params, batch, context):
  offset = params["x"] - batch["centre"]
  return LossOutput(Mean(offset @ HESSIAN @ offset / 2, jnp.ones(())))


def after(steps):
  return CENTRE + np.linalg.matrix_power(CONTRACTION, steps) @ (START - CENTRE)


def gradients(differentiation, steps):
  """Of the distance to the goal, for the start and for the centre that the batch holds."""

  def distance(start, centre):
    loop = meta.InnerLoop(steps, RATE)
    fast = loop(bowl, {"x": start}, {"centre": centre}, differentiation=differentiation).params
    return jnp.sum((fast["x"] - GOAL) ** 2) / 2

  return jax.jit(jax.grad(distance, (0, 1)))(START, CENTRE)


@pytest.mark.parametrize(
  ("differentiation", "steps", "exact_steps"),
  [
    (meta.Exact(), 0, 0),
    (meta.Exact(), 1, 1),
    (meta.Exact(), 7, 7),
    (meta.Exact(states=1), 7, 7),
    (meta.Exact(states=3), 7, 7),
    (meta.ReverseOverReverse(), 7, 7),
    (meta.Truncated(2), 7, 2),
    (meta.Truncated(9), 7, 7),
    (meta.FirstOrder(), 7, 0),
  ],
  ids=str,
)
def test_each_mode_gives_its_closed_form_on_a_quadratic(differentiation, steps, exact_steps):
  jacobian, slope = np.linalg.matrix_power(CONTRACTION, exact_steps), after(steps) - GOAL
  expected = (jacobian @ slope, (np.eye(4) - jacobian) @ slope)
  np.testing.assert_allclose(gradients(differentiation, steps), expected, atol=1e-5)


def test_the_implicit_gradient_is_the_closed_form():
  jacobian = np.linalg.inv(np.eye(4) + HESSIAN / 1.5)
  slope = CENTRE + jacobian @ (START - CENTRE) - GOAL
  expected = (jacobian @ slope, (np.eye(4) - jacobian) @ slope)
  np.testing.assert_allclose(gradients(meta.Implicit(1.5, 4), 100), expected, atol=1e-5)


@pytest.mark.parametrize("differentiation", [meta.Exact(2), meta.Truncated(2)], ids=str)
def test_it_observes_each_step_and_leaves_other_parameters_alone(differentiation):
  params, seen = meta.InnerLoop(5, RATE)(
    bowl,
    {"x": START, "y": GOAL},
    {"centre": CENTRE},
    adapted="x",
    differentiation=differentiation,
    observe=lambda params: params["x"] + params["y"],
  )
  np.testing.assert_allclose(seen, [after(k) + GOAL for k in range(1, 6)], atol=1e-5)
  np.testing.assert_array_equal(params["y"], GOAL)


@pytest.mark.parametrize("differentiation", [meta.Exact(), meta.Exact(2)], ids=str)
def test_gradients_reach_what_the_loss_the_optimiser_and_the_observer_close_over(differentiation):
  rows = RNG.normal(size=(5, 6, 4))

  def objective(outer):
    def weighted(params, batch, context):
      weights = batch["real"] * jax.nn.sigmoid(batch["rows"] @ outer["weighing"])
      return LossOutput(Mean(weights * jnp.tanh(batch["rows"] @ params["x"]) ** 2, weights))

    _, seen = meta.InnerLoop(5, microbatches=4)(
      weighted,
      {"x": outer["start"]},
      lambda step: {"rows": jnp.asarray(rows)[step], "real": jnp.ones(6)},
      differentiation=differentiation,
      optimizer=optax.chain(optax.polyak_sgd(10.0), optax.adam(outer["rate"])),
      observe=lambda params: params["x"] @ outer["weighing"],
    )
    return jnp.sin(seen).sum()

  outer = {"start": START, "weighing": GOAL, "rate": np.float32(0.1)}
  assert meta.check_meta_gradient(objective, outer) < 1e-6


NETWORKS = ["perceptron", "convnet", "t5", "lora"]
EXACT_MODES = {
  "forward over reverse": (meta.Exact(), 1),
  "replayed, in micro-batches": (meta.Exact(states=2), 2),
  "reverse over reverse": (meta.ReverseOverReverse(), 1),
}


@pytest.mark.parametrize("network", slow_except(NETWORKS, "perceptron", "lora"))
@pytest.mark.parametrize("mode", slow_except(EXACT_MODES, "forward over reverse"))
def test_exact_modes_match_finite_differences_with_dropout_and_adam(network, mode):
  differentiation, microbatches = EXACT_MODES[mode]
  inner = meta.InnerLoop(3, 0.01, ADAM, microbatches=microbatches)
  method = meta.MAML(inner, differentiation=differentiation)
  base, params, episode, context = problem(network, method, dropout=0.1)
  assert (
    meta.check_meta_gradient(functools.partial(method.loss, base), params, episode, context) < 1e-5
  )


@pytest.mark.parametrize("network", slow_except(NETWORKS, "perceptron"))
def test_first_order_fails_the_same_check(network):
  method = meta.FirstOrderMAML(meta.InnerLoop(3, 0.01, ADAM))
  base, params, episode, context = problem(network, method, dropout=0.1)
  with pytest.raises(AssertionError, match="finite differences give"):
    meta.check_meta_gradient(
      functools.partial(method.loss, base), params, episode, context, tolerance=1e-2
    )


def test_the_check_finds_a_wrong_gradient_in_a_small_part():
  def objective(params):
    return 1e4 * jnp.sum(params["large"] ** 2) + 1e-3 * jax.lax.stop_gradient(params["small"])

  with pytest.raises(AssertionError, match="in small"):
    meta.check_meta_gradient(objective, {"large": START, "small": np.float32(1)})
  assert meta.check_meta_gradient(jnp.sin, 1.0) < 1e-8


@pytest.mark.parametrize(
  "optimizer",
  [
    optax.adam,
    optax.adafactor,
    optax.lamb,
    optax.lion,
    optax.rmsprop,
    training.adafactor,
    lambda learning_rate: optax.chain(optax.clip_by_global_norm(1), optax.sgd(learning_rate)),
  ],
  ids=lambda optimizer: f"{optimizer.__module__}.{optimizer.__name__}",
)
def test_a_zero_gradient_moves_nothing_and_has_finite_derivatives(optimizer):
  def product(params, batch, context):  # as LoRA starts: both gradients are zero, or one is
    return LossOutput(Mean(jnp.sum(params["a"] * params["b"]), jnp.ones(())))

  def objective(params):
    fast = meta.InnerLoop(2, 0.1, optimizer)(product, params, {}).params
    return jnp.sum((fast["a"] - 1) ** 2 + (fast["b"] - 1) ** 2), fast

  differentiate = jax.jit(jax.grad(objective, has_aux=True))
  for a in ([0.0, 1e-25, 1.0], [0.0, 0.0, 0.0]):
    grads, fast = differentiate({"a": np.float32(a), "b": np.zeros(3, "f4")})
    assert all(np.isfinite(leaf).all() for leaf in grads.values())
    assert fast["a"][0] == fast["b"][0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("network", ["perceptron", "pooled lora"])
def test_inner_microbatches_equal_one_batch(network):
  results = []
  for microbatches in (1, 4):
    method = meta.MAML(meta.InnerLoop(1, 0.3, microbatches=microbatches))
    base, params, episode, context = problem(network, method)
    loss = functools.partial(lambda m, p: m.loss(base, p, episode, context).loss.value, method)  # noqa: B023
    results.append(jax.jit(jax.value_and_grad(loss))(params))
  assert_close(*results)


def test_an_episodes_loss_is_twice_differentiable_under_vmap_and_remat():
  def distance(start):
    fast = meta.InnerLoop(3, RATE)(bowl, {"x": start}, {"centre": CENTRE}).params
    return jnp.sum((fast["x"] - GOAL) ** 2) / 2

  for outer in (jax.jacrev, jax.jacfwd):
    hessians = jax.jit(jax.vmap(outer(jax.grad(jax.checkpoint(distance)))))(np.stack([START, GOAL]))
    np.testing.assert_allclose(hessians[1], np.linalg.matrix_power(CONTRACTION, 6), atol=1e-5)


def test_each_step_and_microbatch_has_its_own_dropout_key():
  def noise(params, batch, context):
    return LossOutput(Mean(params["x"] * jax.random.uniform(context.key), jnp.ones(())))

  loop, context = meta.InnerLoop(4, 1.0), Context(jax.random.key(0))
  _, seen = loop(noise, {"x": 0.0}, {}, context, observe=lambda params: params["x"])
  assert len(set(np.diff(seen, prepend=0).round(4))) == 4


def test_memory_does_not_grow_with_steps_between_kept_states():
  def memory(differentiation, steps):
    def loss(params, batch, context):
      return LossOutput(Mean(jnp.tanh(batch["x"] @ params["w"]).sum(), jnp.ones(())))

    def objective(params, batch):
      fast = meta.InnerLoop(steps)(loss, params, batch, differentiation=differentiation).params
      return loss(fast, batch, None).loss.value

    args = {"w": np.zeros((256, 256), "f4")}, {"x": np.zeros((512, 256), "f4")}
    return jax.jit(jax.grad(objective)).lower(*args).compile().memory_analysis().temp_size_in_bytes

  assert memory(meta.Exact(4), 64) < 1.05 * memory(meta.Exact(4), 8)
  assert memory(meta.Exact(4), 64) < memory(meta.ReverseOverReverse(), 64) / 10
