"""Windows lose nothing: given logits that point at the targets, each format gives the answers."""

import numpy as np
import pytest

from tests.families import WORDS, tokenizer_for
from tlx import data
from tlx.core import marks
from tlx.core.errors import UserError
from tlx.data import Example
from tlx.data.formats import FORMATS
from tlx.data.formats.guessing import guess_head
from tlx.data.tasks import Shard
from tlx.models import Template

TOKENIZERS = ["bert", "roberta", "gpt2", "t5"]


def sentence(rng, longest):
  return rng.choice([*WORDS, "xyz", "a1b2c3", "Zq"], rng.integers(1, longest)).tolist()


@pytest.mark.parametrize("name", TOKENIZERS)
def test_every_word_is_tagged_once_at_its_first_token_however_long_the_sentence(name):
  rng, tokenizer = np.random.default_rng(0), tokenizer_for(name)
  sentences = [sentence(rng, 60) for _ in range(30)] + [["\u200b", "a" * 90, "no"]]
  rows = [Example(words, rng.choice(list("ABC"), len(words)).tolist()) for words in sentences]
  format = FORMATS["tag"](24).fitted(rows)
  encoded = format.encode(rows, tokenizer)
  inputs, targets = encoded.examples
  assert inputs.lengths.max() == 24
  firsts = tokenizer.encode(
    [f" {word}" for words in sentences[:-1] for word in words], special_tokens=False
  )
  marked = marks.ids(inputs.values[marks.is_marked(inputs.values)])
  assert marked[:-3].tolist() == [ids[0] for ids in firsts]
  logits = [np.eye(3)[own] for own in targets]
  assert format.predict(encoded, logits, rows) == [row.answers for row in rows]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_an_answer_is_found_in_whichever_window_holds_it(name):
  rng, rows = np.random.default_rng(0), []
  for _ in range(40):
    before, answer, after = (" ".join(sentence(rng, longest)) for longest in (40, 3, 40))
    rows.append(Example(["the film?", f"{before} {answer} {after}"], [answer], len(before) + 1))
  rows.append(Example(["the film?", "no " * 50], [""]))
  format = FORMATS["qa"](48).fitted(rows)
  encoded = format.encode(rows, tokenizer_for(name))
  inputs, targets = encoded.examples
  assert inputs.lengths.max() == 48 and len(inputs) > 2 * len(rows)
  logits = [
    np.eye(marks.is_marked(own).sum())[span].T for own, span in zip(inputs, targets, strict=True)
  ]
  # Windows without the answer vote for none, so the one with it must win.
  assert format.predict(encoded, logits, rows) == [row.answers[0] for row in rows]
  for owner, (start, _), characters in zip(
    encoded.owners, targets, encoded.characters, strict=True
  ):
    assert not start or abs(characters[start - 1, 0] - rows[owner].start) <= 1


def test_an_answer_outside_its_context_is_not_learnt_as_no_answer():
  rows = [Example(["the?", "good film"], ["bad"])]
  targets = FORMATS["qa"]().encode(rows, tokenizer_for("bert")).examples.targets
  assert targets.values.tolist() == [marks.NO_TARGET] * 2


@pytest.mark.parametrize(
  "cell",
  ['["a", "b"]', "['b', 'a']", "['b' 'a']", "a|b", "a; b", "B , a,", "[1, 1, 0]", "[1. 1. 0.]"],
)
def test_a_set_of_labels_may_be_written_in_many_ways(cell):
  row = Example(["x"], [cell])
  assert FORMATS["multilabel"](labels=("a", "b", "c")).reading([row]).truth(row) == ["a", "b"]


@pytest.mark.parametrize(
  ("cells", "labels"),
  [
    (["Food, Drink|Travel", "Food, Drink"], ("Food, Drink", "Travel")),
    (["[1, 0, 0]", "[0, 1, 1]"], ("0", "1", "2")),
    (["[1]", "[0, 1]"], ("0", "1")),
  ],
)
def test_the_whole_column_says_how_its_sets_are_written(cells, labels):
  rows = [Example(["x"], [cell]) for cell in cells]
  assert FORMATS["multilabel"]().reading(rows).fitted(rows).labels == labels


def test_numbers_may_have_a_decimal_comma_but_not_an_ambiguous_one():
  truth = FORMATS["regress"]().truth
  cells = ["3,5", "−2", "1e3", "NA"]
  assert [truth(Example(["x"], [cell])) for cell in cells] == [["3.5"], ["-2.0"], ["1000.0"], None]
  for cell in ("1,234", "inf", "three"):
    with pytest.raises(UserError, match=f"a target is '{cell}'"):
      truth(Example(["x"], [cell]))


def guessed(columns, rows):
  examples = [Example(row[:-1], row[-1:]) for row in rows]
  labels = data.labels.find_labels(rows)
  source = [Shard(lambda: examples)]
  return guess_head(
    data.Task("t", lambda _: source, template=Template.for_columns(columns), labels=labels)
  )[0]


@pytest.mark.parametrize(
  ("head", "columns", "row"),
  [
    ("classify", ["text"], lambda n: (f"text {n}", str(n % 77))),
    ("classify", ["text"], lambda n: (f"text {n}", ["Food, drink", "Sport"][n % 2])),
    ("classify", ["text"], lambda n: (f"word{n}", ["noun", "verb"][n % 2])),
    ("classify", ["text"], lambda n: (f"text {n}", ["very good", "very bad"][n % 2])),
    ("classify", ["sentence1", "sentence2"], lambda n: (f"a {n}", "b", str(n % 2))),
    ("classify", ["question", "passage"], lambda n: (f"a {n}", "yes or no", ["yes", "no"][n % 2])),
    ("classify", ["word", "sentence1", "sentence2"], lambda n: ("w", f"a {n}", "b", str(n % 2))),
    (None, ["text"], lambda n: (f"text {n}", f"May {n % 28}, {1900 + n % 97}")),
    ("regress", ["text"], lambda n: (f"text {n}", str(n % 26 / 5))),
    ("regress", ["text"], lambda n: (f"text {n}", str(1000 * n))),
    ("multilabel", ["text"], lambda n: (f"text {n}", ["a", "b", "a|b"][n % 3])),
    ("multilabel", ["text"], lambda n: (f"text {n}", ['["a"]', "[]"][n % 2])),
    ("tag", ["text"], lambda n: (f'["Ann", "is", "{n}"]', '["B-PER", "O", "O"]')),
    ("tag", ["text"], lambda n: (f"Ann is {n}" + " x" * (n % 2), "N V N" + " X" * (n % 2))),
    ("choose", ["start", "ending0", "ending1"], lambda n: (f"a {n}", "b", "c", str(n % 2))),
    ("choose", ["question", "A", "B", "C"], lambda n: (f"a {n}", "b", "c", "d", "ABC"[n % 3])),
    ("qa", ["context", "question"], lambda n: (f"it is w{n}.", "what?", f"w{n}")),
    (None, ["en"], lambda n: (f"text {n}", f"Text Nummer {n}")),
  ],
)
def test_the_head_is_picked_from_the_rows(head, columns, row):
  assert guessed(columns, list(map(row, range(400)))) == head
