import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.helpers import assert_close
from tlx import training
from tlx.core.types import LossOutput, Mean


def rms(x):
  return np.sqrt(np.mean(x**2))


def test_adafactor_follows_the_papers_algorithm():
  """Algorithms 4 and 5 of Shazeer and Stern 2018, with T5's rate in place of their own."""
  rng = np.random.default_rng(0)
  shapes = {"factored": (128, 160), "narrow": (32, 200), "vector": (50,), "tiny": (5,)}
  expected = {name: rng.normal(size=shape) for name, shape in shapes.items()}
  expected["tiny"] *= 1e-5
  optimizer, params = training.adafactor(0.01), jax.tree.map(jnp.float32, expected)
  state, rows, columns, full = optimizer.init(params), 0, 0, dict.fromkeys(shapes, 0)
  for step in range(1, 6):
    grads = {name: rng.normal(size=shape) * step**2 for name, shape in shapes.items()}
    updates, state = optimizer.update(jax.tree.map(jnp.float32, grads), state, params)
    params, decay = optax.apply_updates(params, updates), 1 - step**-0.8
    for name, grad in grads.items():
      squares = grad**2 + 1e-30
      second = full[name] = decay * full[name] + (1 - decay) * squares
      if name == "factored":
        rows = decay * rows + (1 - decay) * squares.sum(1)
        columns = decay * columns + (1 - decay) * squares.sum(0)
        second = np.outer(rows, columns) / rows.sum()
      update = grad / np.sqrt(second)
      change = -0.01 * max(rms(expected[name]), 1e-3) * update / max(1, rms(update))
      assert_close(updates[name], change)
      expected[name] = expected[name] + change


def test_adafactor_agrees_with_optax_where_rows_have_no_gradient():
  rng = np.random.default_rng(1)
  params, grads = jnp.float32(rng.normal(size=(2, 200, 128)))
  grads = grads.at[:150].set(0).at[:, 7].set(0)
  ours, theirs = training.adafactor(0.01), optax.adafactor(0.01)
  assert_close(*(each.update(grads, each.init(params), params)[0] for each in (ours, theirs)))


def test_adamw_decays_kernels_only():
  params = {"dense": {"kernel": jnp.array(2.0)}, "norm": {"scale": jnp.array(2.0)}}
  optimizer = training.adamw(0.1, weight_decay=0.5)
  updates, _ = optimizer.update(params, optimizer.init(params), params)
  assert_close(updates, {"dense": {"kernel": -0.1 * (1 + 0.5 * 2)}, "norm": {"scale": -0.1}})


@pytest.mark.parametrize(
  ("schedule", "values"),
  [
    (training.constant, {0: 1, 99: 1}),
    (training.linear_decay, {0: 0.2, 4: 1, 5: 1, 62: 0.4, 99: 1 / 95}),
    (training.cosine_decay, {0: 0.2, 5: 1, 24: np.cos(np.pi / 10) ** 2, 100: 0}),
    (training.inverse_sqrt, {0: 1, 10_000: 1, 250_000: 100 / 500}),
  ],
)
def test_schedules(schedule, values):
  assert {step: schedule(step, 100) for step in values} == pytest.approx(values, abs=1e-6)


@pytest.mark.parametrize("microbatches", [1, 2])
def test_a_step_divides_once_clips_freezes_and_threads_state(microbatches):
  def loss(params, batch, context):
    errors = params["w"] * context.frozen["scale"] - batch["y"]
    return LossOutput(Mean(batch["n"] * errors**2 / 2, batch["n"]), state=context.state + 1)

  learner = training.GradientLearner(loss, optax.sgd(1.0), "w", microbatches, 2.0, jnp.int32(0))
  state = learner.init({"w": jnp.array(0.0), "scale": jnp.array(2.0)})
  batch = {"y": jnp.array([1.0, 5.0]), "n": jnp.array([3.0, 1.0])}
  state, metrics = learner.step(state, batch, jax.random.key(0))
  # The weighted mean of y is 2, so the gradient is −2 · 2, and it is clipped to −2.
  assert metrics["gradient_norm"].total == 4
  assert metrics["loss"] == (14, 4)
  assert state.params == {"w": 2, "scale": 2}
  assert (state.step, state.model_state) == (1, microbatches)
