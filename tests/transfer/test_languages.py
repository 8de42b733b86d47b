import collections

import numpy as np
import pytest

import tlx
from tests.families import tokenizer_for
from tests.helpers import weights, write_csv
from tlx import corpora, data
from tlx.core import marks
from tlx.core.errors import UserError
from tlx.corpora import vocabulary
from tlx.models.vocabularies import old_pieces
from tlx.runs import Run

WORDS = {"en": ["good", "bad", "film", "the", "was"], "xx": ["gut", "mies", "kino", "das", "war"]}
WORDS["zz"] = [word.upper() for word in WORDS["xx"]]


@pytest.fixture
def stem(tmp_path):
  rng = np.random.default_rng(0)
  sentences = [rng.permutation(5)[: rng.integers(2, 4)] for _ in range(60)]
  for language, words in WORDS.items():
    lines = (" ".join(words[n] for n in own) + "\n" for own in sentences)
    (tmp_path / f"text.{language}").write_text("".join(lines))
  return tmp_path / "text"


def test_unimax_gives_small_tasks_all_their_epochs_and_shares_the_rest():
  sizes = {"big": 1000, "tiny": 10, "middle": 200, "small": 50}
  assert data.unimax(sizes, budget=620, epochs=2) == {
    "tiny": 20,
    "small": 100,
    "middle": 250,
    "big": 250,
  }


@pytest.mark.parametrize(
  ("options", "expected"), [((2.0, None), 0.25), ((None, 3.0), 0.3), ((None, None), 0.1)]
)
def test_a_vocabulary_learns_from_each_language_by_its_share(options, expected, tmp_path):
  files = [tmp_path / "a.txt", tmp_path / "b.txt"]
  for file, line, count in zip(files, ("aaa\n", "bbb\n"), (9000, 1000), strict=True):
    file.write_text(line * count)
  text = "".join(vocabulary._passages(vocabulary._corpus(files, None, 10**6, *options), 10**6, 0))
  assert text.count("b") / (text.count("a") + text.count("b")) == pytest.approx(expected, abs=0.01)


def test_a_held_out_direction_reaches_neither_batches_nor_the_vocabulary(stem, tokenizer):
  mixture = data.Mixture(data.directions(["en-xx", "xx-en"], stem, stem, held_out=["en-zz"]))
  batches = data.Batches(mixture, tokenizer, batch_size=20)
  rows = [list(map(tokenizer.decode, batches.examples(step))) for step in range(6)]
  for inputs, targets in rows:
    for text, answer in zip(inputs, targets, strict=True):
      assert set(answer.split()) <= set(WORDS[text[3:5]]) and text[3:5] != "zz"
  assert "KINO" not in "".join(vocabulary._passages(mixture, 10**6, 0))
  assert next(mixture.tasks[2].rows("validation")).answers[0].isupper()


def test_translation_lm_masks_both_sides_and_loses_nothing(stem):
  tokenizer, task = tokenizer_for("bert"), data.parallel("en-xx", stem)
  split = data.Split(data.translation_lm(task), "train", tokenizer, data.Lengths(64))
  pairs = collections.Counter(
    frozenset([row.texts[0], row.answers[0]]) for row in task.rows("train")
  )
  examples, found, firsts = split.shuffled(0, 60), collections.Counter(), set()
  for tokens, targets in zip(*examples, strict=True):
    is_asked, is_second, restored = marks.is_marked(tokens), marks.is_second(tokens), tokens.copy()
    restored[is_asked] = targets
    sides = tokenizer.decode([restored[~is_second], restored[is_second]])
    for own, added in ((~is_second, 2), (is_second, 1)):
      assert is_asked[own].sum() == max(round(0.15 * (own.sum() - added)), 1)
    found[frozenset(sides)] += 1
    firsts.add(sides[0].split()[0] in WORDS["en"])
  assert found == pairs and firsts == {True, False}
  assert (
    split.shuffled(7, 5).inputs.values.tolist()
    == examples.take(np.arange(7, 12)).inputs.values.tolist()
  )


@pytest.mark.slow
def test_translation_lm_trains_an_encoder(stem, shallow, tmp_path):
  task = data.translation_lm(data.parallel("en-xx", stem, stem))
  run = Run(task, str(shallow("distilbert")), steps=10, batch_size=8, learning_rate=0.01)
  assert tlx.train(run, tmp_path / "run").metrics["loss"] < np.log(320) - 1


def test_a_dictionary_is_induced_and_switches_only_training_inputs(stem):
  task = data.parallel("en-xx", stem, stem)
  dictionary = data.induced_dictionary(task)
  assert dictionary == {
    ours: [theirs] for ours, theirs in zip(WORDS["en"], WORDS["xx"], strict=True)
  }
  switched = data.code_switched(task, dictionary, rate=0.25)
  assert list(switched.rows("validation")) == list(task.rows("validation"))
  (shard,), back = switched.source("train"), dict(zip(WORDS["xx"], WORDS["en"], strict=True))
  epochs = [[word for row in shard.read(seed=n) for word in row.texts[0].split()] for n in range(9)]
  plain = [word for row in task.rows("train") for word in row.texts[0].split()]
  assert epochs[0] != epochs[1] and [back.get(word, word) for word in epochs[0]] == plain
  assert np.isin(epochs, WORDS["xx"]).mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(
  "text",
  ["Dog Hund\ndog Köter\n", "\ufeffdog\tHund\r\n\r\ndog\tKöter", 'dog,Hund\n,\n"dog"; "Köter"\n'],
)
def test_dictionaries_as_people_save_them(text, tmp_path):
  (tmp_path / "words.txt").write_bytes(text.encode())
  assert data.read_dictionary(tmp_path / "words.txt") == {"dog": ["Hund", "Köter"]}


def test_switching_keeps_whole_words_and_a_context_wherever_it_is(tmp_path):
  rows = [("passage", "asked", "answer")] + [
    (f"dog किताब {n}", "dog किताब", f"किताब {n}") for n in range(9)
  ]
  task = data.table_task(write_csv(tmp_path / "qa.csv", rows), rows[0][:2], "answer")
  switched = data.few(data.code_switched(task, {"dog": ["Hund"], "किताब": ["book"]}, 0.999), 9)
  assert {(row.texts[0][:-2], row.texts[1]) for row in switched.rows("train")} == {
    ("dog किताब", "Hund book")
  }
  assert switched.source("train")[0].noisy


def test_new_tokens_are_spelt_in_the_old_vocabulary():
  old, new = tokenizer_for("bert"), tokenizer_for("t5")
  sources, known = list(old_pieces(old, new)), old.pieces()
  assert sources[new.pieces()["▁film"]].tolist() == [known["film"]]
  assert sources[new.pieces()["q"]].tolist() == [known["##q"]]
  assert sources[new.eos_id].tolist() == [known["[SEP]"]]


@pytest.mark.slow
def test_a_child_keeps_its_parents_weights_under_a_new_vocabulary(stem, shallow, tmp_path):
  task = data.parallel("xx-en", stem, stem)
  folder = corpora.cached_vocab(task, 296, "bpe", 0)
  parent = tlx.load(shallow("t5"))
  run = Run(
    task, str(shallow("t5")), vocabulary=folder, frozen=["embedding/*", "decoder/*"], steps=2
  )
  child = tlx.load(result := tlx.train(run, tmp_path / "child", batch_size=4, eval_examples=2))
  old, new = (np.asarray(each.params["embedding"]["table"]) for each in (parent, child))
  pieces, letters = child.tokenizer.pieces(), parent.tokenizer.encode(["kino"]).values[:-1]
  assert len(new) == 296 and len(letters) == 5
  np.testing.assert_array_equal(new[pieces["Ġfilm"]], old[parent.tokenizer.pieces()["▁film"]])
  np.testing.assert_allclose(new[pieces["Ġkino"]], old[letters].mean(axis=0), rtol=1e-5, atol=1e-7)
  before, after = weights(shallow("t5")), weights(result)
  changed = {path.partition("/")[0] for path in before if before[path] != after[path]}
  assert changed == {"encoder", "embedding"}


def test_mistakes_are_named(stem):
  for make, message in (
    (lambda: data.parallel("en-fr", stem), "text.en and text.fr"),
    (lambda: data.parallel("english", stem), "no direction"),
    (lambda: data.read_dictionary(f"{stem}.en"), "a word and its translation"),
    (lambda: Run(data.parallel("en-xx", stem), from_scratch=True, vocabulary="x"), "remaps"),
  ):
    with pytest.raises(UserError, match=message):
      make()
