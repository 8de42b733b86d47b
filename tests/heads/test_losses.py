"""Each head's loss on packed rows, against its textbook formula on one example at a time."""

import functools

import jax
import numpy as np
import optax
import pytest

from tests.cases import slow_except
from tests.families import one_layer, tokenizer_for
from tests.helpers import assert_close, random_model
from tlx.core import marks
from tlx.core.types import Context
from tlx.data import Example
from tlx.data.formats import FORMATS
from tlx.data.packing import Packer
from tlx.objectives import head_loss

TEXTS = ["the film was good", "bad", "no no yes x", "a film", "was the bad film good"]
ROWS = {
  "classify": [Example([text, "yes"], [label]) for text, label in zip(TEXTS, "abcab", strict=True)],
  "multilabel": [
    Example([t], [y]) for t, y in zip(TEXTS, ["a|c", "", "b", "a|b|c", "c"], strict=True)
  ],
  "regress": [
    Example([t], [y]) for t, y in zip(TEXTS, ["-3", "0", "1e2", "7.5", "2"], strict=True)
  ],
  "tag": [Example([text], [" ".join(word[0] for word in text.split())]) for text in TEXTS],
  "qa": [Example(["the", text], [text.split()[-1] * (n != 2)]) for n, text in enumerate(TEXTS)],
  "choose": [Example([t, "yes", "no no", "bad"], [y]) for t, y in zip(TEXTS, "01221", strict=True)],
}


def textbook(kind, format, logits, inputs, targets):
  """The summed loss, and its weight."""
  if kind == "multilabel":
    is_on = np.isin(np.arange(3), targets[1:])
    return optax.sigmoid_binary_cross_entropy(logits[0], is_on).sum(), 3
  if kind == "regress":
    return ((logits[0, 0] - targets.view(np.float32)[0]) / format.deviation) ** 2, 1
  if kind in ("qa", "choose"):
    logits = logits[: len(inputs)][marks.is_marked(inputs)].T
  nats = optax.softmax_cross_entropy_with_integer_labels(logits[: len(targets)], targets)
  return nats.sum(), len(targets)


CASES = [("bert", kind) for kind in ROWS]
CASES += [("gpt2", "classify"), ("llama", "choose"), ("bart", "classify"), ("t5", "qa")]


@pytest.mark.parametrize(("name", "kind"), slow_except(CASES, "bert"))
def test_a_packed_loss_is_each_examples_own(name, kind):
  format, tokenizer = FORMATS[kind]().reading(ROWS[kind]).fitted(ROWS[kind]), tokenizer_for(name)
  model = random_model(one_layer(name).with_head(format.head()), tokenizer)
  examples = format.encode(ROWS[kind], tokenizer).examples
  batch = Packer.plan([examples], rows=2)(examples)
  loss = jax.jit(functools.partial(head_loss, model.network))(model.params, batch, Context()).loss
  names = ("inputs", "input_segments", "targets", "target_segments")
  padded = dict(zip(names, [*examples.inputs.pad(5, 90), *examples.targets.pad(5, 6)], strict=True))
  logits = np.asarray(jax.jit(model.apply)(model.params, padded))
  expected = [textbook(kind, format, *each) for each in zip(logits, *examples, strict=True)]
  places = np.nonzero(batch["examples"])
  order = batch["examples"][places] - 1
  assert_close(np.array(loss)[:, *places].T, np.array(expected, np.float32)[order])
  assert loss.weight.sum() == sum(weight for _, weight in expected)


def test_a_choice_is_scored_as_if_it_were_alone():
  format, tokenizer = FORMATS["choose"]().fitted(ROWS["choose"]), tokenizer_for("bert")
  model = random_model(one_layer("bert").with_head(format.head()), tokenizer)
  inputs, _ = format.encode(ROWS["choose"][:1], tokenizer).examples
  together = dict(zip(("inputs", "input_segments"), inputs.pad(1, 40), strict=True))
  together |= {"targets": np.zeros((1, 1), int), "target_segments": np.ones((1, 1), int)}
  scores = jax.jit(model.apply)(model.params, together)[marks.is_marked(together["inputs"])]
  apart = model.tokenize([(TEXTS[0], choice) for choice in ROWS["choose"][0].texts[1:]])
  assert_close(scores, jax.jit(model.apply)(model.params, apart)[:, 0])
