import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.families import FAMILIES
from tlx import training
from tlx.core import meshes, selectors
from tlx.core.types import LossOutput, Mean
from tlx.models.model import abstract_params
from tlx.training.by_depth import rate_factors

SHAPES = {name: abstract_params(FAMILIES[name], meshes.imagined()) for name in ("t5", "bert")}
ULMFIT = training.Unfreezing(0, 10, ())


def test_t5_unfreezes_both_stacks_from_the_top_with_the_embedding_throughout():
  starts = training.Unfreezing().starts(SHAPES["t5"], list(selectors.flatten(SHAPES["t5"])), 100)
  late = {path.rsplit("/", path.count("/") - 1)[0] for path, start in starts.items() if start}
  assert late == {f"{x}/{y}" for x in ("encoder", "decoder") for y in ("layer_0", "positions")}
  assert set(starts.values()) == {0, 50}


def test_ulmfit_goes_from_the_head_to_the_embeddings_at_falling_rates():
  paths = ["transform/dense/kernel", "encoder/layer_1/mlp/up/bias", "encoder/layer_0/mlp/up/bias"]
  paths += ["type_embedding/table"]
  factors = rate_factors(SHAPES["bert"], paths, 100, 1 / 2.6, ULMFIT)
  for step, open_ones in ((9, 1), (10, 2), (29, 3), (30, 4)):
    expected = [2.6**-depth * (depth < open_ones) for depth in range(4)]
    np.testing.assert_allclose([factors(step)[path] for path in paths], expected, rtol=1e-6)


def test_the_first_depth_that_trains_does_so_at_once_and_at_the_whole_rate():
  path = "encoder/layer_0/mlp/up/bias"
  assert rate_factors(SHAPES["bert"], [path], 100, 1 / 2.6, ULMFIT)(0) == {path: 1}


def test_the_slanted_triangle_is_the_papers():
  steps, cut = np.arange(1000), 100
  height = np.where(steps < cut, steps / cut, 1 - (steps - cut) / (9 * cut))
  np.testing.assert_allclose(training.slanted_triangular(steps, 1000), (1 + 31 * height) / 32, 1e-5)


def test_a_pull_to_the_start_gives_the_posterior_mean_and_leaves_a_new_head_free():
  def loss(params, batch, context):
    return LossOutput(Mean(((params["old"] - 5) ** 2 + (params["new"] - 5) ** 2) / 2, jnp.ones(())))

  pull = training.PullToStart(strength=3)
  learner = training.GradientLearner(loss, optax.sgd(0.2), penalty=pull, new=["new"])
  state, step = learner.init({"old": jnp.ones(()), "new": jnp.ones(())}), jax.jit(learner.step)
  for _ in range(80):
    state, metrics = step(state, {}, None)
  assert selectors.flatten(state.trainable) == pytest.approx({"old": (5 + 3) / 4, "new": 5}, 1e-5)
  assert metrics["penalty"].value == pytest.approx(3 / 2)
