"""Figures of scores by task. Names in them stay text."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tlx.core import paths

_MOST_WRITTEN = 16  # columns whose cells have room for a number


def new_figure(width: float, height: float) -> Any:
  from matplotlib.figure import Figure

  return Figure((width, height), layout="constrained")


def save(figure: Any, path: Path) -> None:
  figure.savefig(image := io.BytesIO(), format="png", dpi=110)
  paths.write_atomically(path, image.getvalue())


def heat_map(
  panel: Any,
  values: np.ndarray,
  rows: Sequence[str],
  columns: Sequence[str],
  texts: Sequence[Sequence[str]],
  **colours: Any,
) -> Any:
  image = panel.imshow(values, aspect="auto", **colours)
  slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
  panel.set_xticks(range(len(columns)), columns, parse_math=False, **slant)
  panel.set_yticks(range(len(rows)), rows, parse_math=False)
  for row, column in np.argwhere(np.isfinite(values)) if len(columns) <= _MOST_WRITTEN else ():
    red, green, blue, _ = image.to_rgba(values[row, column])
    ink = "black" if 0.3 * red + 0.6 * green + 0.1 * blue > 0.5 else "white"
    panel.text(column, row, texts[row][column], ha="center", va="center", color=ink, fontsize=8)
  return image


def sequence(scores: np.ndarray, tasks: Sequence[str], metric: str) -> Any:
  """The matrix of scores [T + 1, T], and each task's from when it was learnt."""
  side = 2.2 + 0.45 * min(len(tasks), _MOST_WRITTEN)
  figure = new_figure(side + 6.5, side)
  matrix, curves = figure.subplots(1, 2, width_ratios=(side, 4.5))
  texts = [[f"{value:.2f}" for value in row] for row in scores]
  limits = {"vmin": 0, "vmax": 1} if metric == "accuracy" else {}
  heat_map(matrix, scores, ["nothing", *tasks], tasks, texts, cmap="viridis", **limits)
  matrix.set(xlabel="scored on", ylabel="after learning")
  learnt = np.arange(1, len(tasks) + 1)
  for task in range(len(tasks)):
    curves.plot(learnt[task:], scores[task + 1 :, task], ".-", color="grey", alpha=0.5)
  means = [scores[count, :count].mean() for count in learnt]
  curves.plot(learnt, means, "o-", linewidth=2.5, label="mean of those learnt so far")
  curves.set_ylabel(metric, parse_math=False)
  curves.set_xlabel("tasks learnt")
  curves.locator_params("x", integer=True)
  curves.grid(alpha=0.3)
  curves.legend()
  return figure


def task_curves(rows: Sequence[Mapping[str, float]], tasks: Sequence[str]) -> Any:
  """Each task's training loss and weight, and its held-out loss if that was logged."""
  kinds = {"training loss": "{}/loss", "weight": "{}/weight", "held-out loss": "eval/{}/loss"}
  kinds = {
    title: key
    for title, key in kinds.items()
    if any(key.format(t) in r for t in tasks for r in rows)
  }
  figure = new_figure(4 * len(kinds) + 1.5, 3.4)
  panels = figure.subplots(1, len(kinds), squeeze=False)[0]
  for panel, (title, key) in zip(panels, kinds.items(), strict=True):
    for name in map(key.format, tasks):
      panel.plot(*np.reshape([(row["step"], row[name]) for row in rows if name in row], (-1, 2)).T)
    panel.set(xlabel="step", ylabel=title)
    panel.grid(alpha=0.3)
  for text in figure.legend(panels[0].lines, tasks, loc="outside right upper").texts:
    text.set_parse_math(False)
  return figure
