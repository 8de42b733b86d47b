"""Metrics from the field's own scorers, which are imported only when needed."""

import collections
import functools
import itertools
import logging
import re
import string
from collections.abc import Sequence

import numpy as np

from tlx.core.errors import UserError, suggest
from tlx.data.tasks import Metric

_log = logging.getLogger(__name__)
Answers = Sequence[Sequence[str]]
"""The right answers of each example."""


def accuracy(answers: Answers, predictions: Sequence[str]) -> dict[str, float]:
  """Exact matches with any right answer."""
  hits = [prediction in right for right, prediction in zip(answers, predictions, strict=True)]
  return {"accuracy": float(np.mean(hits))}


def macro_f1(answers: Answers, predictions: Sequence[str]) -> dict[str, float]:
  from sklearn.metrics import f1_score

  return {"macro_f1": f1_score(_first(answers), predictions, average="macro")}


def binary_f1(
  answers: Answers, predictions: Sequence[str], labels: Sequence[str]
) -> dict[str, float]:
  """F1 of the second label. As in T5, an answer that is no label counts as the wrong one."""
  from sklearn.metrics import f1_score

  truth, guess = _binary(answers, predictions, labels)
  return {"f1": f1_score(truth, guess, zero_division=0.0)}


def matthews(
  answers: Answers, predictions: Sequence[str], labels: Sequence[str]
) -> dict[str, float]:
  from sklearn.metrics import matthews_corrcoef

  return {"matthews": matthews_corrcoef(*_binary(answers, predictions, labels))}


def correlation(answers: Answers, predictions: Sequence[str]) -> dict[str, float]:
  """Pearson's and Spearman's. As in T5, an answer that is no number counts as −1."""
  from scipy import stats

  truth = [float(answer) for answer in _first(answers)]
  guess = [float(text) if re.fullmatch(r"-?\d+(\.\d+)?", text) else -1.0 for text in predictions]
  if len(set(truth)) == 1 or len(set(guess)) == 1:
    return {"pearson": 0.0, "spearman": 0.0}
  return {"pearson": stats.pearsonr(truth, guess)[0], "spearman": stats.spearmanr(truth, guess)[0]}


def bleu(answers: Answers, predictions: Sequence[str]) -> dict[str, float]:
  """Corpus BLEU with T5's settings: the `intl` tokeniser and exponential smoothing."""
  import sacrebleu

  scorer = sacrebleu.BLEU(tokenize="intl", smooth_method="exp", force=True)
  score = scorer.corpus_score(predictions, list(itertools.zip_longest(*answers))).score
  _log.info("BLEU is sacreBLEU %s", scorer.get_signature())
  return {"bleu": score}


def rouge(answers: Answers, predictions: Sequence[str]) -> dict[str, float]:
  """Mean F-measures against each example's best reference, unstemmed as in T5."""
  from rouge_score import rouge_scorer, tokenizers

  _log.info("ROUGE is rouge-score's F-measure, unstemmed, against the best reference")
  kinds = ["rouge1", "rouge2", "rougeLsum"]
  scorer = rouge_scorer.RougeScorer(kinds, tokenizer=tokenizers.DefaultTokenizer())
  scores = [
    scorer.score_multi(list(map(_sentence_a_line, right)), _sentence_a_line(prediction))
    for right, prediction in zip(answers, predictions, strict=True)
  ]
  return {kind: 100 * float(np.mean([score[kind].fmeasure for score in scores])) for kind in kinds}


def squad(answers: Answers, predictions: Sequence[str]) -> dict[str, float]:
  """SQuAD 1.1's exact match and word F1, each against the best answer. Rajpurkar et al. 2016."""
  exact, f1 = [], []
  for right, prediction in zip(answers, predictions, strict=True):
    guess, truths = _squad_words(prediction), list(map(_squad_words, right))
    exact.append(guess in truths)
    shared = [(collections.Counter(guess) & collections.Counter(t)).total() for t in truths]
    f1.append(max(n and 2 * n / (len(guess) + len(t)) for n, t in zip(shared, truths, strict=True)))
  return {"exact_match": float(np.mean(exact)), "f1": float(np.mean(f1))}


def resolve(metric: str | Metric, labels: Sequence[str] | None) -> Metric:
  """A metric by its name. In binary ones, the second label is the positive."""
  plain = {each.__name__: each for each in (accuracy, macro_f1, correlation, bleu, rouge, squad)}
  binary = {"f1": binary_f1, "matthews": matthews}
  if callable(metric):
    return metric
  if metric in plain:
    return plain[metric]
  if metric not in binary:
    raise UserError(f"Unknown metric {metric!r}. {suggest(metric, [*plain, *binary])}")
  if not labels or len(labels) != 2:
    raise UserError(f"The metric {metric!r} needs exactly two labels. Use 'macro_f1'.")
  return functools.partial(binary[metric], labels=labels)


def _first(answers: Answers) -> list[str]:
  return [right[0] for right in answers]


def _binary(
  answers: Answers, predictions: Sequence[str], labels: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
  truth = np.array(_first(answers)) == labels[1]
  return truth, np.where(np.isin(predictions, labels), np.array(predictions) == labels[1], ~truth)


def _sentence_a_line(text: str) -> str:
  return re.sub(r"(?<=[.!?]) +", "\n", text)


def _squad_words(text: str) -> list[str]:
  bare = text.lower().translate(str.maketrans("", "", string.punctuation))
  return re.sub(r"\b(a|an|the)\b", " ", bare).split()
