"""Regression on sine waves. Finn et al. 2017, arXiv:1703.03400, §5.1."""

from dataclasses import dataclass

import numpy as np

from tlx.core.checks import check_fields, require_at_least
from tlx.core.episodes import VALUES, Episode, Spec
from tlx.data.episodes import Layout, Sampler


@dataclass(frozen=True)
class Sinusoids:
  """y = A sin(x − φ), with A uniform from 0.1 to 5, φ from 0 to π, and x from −5 to 5."""

  shots: int = 10
  queries: int = 10

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, shots=self.shots, queries=self.queries)

  def open(self, split: str, layout: Layout = Layout()) -> Sampler:  # noqa: B008
    return Sampler(split, Spec(VALUES, 1, (1,), self.shots), self._draw, [self.shots, self.queries])

  def _draw(self, rng: np.random.Generator) -> Episode:
    amplitude, phase = rng.uniform(0.1, 5), rng.uniform(0, np.pi)
    x = rng.uniform(-5, 5, (self.shots + self.queries, 1)).astype(np.float32)
    y, weights = amplitude * np.sin(x - phase), np.ones(len(x), np.float32)
    parts = {"support": slice(self.shots), "query": slice(self.shots, None)}
    return {
      name: {"inputs": x[part], "targets": y[part], "weights": weights[part]}
      for name, part in parts.items()
    }
