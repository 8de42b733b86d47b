"""The meta-gradient against finite differences of objectives that are enumerated in NumPy."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from tests.rl.problems import GO, PAY, STOP, StopOrGo, linear_policy, tables
from tlx import meta, rl
from tlx.rl import rollouts
from tlx.rl.baselines import BASELINES

PATHS = [(STOP,), (GO, STOP), (GO, GO, STOP), (GO, GO, GO)]
PAIRS = list(itertools.product(range(len(PATHS)), repeat=2))
START = np.log([[3, 1], [1, 1], [1, 3], [1, 1]])  # so that each path's chance is in 32nds
RATE, DISCOUNT = 8.0, 0.9
POLICY = linear_policy(StopOrGo(), has_critic=False)


def chances(logits):
  return np.array([softmax(logits, 1)[range(len(path)), path].prod() for path in PATHS])


def to_come(path, time, discount=DISCOUNT):
  return sum(discount ** (t - time) * PAY[t][path[t]] for t in range(time, len(path)))


def value(logits):
  return chances(logits) @ [to_come(path, 0) for path in PATHS]


def slope(function, logits, step=1e-4):
  nudges = step * np.eye(logits.size).reshape(-1, *logits.shape)
  rises = [function(logits + nudge) - function(logits - nudge) for nudge in nudges]
  return np.reshape(rises, logits.shape) / (2 * step)


def updated(logits, pair):
  """By two paths, each the other's baseline, with advantages normalised."""
  gradient, advantages = np.zeros_like(logits), []
  for own, other in (pair, pair[::-1]):
    for time, action in enumerate(PATHS[own]):
      advantages.append(DISCOUNT**time * (to_come(PATHS[own], time) - to_come(PATHS[other], time)))
      gradient[time] += advantages[-1] * (np.eye(2)[action] - softmax(logits[time]))
  return logits + RATE * gradient / len(advantages) / np.sqrt(
    np.mean(np.square(advantages)) + 1e-12
  )


@functools.cache
def played():
  """Each path, as the policy that is sure of it plays it."""
  sure = 99 * np.eye(2)[[[*path, GO, GO, GO][:4] for path in PATHS]]
  task = rl.Task(StopOrGo(), StopOrGo().default_params)
  play = jax.vmap(lambda logits: rollouts.play(POLICY, tables(logits), task, jax.random.key(0)))
  return jax.jit(play)(sure)


def agent(estimator, **settings):
  inner = meta.InnerLoop(rate=RATE)
  return rl.PolicyMAML(DISCOUNT, inner, 2, estimator, "mean", adapted="*/kernel", **settings)


def mean_gradient(agent, outcomes, weights):
  """`outcomes` has the paths that are played, by outcome, trial, update and rollout."""
  every = played()

  def gain(logits, outcome):
    def collector(trial):
      return lambda params, update: jax.tree.map(lambda x: x[outcome[trial, update]], every)

    return -agent.objective(POLICY, tables(logits), collector).loss.value

  gradients = jax.jit(jax.vmap(jax.grad(gain), (None, 0)))(jnp.float32(START), outcomes)
  return np.tensordot(weights, np.asarray(gradients, float), 1)


def error(estimate, exact):
  return np.linalg.norm(estimate - exact) / np.linalg.norm(exact)


@pytest.fixture(scope="module")
def exact_with_two_rollouts():
  def objective(logits):
    return sum(chances(logits)[[*pair]].prod() * value(updated(logits, pair)) for pair in PAIRS)

  return slope(objective, START)


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "is_exact"), [(rl.Unbiased(), True), (rl.Naive(), False)])
def test_over_every_outcome_of_two_rollouts(estimator, is_exact, exact_with_two_rollouts):
  trials = np.array(list(itertools.product(PAIRS, PAIRS)))
  each = np.array(
    [chances(START)[s].prod() * chances(updated(START, s))[q].prod() for s, q in trials]
  )
  chosen = np.array(list(itertools.product(range(len(trials)), repeat=estimator.trials)))
  estimate = mean_gradient(agent(estimator), trials[chosen], each[chosen].prod(axis=1))
  print(f"{estimator}: {(found := error(estimate, exact_with_two_rollouts)):.2g}")
  assert found < 1e-5 if is_exact else found > 0.1


def mean_length(logits):
  return chances(logits) @ list(map(len, PATHS))


def spread_of_advantages(logits):
  """Their root mean square over the steps that are played."""
  total = 0
  for time in range(3):
    reached = np.array([len(path) > time for path in PATHS]) * chances(logits)
    returns = np.array([to_come(path, time) for path in PATHS])
    total += reached @ (DISCOUNT**time * (returns - np.average(returns, weights=reached))) ** 2
  return np.sqrt(total / mean_length(logits))


@pytest.mark.parametrize(
  ("estimator", "normalised", "inner_discount", "is_exact"),
  [
    (rl.DiCE(), True, None, True),
    (rl.DiCE(), False, None, True),
    (rl.DiCE(), False, 0.5, True),
    (rl.DiCE(0.0), True, None, False),
    (rl.Naive(), True, None, False),
  ],
)
def test_with_many_rollouts_in_their_true_shares(estimator, normalised, inner_discount, is_exact):
  def ascended(logits):
    rate = RATE / mean_length(logits) / (spread_of_advantages(logits) if normalised else 1)
    if inner_discount is None:
      return logits + rate * slope(value, logits)
    update = np.zeros_like(logits)
    for chance, path in zip(chances(logits), PATHS, strict=True):
      for time, action in enumerate(path):
        score = np.eye(2)[action] - softmax(logits[time])
        update[time] += chance * score * to_come(path, time, inner_discount)
    return logits + rate * update

  def in_shares(logits, count=2**16):
    return np.searchsorted(chances(logits).cumsum(), (np.arange(count) + 0.5) / count)

  outcome = np.array([[[in_shares(START), in_shares(ascended(START))]]])
  estimate = mean_gradient(
    agent(estimator, normalised=normalised, inner_discount=inner_discount), outcome, [1]
  )
  exact = slope(lambda logits: value(ascended(logits)), START)
  print(f"{estimator}: {(found := error(estimate, exact)):.2g}")
  assert found < 1e-3 if is_exact else found > 0.01


def test_rollouts_of_one_length_give_an_updates_scale_no_gradient():
  slopes = jax.grad(lambda scores: rl.DiCE().shares(scores).sum())(jnp.zeros((4, 3)))
  np.testing.assert_array_equal(slopes, 0)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_fits_the_other_rollouts_and_ignores_its_own(name):
  rng = np.random.default_rng(0)
  seen, weights = rng.normal(size=(6, 20, 2)), np.arange(20) < rng.integers(10, 21, (6, 1))
  weights[:2] = True
  given = played()._replace(observations=seen, weights=np.float32(weights))
  returns = np.linspace(3, 0, 20) ** 2 + (name == "linear") * seen[..., 0] ** 2 + np.zeros((6, 1))
  spoilt = returns + (np.arange(6) == 0)[:, None] * rng.normal(size=20)
  fitted = jax.jit(BASELINES[name])(given, np.float32(spoilt))
  np.testing.assert_allclose(fitted[0], returns[0], atol=0.02)
  assert np.abs(fitted[1] - returns[1]).max() > 0.02
