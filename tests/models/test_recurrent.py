"""The families of words: what they may see, how they decode, and where their words come from."""

import dataclasses
import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import expit

import tlx
from tests.cases import slow_except
from tests.heads.test_parsers import treebank
from tests.helpers import (
  assert_close,
  python,
  random_examples,
  random_model,
  sentiment_rows,
  weights,
  write_csv,
)
from tests.models.test_invariants import loss_and_gradient
from tlx import models, objectives
from tlx.core import marks
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.core.types import Context
from tlx.corpora import vocabulary, words
from tlx.data import Example
from tlx.data.formats import FORMATS
from tlx.data.packing import Packer
from tlx.inference import Decoding, generation, heads, scoring
from tlx.layers.recurrent import LSTM
from tlx.models.model import from_scratch
from tlx.models.word_vectors import WordVectors
from tlx.runs import posing
from tlx.runs.kinds import make_job
from tlx.runs.opening import open_tokenizer

WORDS = ["the", "film", "was", "good", "bad", ".", "naïve", *map("w{}".format, range(90))]
FAMILIES = {
  "lstm": models.LSTM(width=8),
  "characters": models.LSTM(width=8, layers=1, characters=8, highways=1, table=False),
  "elmo": models.ELMo(width=8, characters=8),
  "context2vec": models.Context2Vec(width=8, layers=2),
  "seq2seq": models.Seq2Seq(width=8),
  "skip-thought": models.SkipThought(width=8),
}
QUICK = {"batch_size": 16, "learning_rate": 0.02, "dropout": 0.0, "dtype": "float32"}


@functools.cache
def tokenizer():
  return models.Tokenizer(vocabulary.stored_words(WORDS, lowercase=False))


@functools.cache
def tiny(name, head=None):
  return random_model(FAMILIES[name].with_head(head), tokenizer())


def examples_for(name):
  inputs, _targets = examples = random_examples(9, longest=(8, 6))
  if FAMILIES[name].stacks != "encoder":
    return examples
  return Examples(inputs.flagged(marks.MARK), Ragged.join(*[inputs] * (1 + (name == "elmo"))))


@pytest.mark.parametrize("reverse", [False, True])
def test_the_lstm_matches_its_equations_in_each_example_of_a_row(reverse):
  x, own = np.random.default_rng(0).normal(size=(1, 7, 3)), np.array([[1, 1, 1, 0, 2, 2, 2]])
  outputs, params = LSTM(4, reverse=reverse).init_with_output(jax.random.key(0), x, own)
  params = nn.unbox(params["params"])
  for columns in ([0, 1, 2], [4, 5, 6]):
    output = cell = np.zeros(4)
    for column in columns[:: -1 if reverse else 1]:
      gates = x[0, column] @ params["input"]["kernel"] + output @ params["recurrent"]["kernel"]
      write, forget, value, show = np.split(np.asarray(gates), 4)
      cell = expit(forget + 1) * cell + expit(write) * np.tanh(value)
      assert_close(outputs[0][0, column], output := expit(show) * np.tanh(cell))


@pytest.mark.parametrize("name", slow_except(FAMILIES, "lstm", "elmo"))
def test_padding_and_packing_change_no_loss_or_gradient(name):
  model, examples = tiny(name), examples_for(name)
  packed = Packer(3, ((20, 40),)).pack(examples, 1, np.r_[:10])[0]
  wanted = loss_and_gradient(model.network, model.params, packed)
  for is_left in (False, True):
    batch = dict(packed)
    for side, tokens, width in zip(("input", "target"), examples, (20, 40), strict=True):
      ids, real = tokens.pad(10, width)
      ids = np.where(real, ids, 77 | marks.MARK)  # what lies under padding must not matter
      for key, rows in ((f"{side}s", ids), (f"{side}_segments", real)):
        shifts = (width - real.sum(1)) * is_left
        batch[key] = np.stack([np.roll(row, n) for row, n in zip(rows, shifts, strict=True)])
    assert_close(loss_and_gradient(model.network, model.params, batch), wanted)


@pytest.mark.parametrize("name", ["elmo", "context2vec"])
def test_a_bidirectional_model_sees_its_side_of_a_token_and_never_the_token(name):
  model, text = tiny(name), np.arange(4, 10)
  objective = objectives.BothWays() if name == "elmo" else objectives.FromContext()
  texts = np.vstack([text, text + 20 * np.eye(6, dtype=int)]).astype(np.int32)
  examples = objective(texts, None, model.tokenizer)
  assert examples.targets.values[:12].tolist() == [*text, *(text if name == "elmo" else texts[1])]
  logits = np.asarray(jax.jit(model.apply)(model.params, batch := Packer(1, ((44, 86),))(examples)))
  by_text = logits[batch["target_segments"] > 0].reshape(7, -1, logits.shape[-1])
  by_text = by_text[np.argsort(batch["examples"][0, :7])]
  sees = np.abs(by_text[1:] - by_text[0]).max(axis=-1) > 0  # [changed token, target]
  later = np.triu(np.ones((6, 6), bool), 1)
  np.testing.assert_array_equal(
    sees, np.hstack([later, later.T]) if name == "elmo" else later | later.T
  )


@pytest.mark.parametrize(
  "name", slow_except(["lstm", "characters", "seq2seq", "skip-thought"], "seq2seq")
)
def test_decoding_step_by_step_equals_the_whole_and_a_wide_beam_finds_the_best(name):
  model = tiny(name)
  model = model.with_params(jax.tree.map(lambda x: 3 * x if x.shape[-1] != 18 else x, model.params))
  inputs = Ragged.from_lists([[4, 5, 6], [7]])
  answers = Ragged.from_lists([[a, b, c, 1] for a in (4, 5) for b in (6, 7) for c in (8, 9)])
  pairs = Examples(inputs.take(np.repeat([0, 1], 8)), answers.take(np.tile(np.arange(8), 2)))
  owners, _, nats = map(np.concatenate, zip(*scoring.token_losses(model, pairs), strict=True))
  whole = -np.bincount(owners, nats).reshape(2, 8)
  assert_close(scoring.score_candidates(model, inputs, answers), whole)
  found = generation.generate(model, inputs, Decoding(beams=8), answers)
  assert [each.tolist() for each in found] == answers.values.reshape(8, 4)[
    whole.argmax(1), :3
  ].tolist()


@pytest.mark.slow
def test_an_unknown_word_is_read_by_its_spelling_as_a_known_one_is():
  """So a model of characters alone gives the same answers under any vocabulary."""
  architecture = dataclasses.replace(FAMILIES["elmo"], table=False).with_head(models.Head("tag", 3))
  long = "antidisestablishmentarianism"
  tokenizers = [tokenizer(), models.Tokenizer(vocabulary.stored_words([*"abc", long], False))]
  format = FORMATS["tag"](labels=("A", "B", "C"), spells=True)
  rows = [Example([f"the naïve {long} film b"]), Example(["was"])]
  logits = [heads.read(random_model(architecture, own), format, rows).logits for own in tokenizers]
  assert_close(*logits)
  assert np.ptp(logits[0][0], axis=0).min() > 0


def test_words_are_split_alike_when_counted_and_when_read():
  text = "I don't think it's 3.50... (naïve)--état @-@ x_1\nNo"
  wanted = [
    *[
      "I",
      "do",
      "n't",
      "think",
      "it",
      "'s",
      "3.50",
      "...",
      "(",
      "naïve",
      ")",
      "--",
      "état",
      "@-@",
      "x_1",
    ],
    "\n",
    "No",
  ]
  assert words.split(text) == words.tokenizer_of(["?", *wanted], "?").encode(text).tokens == wanted


def test_skip_thought_asks_for_a_whole_sentences_neighbour():
  text = tokenizer().encode(["w1 . w2 w3 . w4 ."], special_tokens=False).values
  examples = objectives.Neighbours()(np.tile(text, (40, 1)), np.random.default_rng(0), tokenizer())
  inputs, targets = (set(tokenizer().decode(side, special_tokens=True)) for side in examples)
  assert (inputs, targets) == ({"w2 w3 ."}, {"<mask> w1 . </s>", "w4 . </s>"})


@pytest.fixture
def vectors(tmp_path):
  table = np.random.default_rng(0).normal(size=(4, 6))
  (made := WordVectors(["good", "bad", "great", "awful"], table[[0, 1, 0, 1]])).write(
    tmp_path / "v.txt"
  )
  return tmp_path / "v.txt", made.table


def test_frozen_word_vectors_classify_words_that_training_never_saw(vectors, reviews, tmp_path):
  (path, table), data = vectors, {"train": reviews, "input": "text", "target": "label"}
  assert_close(tlx.embed(path, ["Good awful"])[0], table[:2].mean(axis=0))
  run = tlx.finetune(path, **data, tuning="head", out=tmp_path / "run", steps=60, **QUICK)
  texts = ["the film 1 was GREAT", "the film 1 was awful"]
  assert tlx.predict(run, texts) == tlx.predict(run.folder / "adapter.safetensors", texts)
  assert tlx.predict(run, texts) == ["Yes", "no"]


@pytest.mark.parametrize("width", [4, 32])
def test_any_models_embeddings_start_from_vectors(vectors, reviews, folder_of, width):
  path, table = vectors
  task = tlx.data.table_task(reviews, "text", "label")
  own = {"architecture": models.Words(width=4)} if width == 4 else {"model": str(folder_of("bert"))}
  model = tlx.load(tlx.runs.Run(task, vectors=str(path), **own))
  ids = model.tokenizer.encode(["good", "bad"], special_tokens=False).values
  rows = np.asarray(model.params["embedding"]["table"])[ids, :6]
  angles = [(x @ x.T) / (x[0] @ x[0]) for x in (rows, table[:2])]
  assert_close(*angles)
  assert ("awful" in model.tokenizer.pieces()) == (width == 4)


@pytest.fixture
def corpus(tmp_path):
  (path := tmp_path / "text.txt").write_text(
    "".join(f"{row[0]} . " for row in sentiment_rows(8) * 30)
  )
  return path


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lstm", "elmo", "context2vec", "seq2seq", "skip-thought"])
def test_each_family_pre_trains_and_then_classifies(name, corpus, reviews, tmp_path):
  family = type(FAMILIES[name]).__name__
  small = [f"{family}.width = 16", f"{family}.layers = 1", "Run.schedule = @constant"]
  small += [f"{family}.characters = 16"] * (name == "elmo")
  options = {"from_scratch": True, "bindings": small, "input_length": 16, **QUICK}
  pretrain = functools.partial(tlx.pretrain, name, text=corpus, eval=corpus, **options)
  whole = pretrain(out=tmp_path / "whole", steps=60)
  if name == "elmo":  # which also has spellings, and they do not train
    pretrain(out=tmp_path / "parts", steps=30)
    assert weights(pretrain(out=tmp_path / "parts", steps=60)) == weights(whole)
  assert whole.metrics["loss"] < 1.5 and tlx.eval(whole, text=corpus)["loss"] < 1.5
  data = {"train": reviews, "eval": reviews, "input": "text", "target": "label"}
  run = tlx.finetune(whole, **data, out=tmp_path / "run", steps=60, **QUICK)
  assert run.metrics["accuracy"] == 1
  assert tlx.predict(run, ["the film 5 was bad"]) == ["no"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["words-pooled", "words-cnn", "words-bilstm-cnn"])
def test_each_classifier_learns_from_scratch(name, reviews, tmp_path):
  data = {"train": reviews, "eval": reviews, "input": "text", "target": "label"}
  run = tlx.finetune(name, from_scratch=True, **data, out=tmp_path / "run", steps=30)
  assert run.metrics["accuracy"] == 1


@pytest.mark.parametrize(
  ("name", "options", "message"),
  [
    ("lstm", {"from_scratch": False}, "lstm is a size"),
    ("words-cnn", {}, "Words has no layers"),
    ("elmo", {"objective": "from_context"}, "only for context2vec"),
    ("lstm", {"bindings": ["LSTM.table = False"]}, "LSTM.characters is needed"),
    ("lstm", {"task_layers": models.TaskLayers()}, "needs a head"),
  ],
)
def test_mistakes_are_named(name, options, message, corpus, tmp_path):
  with pytest.raises(UserError, match=message):
    tlx.pretrain(name, text=corpus, out=tmp_path / "run", **{"from_scratch": True} | options)


def test_a_transformer_is_refused_an_objective_that_would_show_it_the_answer(shallow, corpus):
  with pytest.raises(UserError, match="only for elmo"):
    tlx.pretrain(shallow("bert"), text=corpus, objective="both_ways", out=corpus.parent / "run")


@pytest.mark.parametrize("tuner", [tlx.tuning.Prompt(), tlx.tuning.PTuning(), tlx.tuning.Prefix()])
def test_a_tuner_that_a_recurrent_model_would_ignore_is_refused(tuner):
  with pytest.raises(UserError, match="needs a transformer"):
    tuner.init(tiny("lstm").params, jax.random.key(0))


SHARDED = """
import jax
from tests.heads.test_parsers import LABELS, LAYERS, rows_for
from tests.helpers import assert_close
from tests.models.test_recurrent import FAMILIES, tokenizer
from tlx.core import meshes, placing, sharding
from tlx.core.types import Context
from tlx.data.formats import FORMATS
from tlx.data.packing import Packer
from tlx.models import Execution, Head
from tlx.models.model import from_scratch
from tlx.objectives import head_loss

@sharding.jit_on_mesh(static_argnums=(0,))
def slope(network, params, batch):
  slope = jax.value_and_grad(lambda p: head_loss(network, p, batch, Context()).loss.value)
  loss, grads = slope(params)
  return loss, jax.flatten_util.ravel_pytree(grads)[0]

mesh = meshes.make_mesh({"fsdp": 2, "model": 2})
architecture = FAMILIES["characters"].with_head(Head("biaffine", 3, layers=LAYERS))
model = from_scratch(architecture, tokenizer(), 0).load(mesh, Execution())
format = FORMATS["biaffine"](labels=LABELS, spells=True)
batch = Packer(2, ((40, 20),))(format.encode(rows_for("biaffine"), tokenizer()).examples)
sharded = slope(mesh, model.network, model.params, placing.place_rows(mesh, batch))
assert_close(sharded, slope(None, model.network, jax.device_get(model.params), batch))
"""


@pytest.mark.slow
def test_sharded_equals_one_device():
  python("-c", SHARDED, JAX_NUM_CPU_DEVICES="4")


@pytest.mark.slow
def test_second_derivatives_match_finite_differences_in_float64():
  head = models.Head("crf", 3, layers=models.TaskLayers(mix=True, dropout=0.2))
  model, rng = (
    random_model(models.LSTM(width=4, layers=1, head=head), tokenizer()),
    np.random.default_rng(0),
  )
  examples = random_examples(3, longest=(5, 2)).inputs
  batch = Packer(2, ((8, 8),))(
    Examples(examples.flagged(marks.MARK), Ragged(examples.values % 3, examples.offsets))
  )
  with jax.enable_x64():
    params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), model.params)
    direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), params)

    def along(t):
      moved = jax.tree.map(lambda x, step: x + t * step, params, direction)
      return objectives.head_loss(
        model.network, moved, batch, Context(jax.random.key(0))
      ).loss.value

    both = jax.jit(jax.vmap(jax.value_and_grad(jax.grad(along))))
    slopes, curves = np.asarray(both(np.array([-1e-6, 0, 1e-6])))
  assert curves[1] == pytest.approx((slopes[2] - slopes[0]) / 2e-6, rel=1e-5)


def test_a_window_begins_with_no_other_words_spelling_and_case_falls_back():
  format = FORMATS["tag"](8, labels=("A", "B"), spells=True)
  inputs = format.encode([Example(["unpronounceable Film " * 6])], tokenizer()).examples.inputs
  assert len(inputs) > 3 and not marks.is_spelling(inputs.values[inputs.offsets[:-1]]).any()
  assert tokenizer().encode_words(["Film", "xyz"]) == [[tokenizer().pieces()["film"]], [2]]


def job_of(data, **settings):
  return make_job(tlx.runs.Run(data, **settings))


def test_a_tables_tagged_words_stay_whole_in_the_vocabulary(tmp_path):
  rows = [("words", "tags"), *[("the U.S. e-mail", "O B-LOC O")] * 8]
  task = tlx.data.table_task(write_csv(tmp_path / "tags.csv", rows), "words", "tags")
  assert {"U.S.", "e-mail"} < job_of(task, architecture=models.Words()).tokenizer.pieces().keys()


def test_a_language_models_prompts_get_no_end_mark_from_a_given_vocabulary(corpus, vectors):
  folder = tlx.vocab(corpus, out=corpus.parent / "words", size=9, kind="words", sentinels=0)
  task = tlx.data.text_task(corpus, objective=objectives.CausalLM())
  own = job_of(task, model=str(folder), architecture=FAMILIES["lstm"], input_length=8).tokenizer
  assert own.decode(own.encode_inputs(["the film"]), special_tokens=True) == ["the film"]
  with pytest.raises(UserError, match=r"give it as Run\.vectors"):
    job_of(task, model=str(vectors[0]), architecture=FAMILIES["lstm"])


def test_another_head_for_words_keeps_the_task_layers(tmp_path):
  layers = models.TaskLayers(lstm_layers=1, width=4)
  tagger = from_scratch(models.Words(head=models.Head("crf", 2, layers=layers)), tokenizer(), 0)
  run = tlx.runs.Run(tlx.data.conll_task(treebank(tmp_path)), head="biaffine")
  parser = posing.pose(run, tagger, tlx.data.Mixture([run.data]))[0]
  assert parser.architecture.head.layers == layers
  assert {path.split("/")[0] for path in parser.new} == {"structure"}
  wider = dataclasses.replace(run, task_layers=dataclasses.replace(layers, width=6))
  new = posing.pose(wider, tagger, tlx.data.Mixture([run.data]))[0].new
  assert {path.split("/")[0] for path in new} == {"structure", "task_layers"}


def test_vectors_as_a_model_reach_their_contractions_whatever_the_case(tmp_path):
  WordVectors(["<UNK>", "don't", "it's", "it"], np.eye(4)).write(path := tmp_path / "v.txt")
  own = open_tokenizer(str(path))
  assert own.decode(own.encode(["It's: DON'T"]), special_tokens=True) == ["it's <unk> don't"]
