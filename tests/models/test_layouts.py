"""T5's other architectures, XLNet's two streams and ensembles: who sees what."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import tlx
from tests.families import FAMILIES, suited, tiny_model, tokenizer_for
from tests.helpers import TINY, assert_close, random_examples, random_model
from tlx import objectives
from tlx.core import marks, meshes, selectors
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.data.packing import Packer
from tlx.models import T5, Execution
from tlx.models.ensembles import ensemble_of
from tlx.models.model import abstract_params

WRITERS = ["shared", "language_model", "prefix_lm"]
PACK = Packer(4, ((48, 16),))


@functools.cache
def laid_out(layout):
  return random_model(dataclasses.replace(TINY, layout=layout), tokenizer_for("t5"))


@functools.cache
def compiled(network):
  return jax.jit(network.logits_for)


def logits_of(model, examples, network=None, key=None):
  """For each example, from one packed batch."""
  batch, found = PACK(examples), {}
  logits = np.asarray(compiled(network or model.network)(model.params, batch, key))
  for row, slot in np.argwhere(batch["examples"]):
    found[batch["examples"][row, slot] - 1] = logits[row, batch["target_segments"][row] == slot + 1]
  return [found[number] for number in range(examples.size)]


def prompted(model, stack):
  prompt = np.random.default_rng(0).normal(size=(3, model.network.width)).astype(np.float32)
  return model.with_params(selectors.merge(model.params, {stack: {"prompt": prompt}}))


def changed(side, place):
  values = side.values.copy()
  values[place] = values[place] ^ 1
  return Ragged(values, side.offsets)


def moved_by_each_target(model, example, **options):
  """[i, j]: whether changing target i moves the prediction of target j."""
  (before,) = logits_of(model, example, **options)
  after = (
    logits_of(model, example._replace(targets=changed(example.targets, place)), **options)[0]
    for place in range(len(before))
  )
  return np.array([np.abs(each - before).max(axis=1) > 0 for each in after])


def test_parameter_counts_are_the_papers_shares():
  def layers(layout):
    params = abstract_params(T5(layout=layout), meshes.imagined())
    return selectors.count(selectors.split(params, "*/layer_*/kernel")[0])

  stack, cross = 6 * (4 * 512**2 + 2 * 512 * 2048), 6 * 4 * 512**2
  expected = [2 * stack + cross, stack + cross, stack, stack, stack]
  assert list(map(layers, [None, *WRITERS, "encoder"])) == expected


@pytest.mark.slow
def test_shared_stacks_are_an_encoder_decoder_with_equal_layers():
  shared, examples = laid_out("shared"), random_examples(8)
  encoder = {name: own for name, own in shared.params["encoder"].items() if "layer" in name}
  copied = laid_out(None).with_params(selectors.merge(shared.params, {"decoder": encoder}))
  assert_close(logits_of(shared, examples), logits_of(copied, examples))


@pytest.mark.slow
@pytest.mark.parametrize("layout", [*WRITERS, "encoder"])
def test_a_packed_example_has_the_logits_it_has_alone(layout):
  model = laid_out(layout)
  examples = suited(random_examples(12), model.architecture)
  alone = [logits_of(model, examples.take(np.array([number])))[0] for number in range(12)]
  assert_close(logits_of(model, examples), alone)


@pytest.mark.parametrize("layout", [None, *WRITERS])
def test_a_target_moves_only_the_predictions_after_it(layout):
  example = Examples(Ragged.from_lists([[5, 6, 7]]), Ragged.from_lists([[8, 9, 10, 11]]))
  moved = moved_by_each_target(laid_out(layout), example)
  np.testing.assert_array_equal(moved, np.triu(np.ones((4, 4), bool), 1))


@pytest.mark.parametrize("layout", ["language_model", "prefix_lm"])
def test_only_a_prefix_lm_tells_its_input_from_its_target(layout):
  text = np.arange(5, 15)
  splits = Examples(
    Ragged.from_lists([text[:1], text[:6]]), Ragged.from_lists([text[1:], text[6:]])
  )
  early, late = logits_of(laid_out(layout), splits)
  assert np.allclose(early[5:], late, atol=1e-4) == (layout == "language_model")


@pytest.mark.parametrize("layout", WRITERS)
def test_cached_decoding_equals_uncached_for_several_answers_and_for_an_ensemble(layout):
  first = prompted(laid_out(layout), "decoder") if layout == "prefix_lm" else laid_out(layout)
  second = first.with_params(jax.tree.map(lambda leaf: np.asarray(leaf)[::-1], first.params))
  model, texts = ensemble_of([first, second]), ["the film was good", ""]
  batch = model.tokenize(np.repeat(texts, 2).tolist(), ["abcdef", "ghijkl", "mopqrs", "uvwxyz"])
  start = jax.jit(functools.partial(model.network.run, "start"), static_argnums=(3, 4))
  step = jax.jit(functools.partial(model.network.run, "step"))
  cache, logits = start(model.params, batch["inputs"][::2], batch["input_segments"][::2], 9, 2), []
  for position in range(batch["targets"].shape[1]):
    next_logits, cache = step(model.params, batch["targets"][:, position - 1], cache)
    logits.append(next_logits)
  mean = sum(compiled(first.network)(each.params, batch) for each in (first, second)) / 2
  assert_close(np.stack(logits, 1), mean)


def test_a_prefix_lm_predicts_at_marks_as_an_encoder_does_beside_examples_that_it_writes():
  model, written = laid_out("prefix_lm"), random_examples(5)
  marked = suited(random_examples(4, 1), FAMILIES["bert"])
  marked = marked._replace(
    inputs=Ragged(marked.inputs.values & ~marks.SECOND, marked.inputs.offsets)
  )
  both = logits_of(model, Examples.concatenate([written, marked]))
  assert_close(both[:5], logits_of(model, written))
  tokens, own = marked.inputs.pad(4, 24)
  states = model.network.run("read", model.params, tokens, own)[marks.is_marked(tokens)]
  assert_close(np.concatenate(both[5:]), model.network.logits_from(model.params, states))


@pytest.mark.parametrize("name", ["bert", "t5"])
def test_two_streams_show_each_target_exactly_those_before_it_in_some_order(name):
  model = laid_out("encoder") if name == "t5" else tiny_model(name)
  network, rng = model.architecture.build(Execution(two_streams=True)), np.random.default_rng(0)
  windows = rng.integers(6, 60, (6, 12)).astype(np.int32)
  examples = objectives.PermutationLM(0.4)(windows, rng, model.tokenizer)
  example, orders = examples.take(np.array([0])), set()
  for key in map(jax.random.key, range(3)):
    moved = moved_by_each_target(model, example, network=network, key=key)
    order = np.argsort(moved.sum(axis=0))
    np.testing.assert_array_equal(moved[order][:, order], np.triu(np.ones((5, 5), bool), 1))
    orders.add(tuple(order))
  assert len(orders) > 1
  alone = [logits_of(model, examples.take(np.array([n])), network)[0] for n in range(6)]
  assert_close(logits_of(model, examples, network), alone)
  assert not moved_by_each_target(model, example).any()  # as in any masked LM


@pytest.mark.parametrize("name", ["bert", "t5"])
def test_a_revealed_target_stands_at_its_own_position(name):
  """In one layer, the last target is predicted as if the others had never been masked."""
  own = dataclasses.replace(TINY, layout="encoder", encoder_layers=1)
  own = own if name == "t5" else dataclasses.replace(FAMILIES[name], layers=1)
  model, text = random_model(own, tokenizer_for(name)), np.arange(10, 20, dtype=np.int32)
  model = prompted(model, "encoder") if name == "t5" else model
  network = own.build(Execution(two_streams=True))

  def asking(*places):
    inputs = np.where(np.isin(np.arange(10), places), 4 | marks.MARK, text)
    example = Examples(Ragged.from_lists([inputs]), Ragged.from_lists([text[list(places)]]))
    return logits_of(model, example, network)[0]

  together, apart = asking(2, 5, 7), np.concatenate([asking(2), asking(5), asking(7)])
  assert sorted(np.abs(together - apart).max(axis=1) < 1e-5) == [False, False, True]


@pytest.mark.slow
def test_an_ensemble_of_runs_scores_by_their_mean_logits_and_unlike_models_are_refused(
  finetune, tiny_folder, tmp_path
):
  runs = [finetune(f"run{seed}", seed=seed, steps=2) for seed in (0, 1)]
  model, members = tlx.load(runs[0], ensemble=runs[1:]), list(map(tlx.load, runs))
  batch = model.tokenize(["the film was good"], ["Yes"])
  mean = sum(compiled(each.network)(each.params, batch) for each in members) / 2
  assert_close(compiled(model.network)(model.params, batch), mean)
  assert tlx.predict(model, ["the film was good"])[0] in ("Yes", "no")
  with pytest.raises(UserError, match="Model 2 of the ensemble has another list of labels"):
    tlx.load(runs[0], ensemble=tiny_folder)
  with pytest.raises(UserError, match="An ensemble cannot be exported"):
    tlx.export(model, tmp_path / "export")


def test_a_layout_is_checked_and_cannot_be_exported(tmp_path):
  with pytest.raises(UserError, match="Did you mean 'prefix_lm'"):
    T5(layout="prefix")
  with pytest.raises(UserError, match="as many"):
    T5(layout="shared", decoder_layers=3)
  with pytest.raises(UserError, match="no T5 with the layout 'shared'"):
    tlx.export(laid_out("shared"), tmp_path)
