"""What every method must do, and then what is particular to each."""

import functools

import jax
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

from tests.cases import slow_except
from tests.helpers import assert_close
from tests.meta.problems import problem
from tlx import meta
from tlx.config import files
from tlx.core import selectors
from tlx.core.episodes import CLASSES, Spec
from tlx.core.errors import UserError
from tlx.core.types import Context
from tlx.meta import batching

INNER = meta.InnerLoop(2, 0.3)
EXACT = {
  "anil": meta.ANIL(INNER),
  "lstm": meta.LSTMOptimizer(INNER, differentiation=meta.Exact(), hidden=3),
  "maml": meta.MAML(INNER),
  "maml_plus_plus": meta.MAMLPlusPlus(INNER),
  "mann": meta.MANN(hidden=8, slots=8, slot_width=4, heads=2),
  "matching": meta.MatchingNet(),
  "meta_sgd": meta.MetaSGD(INNER),
  "proto_maml": meta.ProtoMAML(INNER),
  "protonet": meta.ProtoNet(),
  "semi_protonet": meta.SemiSupervisedProtoNet(),
  "snail": meta.SNAIL(width=4),
}
METHODS = EXACT | {
  "fomaml": meta.FirstOrderMAML(INNER),
  "imaml": meta.ImplicitMAML(INNER),
  "reptile": meta.Reptile(INNER),
}


def test_every_packaged_method_is_tested():
  assert sorted(METHODS) == files.choices("meta")


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT)
def test_the_gradient_matches_finite_differences(name):
  base, params, episode, context = problem("perceptron", EXACT[name])
  loss = functools.partial(EXACT[name].loss, base)
  assert meta.check_meta_gradient(loss, params, episode, context) < 1e-5


def padded(batch):
  """With a row of padding in the middle and one at the end."""
  return jax.tree.map(lambda rows: np.insert(rows, [1, len(rows)], 0, axis=0), batch)


@pytest.mark.parametrize("name", slow_except(METHODS, "maml", "protonet", "snail"))
def test_a_query_is_swayed_neither_by_other_queries_nor_by_padding(name):
  method = METHODS[name]
  base, params, episode, context = problem("convnet", method)

  @jax.jit
  def losses(episode):
    return method.curve(base, params, episode, context).loss.total[-1]

  query = episode["query"]
  others_changed = query | {
    "inputs": np.concatenate([query["inputs"][:1], 3 * query["inputs"][1:]])
  }
  usual, changed = losses(episode), losses(episode | {"query": others_changed})
  assert changed[0] == usual[0]
  assert not np.allclose(changed[1:], usual[1:], rtol=1e-6)
  assert_close(losses(episode | {"support": padded(episode["support"])}), usual)


def test_queries_do_share_statistics_when_the_run_asks_for_it():
  method = meta.ProtoNet()
  base, params, episode, context = problem("convnet", method, transductive=True)
  fewer = episode | {"query": jax.tree.map(lambda rows: rows[:3], episode["query"])}
  losses = jax.jit(lambda episode: method.loss(base, params, episode, context).loss.total[0])
  assert abs(losses(episode) - losses(fewer)) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_it_trains_lora_alone_and_an_episode_of_padding_adds_nothing(name):
  method = METHODS[name]
  base, params, episode, context = problem("pooled lora", method)
  differentiate = jax.jit(
    jax.grad(lambda p, episodes: batching.losses(method, base, p, episodes, context).loss.value)
  )
  twice, once = (
    differentiate(params, jax.tree.map(lambda a: np.stack([a, copies * a]), episode))  # noqa: B023
    for copies in (1, 0)
  )
  assert_close(once["encoder"], twice["encoder"])
  body = selectors.flatten(once["encoder"])
  assert {path.rpartition("/")[2] for path in body} == {"lora_a", "lora_b"}
  assert all(np.abs(leaf).max() > 0 for leaf in body.values())


def test_predict_never_sees_the_answers():
  class Peeking(meta.ProtoNet):
    def predict(self, base, params, state, query, context):
      return jax.nn.one_hot(query["targets"], 3)

  base, params, episode, context = problem("perceptron", meta.ProtoNet())
  with pytest.raises(KeyError, match="targets"):
    Peeking().loss(base, params, episode, context)


def features(params, batch):
  """The perceptron, in NumPy."""
  x = batch["inputs"]
  for layer in (params["layer_0"], params["layer_1"]):
    x = np.maximum(x @ layer["kernel"] + layer["bias"], 0)
  return x


def log_probabilities(method, change=lambda params: params):
  base, params, episode, context = problem("perceptron", method)

  @jax.jit
  def run(params):
    state = method.adapt(base, params, episode["support"], context)
    return method.predict(base, params, state, episode["query"], context)

  params = change(params)
  return log_softmax(run(params), axis=1), params, episode["support"], episode["query"]


@pytest.mark.parametrize(
  "method",
  [meta.ProtoNet(), meta.SemiSupervisedProtoNet(), meta.ProtoMAML(meta.InnerLoop(steps=0))],
  ids=lambda method: type(method).__name__,
)
def test_prototypes_are_class_means_and_unlabelled_examples_join_them_softly(method):
  actual, params, support, query = log_probabilities(method)
  points, shares = features(params, support), np.eye(3)[support["targets"]]
  means = shares.T @ points / 2
  if isinstance(method, meta.SemiSupervisedProtoNet):
    others = features(params, support["unlabelled"])
    guesses = softmax(-cdist(others, means, "sqeuclidean"), axis=1)
    means = (shares.T @ points + guesses.T @ others) / (2 + guesses.sum(axis=0))[:, None]
  assert_close(actual, log_softmax(-cdist(features(params, query), means, "sqeuclidean"), axis=1))


def test_a_matching_network_sums_attention_over_each_class():
  actual, params, support, query = log_probabilities(meta.MatchingNet())
  cosines = 1 - cdist(features(params, query), features(params, support), "cosine")
  attention = softmax(np.exp(params["meta"]["log_sharpness"]) * cosines, axis=1)
  assert_close(actual, np.log(attention @ np.eye(3)[support["targets"]]))


def test_anil_is_maml_on_the_readout():
  expected = log_probabilities(meta.MAML(INNER, adapted="readout/*"))[0]
  assert_close(log_probabilities(meta.ANIL(INNER))[0], expected)


def by_hand(base, params, batch, rates):
  """Plain descent, with a tree of rates for each step."""
  differentiate = jax.jit(jax.grad(lambda p: base.loss(p, batch, Context()).loss.value))
  path = [{name: part for name, part in params.items() if name != "meta"}]
  for rate in rates:
    rate = jax.tree.broadcast(rate, path[-1])
    path.append(jax.tree.map(lambda p, r, g: p - r * g, path[-1], rate, differentiate(path[-1])))
  return path


def test_meta_sgd_uses_a_rate_for_each_element():
  method = meta.MetaSGD(INNER)
  base, params, episode, context = problem("perceptron", method)
  expected = by_hand(base, params, episode["support"], [params["meta"]["rates"]] * 2)[-1]
  assert_close(method.adapt(base, params, episode["support"], context), expected)


@pytest.mark.parametrize(("step", "first"), [(0, 0.5), (500, 0.25), (5000, 0.015)])
def test_maml_plus_plus_anneals_its_multi_step_loss(step, first):
  method = meta.MAMLPlusPlus(INNER)
  base, params, episode, context = problem("perceptron", method)
  rates = [jax.tree.map(lambda each: each[k], params["meta"]["rates"]) for k in (0, 1)]  # noqa: B023
  path = by_hand(base, params, episode["support"], rates)[1:]
  losses = [base.loss(fast, episode["query"], context).loss.value for fast in path]
  loss = method.loss(base, params, episode, context._replace(step=step)).loss.value
  assert_close(loss, first * losses[0] + (1 - first) * losses[1], 1e-5)


def test_reptiles_gradient_is_the_way_back_from_the_trained_weights():
  method = meta.Reptile(INNER)
  base, params, episode, context = problem("perceptron", method)
  middle = by_hand(base, params, episode["support"], [0.3, 0.3])[-1]
  end = by_hand(base, middle, episode["query"], [0.3, 0.3])[-1]
  grads = jax.jit(jax.grad(lambda p: method.loss(base, p, episode, context).loss.value))(params)
  assert_close(grads, optax.tree.sub(params, end))


@pytest.mark.slow
def test_the_lstm_optimiser_with_silent_gates_is_descent_with_slight_decay():
  method = meta.LSTMOptimizer(meta.InnerLoop(1, 0.3), hidden=3)
  base, params, episode, context = problem("perceptron", method)
  params["meta"] = optax.tree.zeros_like(params["meta"])
  start, end = by_hand(base, params, episode["support"], [0.3])
  expected = optax.tree.add_scale(end, jax.nn.sigmoid(6.0) - 1, start)
  assert_close(method.adapt(base, params, episode["support"], context), expected)


@pytest.mark.parametrize("name", slow_except(["mann", "snail"], "snail"))
def test_a_sequence_learner_learns_to_bind_new_labels(name):
  """Only the support says which of two points has which label, so a guess scores a half."""
  method = {"mann": meta.MANN(hidden=32, slots=8, slot_width=8, heads=2), "snail": meta.SNAIL(8)}[
    name
  ]
  base = meta.Base(lambda params, batch, *_: batch["inputs"], SPEC, width=2)
  params = {"meta": method.init(base, {}, jax.random.key(0))}
  orders = np.array([[0, 1], [1, 0]])
  points, labels = (
    np.array(side) for side in zip(*[(a, b) for a in orders for b in orders], strict=True)
  )
  batch = {
    "inputs": np.eye(2, dtype="f4")[points],
    "targets": labels,
    "weights": np.ones((4, 2), "f4"),
  }

  def loss(params, _, context):
    return batching.losses(method, base, params, {"support": batch, "query": batch}, context)

  trained = meta.InnerLoop(200, 0.01, optax.adam)(
    loss, params, {}, differentiation=meta.FirstOrder()
  )
  assert jax.jit(loss)(trained.params, {}, Context()).metrics["accuracy"].value == 1


SPEC = Spec(CLASSES, 2, (2,), 2)


@pytest.mark.parametrize("name", ["protonet", "matching", "anil", "snail"])
def test_a_method_that_needs_features_refuses_text_targets(name):
  with pytest.raises(UserError, match="needs episodes of classes"):
    base, params, episode, context = problem("lora", METHODS[name])
    METHODS[name].loss(base, params, episode, context)


@pytest.mark.parametrize(
  ("method", "settings"),
  [
    (meta.MetaSGD, {"differentiation": meta.Implicit()}),
    (meta.MAMLPlusPlus, {"differentiation": meta.Implicit()}),
    (meta.LSTMOptimizer, {"differentiation": meta.Implicit()}),
    (meta.Hyperparameters, {"differentiation": meta.Implicit()}),
    (meta.Hyperparameters, {"differentiation": meta.FirstOrder(), "learn": ["examples"]}),
    (meta.Reptile, {"adapted": "readout/*"}),
  ],
)
def test_a_setting_under_which_a_part_would_never_learn_is_refused(method, settings):
  with pytest.raises(UserError, match=r"no gradient|learns only what adapts"):
    method(**settings)
