"""Fits a linear head to features that are computed once, and takes no steps."""

import numpy as np

from tlx.core.errors import UserError
from tlx.inference import heads
from tlx.runs.text_job import TextJob
from tlx.training import TrainState

MAX_FEATURES = 2**30  # 4 GiB, of which fitting holds three copies


class FrozenJob(TextJob):
  def first_state(self) -> TrainState:
    (split,), head = self.batches.splits.values(), self.origin.architecture.head
    assert head and self.run.frozen_features
    state, examples = super().first_state(), split.take(np.arange(split.size))
    model = self.model(state.params, self.exact)
    if len(examples.targets.values) * model.network.width > MAX_FEATURES:
      raise UserError(f"That is over {MAX_FEATURES:,} features. Train on a sample, or fine-tune.")
    features = heads.features(model, examples)
    fitted = self.run.frozen_features(head, features, examples.targets, self.run.seed)
    return self.with_fitted(state, "classifier", fitted)

  def steps_for(self, examples: float) -> int:
    return 0
