import numpy as np
import pytest
from scipy import stats

from tlx import data
from tlx.evaluation.episodes import score_episodes


@pytest.mark.parametrize("at_once", [1, 4, 16])
def test_each_episode_counts_once_with_students_interval(at_once):
  sampler = data.Sinusoids(1, 1).open("test")

  def curves(episodes):
    return {"y": np.hstack([episodes[side]["targets"][:, 0] for side in ("support", "query")])}

  results = score_episodes(curves, sampler, 10, at_once)
  for side, name in [("support", "step_0/y"), ("query", "step_1/y"), ("query", "y")]:
    values = [sampler(0, index)[side]["targets"].item() for index in range(10)]
    low, high = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert results[name] == pytest.approx(np.mean(values))
    assert results[f"{name}_interval"] == pytest.approx((high - low) / 2)
