import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import tlx
from tests.families import FAMILIES
from tests.helpers import random_examples, random_model
from tlx import inference
from tlx.core.errors import UserError
from tlx.core.ragged import Ragged
from tlx.inference import Decoding, search
from tlx.layers.transformer import Cache
from tlx.models import Usage

INPUTS = random_examples(9, longest=(50, 2)).inputs


@pytest.fixture(scope="module")
def model(tokenizer):
  return random_model(FAMILIES["mt5"], tokenizer)


def teacher_forced(model, targets):
  batch = dict(zip(("inputs", "input_segments"), INPUTS.pad(9, 50), strict=True))
  batch |= dict(zip(("targets", "target_segments"), targets.pad(9, 8), strict=True))
  return np.asarray(jax.nn.log_softmax(jax.jit(model.apply)(model.params, batch)))


def test_greedy_takes_the_uncached_models_best_token_each_time(model):
  outputs = inference.generate(model, INPUTS, Decoding(max_new_tokens=8))
  best = teacher_forced(model, Ragged.from_lists(outputs)).argmax(-1)
  assert sum(map(len, outputs)) > 40
  for output, row in zip(outputs, best, strict=True):
    np.testing.assert_array_equal(output, row[: len(output)])


@pytest.mark.parametrize("length_penalty", [0.0, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_a_beam_as_wide_as_the_language_finds_its_best_sentence(seed, length_penalty):
  # A language of 3 tokens, of which 0 ends a sentence, where each depends on the two before it.
  table = jax.nn.log_softmax(2 * np.random.default_rng(seed).normal(size=(3, 3, 3)))

  def step(previous, cache):
    previous = jnp.where(cache.position == 0, 0, previous)
    # The mask follows its beam, so here it carries the token before.
    after = cache._replace(position=cache.position + 1, visible_BWM=previous[None])
    return table[cache.visible_BWM[0], previous], after

  def score(tokens):
    padded = (0, 0, *tokens)
    return sum(table[padded[i : i + 3]] for i in range(len(tokens))) / len(tokens) ** length_penalty

  sentences = [(*s, 0) for n in range(4) for s in itertools.product((1, 2), repeat=n)]
  best = max([*sentences, *itertools.product((1, 2), repeat=4)], key=score)
  cache = Cache(jnp.int32(0), None, None, jnp.zeros((1, 32), int), [], [])
  decoding = Decoding(beams=32, length_penalty=length_penalty)
  found = search.beam_search(
    step, cache, jnp.array([True]), None, length=4, eos_id=0, decoding=decoding
  )
  assert tuple(found[0].tolist()) == best + (0,) * (4 - len(best))


@pytest.mark.parametrize(
  ("options", "weights"),
  [
    ({"temperature": 1.0}, [1, 4, 2, 3]),
    ({"temperature": 0.5}, [1, 16, 4, 9]),
    ({"temperature": 1.0, "top_k": 3}, [0, 4, 2, 3]),
    ({"temperature": 1.0, "top_p": 0.6}, [0, 4, 0, 3]),
  ],
)
def test_samples_follow_their_distribution(options, weights):
  logits, weights = jnp.log(jnp.array([0.1, 0.4, 0.2, 0.3])), np.array(weights)
  keys = jax.random.split(jax.random.key(0), 5000)
  drawn = jax.vmap(lambda key: search.sample(logits, key, Decoding(**options)))(keys)
  counts = np.bincount(drawn, minlength=4)
  expected = 5000 * weights[weights > 0] / weights.sum()
  assert stats.chisquare(counts[weights > 0], expected).pvalue > 1e-3


def test_a_sample_depends_on_its_seed_and_row_but_not_on_other_rows(model):
  def sampled(inputs, seed=0):
    return tlx.predict(model, inputs, temperature=1.0, seed=seed, max_new_tokens=12)

  twice = sampled(["good", "good"])
  assert twice[0] != twice[1]
  assert sampled(["good", "a" * 40])[0] == twice[0]
  assert sampled(["good", "good"], seed=1) != twice


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"beams": 3}, {"temperature": 2.0}, {"max_new_tokens": 1}])
def test_the_answer_is_always_a_label(model, options):
  labels = ("good", "good film", "好", "坏", "NA")
  tuned = dataclasses.replace(model, usage=Usage(labels=labels))
  assert set(tlx.predict(tuned, ["a", "the film", "", "bad"], **options)) <= set(labels)


def test_a_wide_beam_over_labels_agrees_with_scoring_them(model):
  labels, inputs = ("good", "good film", "the bad film", "no"), ["a", "the film", "bad bad"]
  tuned = dataclasses.replace(model, usage=Usage(labels=labels))
  best = [labels[index] for index in tlx.score(tuned, inputs, labels).argmax(axis=1)]
  assert tlx.predict(tuned, inputs, beams=4, length_penalty=0.0) == best


def test_candidate_scores_are_sums_of_uncached_log_probabilities(model, monkeypatch):
  monkeypatch.setattr("tlx.inference.scoring._CANDIDATES_AT_ONCE", 2)
  candidates = random_examples(3, seed=1).targets
  scores = inference.score_candidates(model, INPUTS, candidates)
  for column, tokens in enumerate(candidates):
    log_p = teacher_forced(model, Ragged.from_lists([tokens] * 9))
    expected = log_p[:, np.arange(len(tokens)), tokens].sum(axis=1)
    np.testing.assert_allclose(scores[:, column], expected, rtol=1e-4)


def test_token_losses_cover_each_token_once(model, monkeypatch):
  monkeypatch.setattr("tlx.inference.scoring._TOKENS_AT_ONCE", 100)
  examples = random_examples(9, longest=(50, 8))
  parts = zip(*inference.token_losses(model, examples._replace(inputs=INPUTS)), strict=True)
  owners, _, nats = map(np.concatenate, parts)
  log_p = teacher_forced(model, examples.targets)
  expected = [-log_p[n, np.arange(len(row)), row].sum() for n, row in enumerate(examples.targets)]
  np.testing.assert_allclose(np.bincount(owners, nats), expected, rtol=1e-4)


@pytest.mark.parametrize("options", [{"beams": 0}, {"top_k": 5}, {"beams": 2, "temperature": 1}])
def test_settings_that_would_be_ignored_are_refused(options):
  with pytest.raises(UserError):
    Decoding(**options)
