"""Classic rules for Bernoulli bandits, to compare a learnt one with."""

from collections.abc import Callable
from typing import Any

import numpy as np

Rule = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
"""From each arm's wins and losses so far, [tasks, arms], to scores. The highest is pulled."""


def thompson(wins: np.ndarray, losses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
  """A draw from each arm's posterior, under independent uniform priors. Thompson 1933."""
  return rng.beta(1 + wins, 1 + losses)


def ucb(
  wins: np.ndarray, losses: np.ndarray, rng: np.random.Generator, *, scale: float = 1.0
) -> np.ndarray:
  """The mean plus `scale` · √(2 ln t / pulls). A scale of 1 is UCB1, of Auer et al. 2002."""
  pulls = wins + losses
  time, some = np.maximum(pulls.sum(axis=1, keepdims=True), 1), np.maximum(pulls, 1)
  return np.where(pulls > 0, wins / some + scale * np.sqrt(2 * np.log(time) / some), np.inf)


def mirrored(wins: np.ndarray, losses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
  """Counts one arm's loss as the other's win.

  No rule does better on `DependentBandits`: both arms tell the same, so exploring gains nothing.
  """
  return wins + losses[:, ::-1]


def regrets(rule: Rule, chances: Any, pulls: int, seed: int = 0) -> np.ndarray:
  """What `rule` loses against the best arm, in expected reward, on each row of `chances`."""
  chances, rng = np.array(chances, np.float64, ndmin=2), np.random.default_rng(seed)
  wins, losses, rows = np.zeros_like(chances), np.zeros_like(chances), np.arange(len(chances))
  for _ in range(pulls):
    scores = rule(wins, losses, rng)
    is_best = scores == scores.max(axis=1, keepdims=True)
    arms = (is_best + rng.random(scores.shape)).argmax(axis=1)  # ties are broken at random
    has_won = rng.random(len(rows)) < chances[rows, arms]
    wins[rows, arms] += has_won
    losses[rows, arms] += ~has_won
  return ((wins + losses) * (chances.max(axis=1, keepdims=True) - chances)).sum(axis=1)
