"""What each objective keeps, hides and asks for, on long windows and short ones."""

import collections
import itertools

import numpy as np
import pytest

from tests.families import tokenizer_for
from tlx import objectives as o
from tlx.config import files, strict
from tlx.core import marks
from tlx.core.errors import UserError

LENGTHS = [2, 3, 7, 20, 100]
STORY = "The film was good. Ann Lee saw Big Red Car, was it bad? yes. the good old film ended."


def distinct(count, length, seed=0):
  """Windows in which no id repeats, and none is special."""
  rows = np.tile(np.arange(1000, 1000 + length, dtype=np.int32), (count, 1))
  return np.random.default_rng(seed).permuted(rows, axis=1)


def corrupt(objective, windows, family="t5", seed=0):
  return objective(windows, np.random.default_rng(seed), tokenizer_for(family))


def story(family, count=1):
  ids = tokenizer_for(family).encode([STORY], special_tokens=False).values
  return np.tile(ids, (count, 1))


def named(name):
  lines = f"{files.HEADER}{files.include('objectives', name, '')}\n"
  with strict.parsed(f"{lines}runs.Run.data = @data.text_task()\ndata.text_task.train = []") as c:
    return c.build().data.objective


@pytest.mark.parametrize("name", files.choices("objectives"))
def test_each_named_objective_fits_its_length_and_depends_only_on_its_generator(name):
  objective, rng = named(name), np.random.default_rng(0)
  for limit in (12, 40, 128):
    for length in (2, objective.window(limit)):
      windows = rng.integers(3, 70, (40, length)).astype(np.int32)
      before, first = windows.copy(), corrupt(objective, windows)
      assert first.size == 40 and 1 <= first.lengths.min() <= first.lengths.max() <= limit
      np.testing.assert_array_equal(windows, before)
      for ours, again in zip(first, corrupt(objective, windows), strict=True):
        np.testing.assert_array_equal(ours.values, again.values)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("rate", [0.25, 0.5, 0.8])
def test_a_prefix_and_its_target_are_the_text_and_the_target_has_its_rate(length, rate):
  windows = distinct(4000, length)
  inputs, targets = corrupt(o.PrefixLM(rate), windows)
  for text, prefix, rest in itertools.islice(zip(windows, inputs, targets, strict=True), 50):
    np.testing.assert_array_equal([*prefix[:-1], *rest[:-1]], text)
  assert min(inputs.lengths) >= 2 <= min(targets.lengths)
  mean = np.clip(rate * length, 1, length - 1)
  assert np.mean(targets.lengths - 1) == pytest.approx(mean, rel=0.03)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("rate", [0.15, 0.5])
def test_replaced_spans_give_the_text_back_and_have_the_rate_and_span_of_free_draws(length, rate):
  windows, sentinels = distinct(40_000 // length, length), tokenizer_for("t5").sentinel_ids
  inputs, targets = corrupt(o.ReplaceSpans(rate), windows)
  for text, *sides in itertools.islice(zip(windows, inputs, targets, strict=True), 200):
    runs = []
    for side in sides:
      assert list(side[np.isin(side, sentinels)]) == list(
        sentinels[: np.isin(side, sentinels).sum()]
      )
      pieces = itertools.groupby(side, lambda token: token >= 1000)
      runs.append([list(run) for is_text, run in pieces if is_text])
    first, second = runs[::-1] if sides[0][0] == sentinels[0] else runs
    in_turn = itertools.chain(*itertools.zip_longest(first, second, fillvalue=[]))
    assert list(itertools.chain(*in_turn)) == list(text)
  assert np.sum(targets.values >= 1000) / windows.size == pytest.approx(rate, rel=0.04)
  spans = np.isin(inputs.values, sentinels).sum() / len(windows)
  assert spans == pytest.approx(rate + (length - 1) * rate * (1 - rate), rel=0.04)


def test_sentinels_begin_again_after_the_last():
  inputs, _ = corrupt(o.ReplaceSpans(0.5), distinct(1, 600))
  used, sentinels = inputs.values[inputs.values < 1000][:-1], tokenizer_for("t5").sentinel_ids
  assert len(used) > 100
  np.testing.assert_array_equal(used, np.resize(sentinels, len(used)))


@pytest.mark.parametrize("length", LENGTHS)
def test_dropped_tokens_are_the_target_in_their_order(length):
  windows = np.sort(distinct(40_000 // length, length))
  inputs, targets = corrupt(o.DropTokens(0.3), windows)
  for text, kept, dropped in itertools.islice(zip(windows, inputs, targets, strict=True), 100):
    assert sorted([*kept[:-1], *dropped[:-1]]) == list(text)
    assert list(dropped[:-1]) == sorted(dropped[:-1]) and list(kept[:-1]) == sorted(kept[:-1])
  assert np.mean(targets.lengths - 1) / length == pytest.approx(0.3, rel=0.04)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("swapped", [0.0, 0.1])
def test_bert_style_and_mass_ask_for_the_text_with_their_shares_changed(length, swapped):
  windows = distinct(100_000 // length, length)
  shown, asked = (
    side.values.reshape(len(windows), -1)[:, :-1]
    for side in corrupt(o.BertStyle(0.2, swapped), windows)
  )
  np.testing.assert_array_equal(asked, windows)
  changed = shown[shown != windows]
  assert len(changed) / windows.size == pytest.approx(0.2, rel=0.03)
  assert np.mean(changed != tokenizer_for("t5").mask_id) == pytest.approx(swapped, abs=0.01)


def test_deshuffling_shows_every_order_and_the_autoencoder_the_text():
  windows = np.tile(np.arange(5, 8, dtype=np.int32), (600, 1))
  for objective, orders in ((o.Deshuffling(), 6), (o.Autoencoder(), 1)):
    inputs, targets = corrupt(objective, windows)
    assert {tuple(row) for row in targets} == {(5, 6, 7, 1)}
    assert len({tuple(row) for row in inputs}) == orders
    assert {tuple(sorted(row)) for row in inputs} == {(1, 5, 6, 7)}


@pytest.mark.parametrize("length", [2, 7, 40])
@pytest.mark.parametrize(
  "objective", [o.MaskedLM(), o.MaskedUnits(), o.PermutationLM(0.9)], ids=str
)
def test_the_targets_at_the_marks_give_the_text_back(objective, length):
  windows = np.random.default_rng(0).integers(5, 80, (200, length)).astype(np.int32)
  inputs, targets = corrupt(objective, windows, "bert")
  shown = inputs.values.reshape(200, -1)[:, 1:-1].copy()
  np.testing.assert_array_equal(marks.is_marked(shown).sum(axis=1), targets.lengths)
  shown[marks.is_marked(shown)] = targets.values
  np.testing.assert_array_equal(shown, windows)
  assert targets.lengths.min() >= 1


def units_of(objective, family):
  tokenizer, (ids,) = tokenizer_for(family), story(family)
  starts = np.flatnonzero(objective.starts(ids[None], tokenizer))
  return [text.strip() for text in tokenizer.decode(np.split(ids, starts[1:]))]


@pytest.mark.parametrize("family", ["t5", "roberta"])
def test_units_are_words_names_or_phrases_in_any_kind_of_vocabulary(family):
  def long(**settings):
    return [text for text in units_of(o.MaskedUnits(**settings), family) if " " in text]

  assert units_of(o.MaskedUnits(), family)[:8] == [
    "The",
    "film",
    "was",
    "good",
    ".",
    "Ann",
    "Lee",
    "saw",
  ]
  assert long(unit="entity") == ["Ann Lee", "Big Red Car"]
  assert long(lexicon=["old film", "e film", "was it bad"]) == ["was it bad", "old film"]
  assert long(unit="phrase")[-1] == "good old film ended"
  assert not any("was" in text or "the " in text for text in long(unit="phrase"))


def test_wordpieces_make_whole_words_and_no_entities():
  assert units_of(o.MaskedUnits(), "bert")[:8] == [
    "the",
    "film",
    "was",
    "good",
    ".",
    "ann",
    "lee",
    "saw",
  ]
  with pytest.raises(UserError, match="capitals"):
    corrupt(o.MaskedUnits(unit="entity"), story("bert"), "bert")


@pytest.mark.parametrize("unit", ["word", "entity", "phrase"])
def test_a_unit_is_hidden_whole_and_the_rate_holds(unit):
  objective, tokenizer = o.MaskedUnits(0.3, unit=unit), tokenizer_for("roberta")
  windows = np.tile(story("roberta", 1500), 2)
  shown = corrupt(objective, windows, "roberta").inputs.values.reshape(1500, -1)[:, 1:-1]
  goes_on = ~objective.starts(windows, tokenizer)[:, 1:]
  asked, masked = marks.is_marked(shown), shown == tokenizer.mask_id | marks.MARK
  assert not (np.diff(asked) & goes_on).any()
  assert np.mean(np.diff(masked) & goes_on) < 0.001  # a swap may draw the mask
  assert [asked.mean(), masked.mean()] == pytest.approx([0.3, 0.24], abs=0.01)


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_sentences_come_whole_in_every_order(family):
  tokenizer = tokenizer_for(family)
  ids = tokenizer.encode([" the film. was 2.5 good. bad, no."], special_tokens=False).values
  inputs, targets = corrupt(o.PermutedSentences(), np.tile(ids, (100, 1)), family)
  orders = itertools.permutations(["the film.", "was 2.5 good.", "bad, no."])
  assert {text.strip() for text in tokenizer.decode(inputs)} == set(map(" ".join, orders))
  assert {text.strip() for text in tokenizer.decode(targets)} == {
    "the film. was 2.5 good. bad, no."
  }
  both = corrupt(o.PermutedSentences(o.Infilling()), np.tile(ids, (100, 1)), family)
  np.testing.assert_array_equal(both.targets.values, targets.values)
  assert all(tokenizer.mask_id in row for row in both.inputs)


@pytest.mark.parametrize("family", ["bert", "roberta", "t5"])
def test_the_first_target_says_whether_the_second_text_follows_and_its_length_does_not(family):
  objective, tokenizer = o.NextSentence(), tokenizer_for(family)
  windows = np.random.default_rng(0).integers(12, 70, (3000, 24)).astype(np.int32)
  inputs, targets = corrupt(objective, windows, family)
  assert tokenizer.decode([objective.answers(tokenizer)])[0].split() == ["no", "yes"]
  said = targets.values[targets.offsets[:-1]] == objective.answers(tokenizer)[1]
  agreements = []
  for text, row, own, says_yes in zip(windows, inputs, targets, said, strict=True):
    whole = marks.ids(row)
    whole[marks.is_marked(row)] = own
    words = whole[1:][whole[1:] >= 12]
    agreements.append(np.array_equal(words, text[: len(words)]) == says_yes)
    assert marks.is_marked(row[0]) and (agreements[-1] or not says_yes)
  assert np.mean(agreements) > 0.99  # a stranger's text of one token may be the same by chance
  assert said.mean() == pytest.approx(0.5, abs=0.03)
  assert inputs.lengths[said].mean() == pytest.approx(inputs.lengths[~said].mean(), rel=0.03)


def test_a_combination_draws_by_its_weights_and_tags_each_input():
  tokenizer, windows = tokenizer_for("t5"), distinct(4000, 10)
  objective = o.Combined([o.Autoencoder(), o.Deshuffling()], [3, 1], ["yes", "no"])
  inputs, targets = corrupt(objective, windows)
  rows = inputs.values.reshape(4000, -1)
  is_copy = (rows[:, 1:-1] == windows).all(axis=1)
  assert tokenizer.decode(rows[:, :1]) == ["yes" if each else "no" for each in is_copy]
  assert is_copy.mean() == pytest.approx(0.75, abs=0.02)
  np.testing.assert_array_equal(targets.values.reshape(4000, -1)[:, :-1], windows)


def test_ul2_has_the_papers_denoisers():
  tokenizer, objective = tokenizer_for("t5"), o.ul2()
  windows, found = distinct(1400, objective.window(512)), collections.Counter()
  for shown, asked in zip(*corrupt(objective, windows), strict=True):
    noise, spans = np.sum(asked >= 1000), np.isin(asked, tokenizer.sentinel_ids).sum()
    tag = tokenizer.decode([shown[:6]])[0].strip()
    span = spans and min((3, 8, 64), key=lambda mean: abs(mean - noise / spans))
    found[(tag, round(noise / windows.shape[1], 2), span) if spans else tag] += 1
  regular = [("NLU", 0.15, 3), ("NLU", 0.15, 8)]
  extreme = [("NLG", 0.5, 3), ("NLG", 0.5, 8), ("NLG", 0.15, 64), ("NLG", 0.5, 64)]
  assert found == pytest.approx(dict.fromkeys([*regular, "S2S", *extreme], 200), abs=45)


def test_static_masks_repeat_and_dynamic_ones_do_not():
  windows = np.tile(distinct(1, 60), (200, 1))
  for objective, kinds in ((o.Static(o.MaskedLM(), 3), 3), (o.MaskedLM(), 400)):
    epochs = (corrupt(objective, windows, "bert", seed).inputs for seed in (0, 1))
    assert len({row.tobytes() for row in itertools.chain(*epochs)}) == kinds


@pytest.mark.parametrize(
  ("make", "cause"),
  [
    (lambda: o.PrefixLM(1.0), "between 0 and 1"),
    (lambda: o.BertStyle(swapped=2), "swapped"),
    (lambda: o.MaskedUnits(unit="words"), "Did you mean 'word'"),
    (lambda: o.Combined([o.CausalLM()], [1, 2]), "for each part"),
    (lambda: o.Combined([o.CausalLM()], [0]), "not all 0"),
    (lambda: o.Static(o.NextSentence()), "cannot be static"),
    (lambda: corrupt(o.ReplaceSpans(), distinct(1, 9), "gpt2"), "needs sentinels"),
    (lambda: corrupt(o.BertStyle(), distinct(1, 9), "gpt2"), "needs a mask token"),
  ],
)
def test_mistakes_are_named(make, cause):
  with pytest.raises(UserError, match=cause):
    make()
