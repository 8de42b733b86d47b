"""Scores a model on the held-out splits of tasks."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from tlx.data.splits import Split
from tlx.evaluation import metrics
from tlx.inference import Decoding, answer, token_losses
from tlx.models.model import Model

Evaluator = Callable[[Model], Mapping[str, float]]


class SplitEvaluator:
  """A task's metrics and its `loss`, the cross-entropy for each target token.

  Every example counts once, or with a `limit`, those of one fixed random sample.
  """

  def __init__(self, split: Split, decoding: Decoding, limit: int | None = None) -> None:
    self._split, self._task = split, split.task
    self._metrics = [metrics.resolve(each, self._task.labels) for each in self._task.metrics]
    self._indices = np.sort(np.random.default_rng(0).permutation(split.size)[:limit])
    self._examples = split.take(self._indices)
    room = decoding.max_new_tokens or split.answer_room
    self._decoding = dataclasses.replace(decoding, max_new_tokens=room)

  def __call__(self, model: Model) -> dict[str, float]:
    task, parts = self._task, zip(*token_losses(model, self._examples), strict=True)
    owners, tokens, nats = map(np.concatenate, parts)
    results: dict[str, float] = {}
    if self._metrics or task.scorer:
      predictions = answer(model, self._examples.inputs, self._decoding, task.labels)
    if self._metrics:
      every = self._split.answers()
      for metric in self._metrics:
        results.update(metric([every[index] for index in self._indices], predictions))
    if task.scorer:
      scores = (-np.bincount(owners, nats)).tolist()
      results.update(task.scorer(self._split.name, self._indices.tolist(), predictions, scores))
    results.setdefault("loss", nats.mean(dtype=np.float64))
    if task.objective:
      is_text = ~np.isin(tokens, [*model.tokenizer.sentinel_ids, model.tokenizer.eos_id])
      results["text_token_loss"] = nats[is_text].mean(dtype=np.float64)
    return {name: float(value) for name, value in results.items()}


def by_task(evaluators: Mapping[str, Evaluator], model: Model, *, prefix: bool) -> dict[str, float]:
  """All results under flat names: `sst2/accuracy` with `prefix`, and `accuracy` without."""
  return {
    f"{task}/{name}" if prefix else name: value
    for task, evaluator in evaluators.items()
    for name, value in evaluator(model).items()
  }
