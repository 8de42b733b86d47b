"""Scores a task under each of its instructions, by the choice that the model finds likeliest."""

import numpy as np

from tlx.core.ragged import Examples
from tlx.data.splits import Split
from tlx.evaluation.evaluators import SplitEvaluator, sample
from tlx.inference import Decoding, token_losses
from tlx.inference.generation import leave_room
from tlx.models.model import Model


class RankEvaluator:
  """The mean `accuracy` over instructions, with the worst and the best one's.

  An answer is right if its log-likelihood is above every other choice's, so a tie is wrong.
  """

  def __init__(self, split: Split, limit: int | None = None) -> None:
    every, count = split.answers(), len(split.stored)  # a shard for each instruction
    rows = sample(split.size // count, limit)
    indices = (np.arange(count)[:, None] * (split.size // count) + rows).ravel()
    self._shape = (count, len(rows), len(every[0]))
    self._inputs = split.take(indices.repeat(self._shape[-1])).inputs
    self._choices = [choice for index in indices for choice in every[index]]
    self.content = split.content

  def __call__(self, model: Model) -> dict[str, float]:
    choices = model.tokenizer.encode_answers(self._choices)
    examples = Examples(leave_room(model, self._inputs, int(choices.lengths.max())), choices)
    owners, _, nats = map(np.concatenate, zip(*token_losses(model, examples), strict=True))
    nats_INC = np.bincount(owners, nats).reshape(self._shape)
    accuracies_I = np.mean(nats_INC[..., 0] < nats_INC[..., 1:].min(axis=-1), axis=1)
    return {
      "accuracy": float(accuracies_I.mean()),
      "worst_accuracy": float(accuracies_I.min()),
      "best_accuracy": float(accuracies_I.max()),
      "loss": float(nats_INC[..., 0].sum() / choices.lengths.reshape(self._shape)[..., 0].sum()),
    }


def evaluator_for(
  split: Split, decoding: Decoding, limit: int | None
) -> SplitEvaluator | RankEvaluator:
  return RankEvaluator(split, limit) if split.task.ranks else SplitEvaluator(split, decoding, limit)
