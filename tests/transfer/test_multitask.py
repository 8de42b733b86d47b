import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tlx
from tests.helpers import assert_close, logged_rows, sentiment_rows, snapshot, weights, write_csv
from tlx import data, multitask, tuning
from tlx.core.errors import UserError
from tlx.core.types import LossOutput, Mean
from tlx.data import views
from tlx.runs import Run
from tlx.runs.folder import RunFolder
from tlx.runs.kinds import make_job
from tlx.training.by_task import BalancingLearner


def one_step(gradients, balances, shares=None, start=1.0, seed=0):
  """Each task's loss is its gradient times the weights, and plain descent takes a step of 1."""

  def loss(trainable, batch, context):
    (rows,) = batch.values()
    return LossOutput(Mean(rows @ trainable["w"], jnp.ones(1)), state=context.state)

  batch = {str(task): jnp.array([own], "f") for task, own in enumerate(gradients)}
  shares = dict(zip(batch, shares or [1.0] * len(batch), strict=True))
  learner = BalancingLearner(loss, optax.sgd(1.0), shares=shares, balances=balances)
  state = learner.init({"w": jnp.full(len(gradients[0]), start)})
  state, metrics = learner.step(state, batch, jax.random.key(seed))
  return start - state.trainable["w"], state.model_state, metrics


def test_shares_weigh_the_tasks():
  moved, _, metrics = one_step([[1, 0], [0, 2]], [], [0.25, 0.75])
  assert moved.tolist() == [0.25, 1.5] and metrics["loss"].value == 1.75


def test_pcgrad_removes_only_what_conflicts():
  """(1, 0) less its part against (−1, 1) is (½, ½), and the other way round is (0, 1)."""
  np.testing.assert_allclose(one_step([[1, 0], [-1, 1]], [multitask.PCGrad()])[0], [0.5, 1.5])
  np.testing.assert_allclose(one_step([[1, 0], [1, 1]], [multitask.PCGrad()])[0], [2, 1])


@pytest.mark.parametrize("seed", range(3))
def test_pcgrad_is_the_papers_algorithm_in_some_order(seed):
  gradients = np.random.default_rng(seed).normal(size=(3, 2))

  def projected(task, order):
    own = gradients[task].copy()
    for other in gradients[order]:
      own -= min(own @ other, 0) / (other @ other) * other
    return own

  ways = [[projected(n, np.delete(np.arange(3), n)[::turn]) for turn in (1, -1)] for n in range(3)]
  sums = [a + b + c for a in ways[0] for b in ways[1] for c in ways[2]]
  moved = one_step(gradients.tolist(), [multitask.PCGrad()], seed=seed)[0]
  assert np.abs(np.array(sums) - moved).max(axis=1).min() < 1e-5


def test_uncertainty_descends_its_own_loss_and_settles_at_twice_each_tasks():
  balance, losses = multitask.Uncertainty(0.5), jnp.array([1.0, 0.25])
  _, (state,), _ = one_step([[1.0], [0.25]], [balance])
  np.testing.assert_allclose(state, [0.25, -0.125])
  for _ in range(60):
    found, state = balance(multitask.balances.Tasks(jnp.ones(2), losses, None, None), state)
  np.testing.assert_allclose(found, 1 / (2 * losses), rtol=1e-4)


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
  folder, rows = tmp_path_factory.mktemp("tasks"), sentiment_rows(48)
  scores = [(text, number / 7 + 9 * (label == "Yes")) for number, (text, label) in enumerate(rows)]
  moods, stars = (
    write_csv(folder / n, [("text", "y"), *own]) for n, own in (("a.csv", rows), ("b.csv", scores))
  )
  return [
    data.table_task(path, "text", "y", path, name=name)
    for name, path in (("moods", moods), ("stars", stars))
  ]


def with_heads(shallow, tasks, **settings):
  own = {"steps": 6, "batch_size": 16, "dropout": 0.0, "dtype": "float32"} | settings
  return Run(data.Mixture(tasks), str(shallow("distilbert")), **own)


@pytest.mark.slow
def test_each_head_has_its_own_file_and_scores_as_in_the_run(shallow, tasks, tmp_path):
  again = data.held_out(dataclasses.replace(tasks[0], name="again"))
  balance = [multitask.Uncertainty(), multitask.PCGrad()]
  run = with_heads(shallow, [*tasks, again], balance=balance, log_every=2)
  result = tlx.train(run, tmp_path)
  assert result.metrics["again/loss"] == result.metrics["moods/loss"]
  for task in tasks:
    found = tlx.eval(tmp_path / f"tasks/{task.name}.safetensors", task=task)
    assert found == pytest.approx({name: result.metrics[f"{task.name}/{name}"] for name in found})
  assert "pearson" in found and logged_rows(result)[-1]["stars/weight"] != 0.5
  assert Path(result, "tasks.png").exists()
  with pytest.raises(UserError, match="a model for each task"):
    tlx.load(result)
  (tmp_path / "tasks/mine.txt").write_text("kept")
  RunFolder(result).resume(None, is_extended=True)
  assert [path.name for path in (tmp_path / "tasks").iterdir()] == ["mine.txt"]


@pytest.mark.slow
def test_the_gradient_is_the_tasks_own_by_their_shares_in_any_microbatches(shallow, tasks):
  job = make_job(with_heads(shallow, tasks, tuner=tuning.LoRA(2), microbatches=2))
  state = job.first_state()
  found = jax.jit(job.learner.gradients)(state, job.batch(0), None)[0]

  def total(trainable):
    context = job.first_context(state)._replace(key=None)
    return sum(
      job.loss(trainable, {n: own}, context).loss.value / 2 for n, own in job.batch(0).items()
    )

  assert_close(found, jax.jit(jax.grad(total))(state.trainable))
  assert set(found["tasks"]["stars"]) == {"pooler", "classifier"}


@pytest.mark.slow
def test_a_balance_changes_text_to_text_training_and_resumes(shallow, tasks, tmp_path):
  def kill(step, model):
    if step == 4:
      raise KeyboardInterrupt

  trained = data.Mixture(list(map(views.only_trained, tasks)))
  sizes = {"steps": 4, "batch_size": 2, "checkpoint_every": 2, "input_length": 8, "dropout": 0.0}
  run = Run(trained, str(shallow("t5")), balance=multitask.Uncertainty(0.5), **sizes)
  whole = tlx.train(run, tmp_path / "whole")
  with pytest.raises(KeyboardInterrupt):
    tlx.train(run, tmp_path / "cut", callbacks=[kill])
  assert weights(tlx.train(run, tmp_path / "cut")) == weights(whole)
  assert weights(tlx.train(run, tmp_path / "plain", balance=multitask.Shares())) != weights(whole)
  assert not any("safetensors" in path.name for path in snapshot(whole))


def test_mistakes_are_named(shallow, tasks):
  for settings, message in (
    ({"head": {"mood": "classify"}}, "does not train"),
    ({"data": data.Mixture(tasks[:1]), "balance": multitask.PCGrad()}, "two or more tasks"),
    ({"rows": 2}, "a batch each"),
  ):
    with pytest.raises(UserError, match=message):
      make_job(dataclasses.replace(with_heads(shallow, tasks), **settings))
