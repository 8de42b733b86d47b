import math

import pytest

from tlx.core.errors import UserError
from tlx.evaluation import metrics
from tlx.evaluation.evaluators import sample_groups


def compute(name, answers, predictions, labels=None):
  lists = [[answer] if isinstance(answer, str) else answer for answer in answers]
  return metrics.resolve(name, labels)(lists, list(predictions))


def test_classification_metrics_match_their_counts():
  # For "p": 2 hits, 1 false alarm, 2 misses (one is no label) and 1 true negative.
  case = ("ppppnn", "ppn?pn", ["n", "p"])
  assert compute("accuracy", *case) == {"accuracy": 0.5}
  assert compute("f1", *case)["f1"] == pytest.approx(4 / 7)
  assert compute("matthews", *case)["matthews"] == pytest.approx(0)
  assert compute("macro_f1", "aabc", "abbc")["macro_f1"] == pytest.approx((2 / 3 + 2 / 3 + 1) / 3)


def test_correlations():
  result = compute("correlation", ["1.0", "2.0", "3.0"], ["oops", "0.0", "4.0"])
  assert result == pytest.approx({"pearson": 5 / math.sqrt(2 * 14), "spearman": 1})


def test_bleu_is_the_geometric_mean_of_precisions_and_names_its_variant(log):
  result = compute("bleu", ["a b c d e f"], ["a b c d e x"])
  assert result["bleu"] == pytest.approx(100 * (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25)
  assert "tok:intl|smooth:exp" in log.text


def test_rouge_takes_the_best_reference_and_splits_sentences():
  result = compute("rouge", [["x y", "a b. c d."]], ["c d. a b."])
  assert result == pytest.approx({"rouge1": 100, "rouge2": 100 * 2 / 3, "rougeLsum": 100})


def test_squad_ignores_case_articles_and_punctuation():
  result = compute("squad", [["The Cat.", "dog"], ["red fox"], ["x"]], ["cat", "a red hen ran", ""])
  assert result == pytest.approx({"exact_match": 1 / 3, "f1": (1 + 2 / 5 + 0) / 3})


def test_multirc_scores_all_answers_and_whole_questions():
  answers = [["T", "a"], ["F", "b"], ["F", "a"], ["T", "b"], ["T", "c"]]
  # Only question b has a mistake. For "T": 3 hits and 1 false alarm.
  assert compute("group_match", answers, "TTFTT") == pytest.approx({"exact_match": 2 / 3})
  assert compute("f1", answers, "TTFTT", ["F", "T"]) == pytest.approx({"f1": 6 / 7})
  with pytest.raises(UserError, match="needs rows such as multirc's"):
    compute("group_match", "T", "T")


@pytest.mark.parametrize(("limit", "count"), [(None, 12), (7, 6), (1, 3)])
def test_a_sample_holds_whole_questions(limit, count):
  groups = list("abcd" * 3)
  chosen = [groups[index] for index in sample_groups([["T", name] for name in groups], limit)]
  assert len(chosen) == count == 3 * len(set(chosen))


@pytest.mark.parametrize(
  ("prediction", "candidate", "is_same"),
  [
    ("The Bunny", "a bunny", True),
    ("fuzzy bunny", "bunny", True),
    ("bunny", "his fuzzy bunny", True),
    ("grey bunny", "fuzzy bunny", False),
    ("hat", "Bob's hat", False),
    ("the", "bunny", False),
  ],
)
def test_wsc_asks_whether_the_written_referent_is_the_candidate(prediction, candidate, is_same):
  for label in (True, False):
    result = compute("referent", [[candidate, str(label)]], [prediction])
    assert result == {"accuracy": label == is_same}


def test_a_wrong_metric_is_refused():
  with pytest.raises(UserError, match="Did you mean 'bleu'"):
    metrics.resolve("blue", None)
  with pytest.raises(UserError, match="exactly two labels"):
    metrics.resolve("f1", "abc")


@pytest.mark.parametrize(
  "tags",
  ["B-A I-A B-A O B-B", "I-A I-A B-A O I-B", "B-A E-A S-A O S-B", "B-A L-A U-A O U-B"],
)
def test_entities_are_the_same_in_every_scheme(tags):
  assert metrics.entities(tags.split()) == [("A", 0, 1), ("A", 2, 2), ("B", 4, 4)]


def test_the_heads_metrics_by_hand():
  tags = metrics.tags([["B-A", "I-A", "O"], ["B-B"]], [["B-A", "O", "B-B"], ["B-B"]])
  assert tags == pytest.approx({"accuracy": 0.5, "precision": 1 / 3, "recall": 0.5, "f1": 0.4})
  assert metrics.tags([["NOUN", "VERB"]], [["NOUN", "NOUN"]]) == {"accuracy": 0.5}
  sets = metrics.label_sets([["a", "b"], []], [["a"], []])
  assert sets == pytest.approx({"micro_f1": 2 / 3, "macro_f1": 0.5, "accuracy": 0.5})
  errors = metrics.regression([["1"], ["2"], ["3"]], [1e-7, 2e-7, 3e-7])
  assert errors == pytest.approx({"pearson": 1, "spearman": 1, "rmse": (14 / 3) ** 0.5, "mae": 2})
  assert metrics.squad([[""], [""]], ["", "x"]) == {"exact_match": 0.5, "f1": 0.5}
