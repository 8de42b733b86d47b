"""Ways to adapt one model to one task, side by side."""

import dataclasses
import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from tlx.core import paths
from tlx.evaluation import charts
from tlx.studies.estimates import mean_of


class Trial(NamedTuple):
  """One run's results, and what it cost."""

  metrics: Mapping[str, float]
  steps: int
  parameters: int  # that trained
  seconds: float  # from opening the model to its scores
  seconds_per_step: float | None
  peak_bytes: int


class Row(NamedTuple):
  tuning: str
  score: float  # the mean over seeds
  interval: float | None  # half the width of its 95% interval, by Student's t
  scores: list[float]
  parameters: int
  seconds: float
  seconds_per_step: float | None
  peak_bytes: int


@dataclass(frozen=True, repr=False)
class Comparison:
  """What `tlx.compare` returns. It prints as a Markdown table."""

  title: str
  metric: str
  rows: Sequence[Row]

  @staticmethod
  def of(title: str, metric: str, trials: Mapping[str, Sequence[Trial]]) -> "Comparison":
    return Comparison(title, metric, [_row(name, own, metric) for name, own in trials.items()])

  def __repr__(self) -> str:
    cells = [
      [
        row.tuning,
        f"{row.score:.3f}" + ("" if row.interval is None else f" ± {row.interval:.3f}"),
        f"{row.parameters:,}",
        "" if row.seconds_per_step is None else f"{row.seconds_per_step:.3g}",
        f"{row.seconds:,.0f}",
        f"{row.peak_bytes / 2**20:,.0f}",
      ]
      for row in self.rows
    ]
    headers = ["tuning", self.metric, "trained parameters", "s a step", "s a run", "peak MiB"]
    return tabulate(cells, headers, "github", disable_numparse=True)

  def write(self, folder: Path) -> None:
    record = dataclasses.asdict(self) | {"rows": [row._asdict() for row in self.rows]}
    paths.write_atomically(folder / "results.json", json.dumps(record, indent=2) + "\n")
    paths.write_atomically(folder / "table.md", f"{self.title}\n\n{self}\n")
    charts.save(self.figure(), folder / "figure.png")

  def figure(self) -> Any:
    figure = charts.new_figure(10, 1.2 + 0.3 * len(self.rows))
    figure.suptitle(self.title, fontsize=11, parse_math=False)
    score, *costs = figure.subplots(1, 4, sharey=True, width_ratios=(1.6, 1, 1, 1))
    places = np.arange(len(self.rows))
    intervals = [row.interval or 0 for row in self.rows]
    score.errorbar([row.score for row in self.rows], places, xerr=intervals, fmt="o", capsize=3)
    score.set_yticks(places, [row.tuning for row in self.rows], parse_math=False)
    score.set_xlabel(self.metric + (", with its 95% interval" if any(intervals) else ""))
    score.invert_yaxis()
    score.locator_params("x", nbins=5)
    costs[0].plot([row.parameters for row in self.rows], places, "o", color="grey")
    costs[0].set(xlabel="trained parameters", xscale="log")
    costs[1].barh(places, [row.seconds for row in self.rows], 0.6, color="grey")
    costs[1].set_xlabel("seconds a run")
    costs[2].barh(places, [row.peak_bytes / 2**20 for row in self.rows], 0.6, color="grey")
    costs[2].set_xlabel("peak MiB")
    for panel in (score, *costs):
      panel.grid(alpha=0.3)
      panel.set_axisbelow(True)
    return figure


def _row(tuning: str, trials: Sequence[Trial], metric: str) -> Row:
  """Times are medians, which leaves out the compilation that only the first seed pays for."""
  scores = [trial.metrics[metric] for trial in trials]
  steps = [trial.seconds_per_step for trial in trials if trial.seconds_per_step]
  return Row(
    *(tuning, *mean_of(scores), scores, trials[0].parameters),
    statistics.median(trial.seconds for trial in trials),
    statistics.median(steps) if steps else None,
    max(trial.peak_bytes for trial in trials),
  )
