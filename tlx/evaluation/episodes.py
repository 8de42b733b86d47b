"""Scores a meta-learner on fixed episodes."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import special
from tqdm import tqdm

from tlx.core.episodes import Episode
from tlx.data.episodes import Sampler

DEFAULT_EPISODES = 600


def score_episodes(
  curves: Callable[[Episode], Mapping[str, np.ndarray]], sampler: Sampler, count: int, at_once: int
) -> dict[str, float]:
  """Each score's mean over episodes and the half-width of its 95% interval, also after each step.

  `curves` takes stacked episodes, and gives each score as [episodes, steps]. Every run is scored on
  the same episodes.
  """
  parts = []
  for start in tqdm(range(0, count, at_once), "Evaluating", leave=False, disable=None, delay=2):
    parts.append(curves(sampler.batch(0, range(start, start + at_once))))
  results: dict[str, float] = {}
  by_step: dict[str, float] = {}
  for name in parts[0]:
    scores_ES = np.concatenate([part[name][:at_once] for part in parts])[:count].astype(np.float64)
    results |= summary(name, scores_ES[:, -1])
    by_step |= summary_by_step(name, scores_ES)
  return results | {"episodes": count} | by_step


def summary_by_step(name: str, scores_ES: np.ndarray) -> dict[str, float]:
  """Empty if there is only one."""
  steps = enumerate(scores_ES.T if scores_ES.shape[1] > 1 else ())
  return {f"step_{n}/{key}": x for n, own in steps for key, x in summary(name, own).items()}


def summary(name: str, scores: np.ndarray) -> dict[str, float]:
  error = scores.std(ddof=1) / len(scores) ** 0.5
  interval = special.stdtrit(len(scores) - 1, 0.975) * error
  return {name: float(scores.mean()), f"{name}_interval": float(interval)}
