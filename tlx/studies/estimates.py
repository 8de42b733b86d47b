"""Means, differences and power laws, each with its 95% interval."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
  value: float
  interval: float | None  # half its width; None with too few values to tell

  @property
  def exceeds_noise(self) -> bool:
    return self.interval is not None and abs(self.value) > self.interval


def mean_of(values: Sequence[float]) -> Estimate:
  """By Student's t."""
  interval = _half_width(_variance_of_mean(values), len(values) - 1) if len(values) > 1 else None
  return Estimate(statistics.fmean(values), interval)


def difference(values: Sequence[float], baseline: Sequence[float]) -> Estimate:
  """By Welch's t, since a variant may be far noisier than the baseline."""
  gap, sides = statistics.fmean(values) - statistics.fmean(baseline), (values, baseline)
  if min(map(len, sides)) < 2:
    return Estimate(gap, None)
  if not (variance := sum(map(_variance_of_mean, sides))):
    return Estimate(gap, 0.0)
  freedom = 1 / sum((_variance_of_mean(side) / variance) ** 2 / (len(side) - 1) for side in sides)
  return Estimate(gap, _half_width(variance, freedom))


def exponents(values: Sequence[float], *causes: Sequence[float]) -> list[Estimate] | None:
  """Of value = a · cause₁^b₁ · cause₂^b₂ ..., by least squares on logarithms: a, b₁, b₂, ...

  None if the causes do not vary enough to tell them apart.
  """
  design, logs = np.column_stack([np.ones(len(values)), *np.log(causes)]), np.log(values)
  spread = np.linalg.svd(design[:, 1:] - design[:, 1:].mean(axis=0), compute_uv=False)
  if len(values) <= len(causes) or spread.min() < 0.05 * math.sqrt(len(values)):
    return None
  weights, freedom = np.linalg.lstsq(design, logs)[0], len(values) - design.shape[1]
  noise = np.sum((design @ weights - logs) ** 2) / max(freedom, 1)
  variances = noise * np.diag(np.linalg.inv(design.T @ design))
  return [Estimate(math.exp(weights[0]), None)] + [
    Estimate(float(weight), _half_width(variance, freedom) if freedom else None)
    for weight, variance in zip(weights[1:], variances[1:], strict=True)
  ]


def _variance_of_mean(values: Sequence[float]) -> float:
  return float(np.var(values, ddof=1)) / len(values)


def _half_width(variance: float, freedom: float) -> float:
  from scipy import special

  return float(special.stdtrit(freedom, 0.975)) * math.sqrt(variance)
