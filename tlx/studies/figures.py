"""A study's learning curves and its scaling law, as SVG."""

import collections
import io
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tlx.studies.estimates import exponents
from tlx.studies.results import Results

_MOST_POINTS = 100
_DASHES = ("-", "--", ":", "-.")


def figures(results: Results) -> Iterator[tuple[str, bytes]]:
  """Each with its caption."""
  for (stage, task), runs in _panels(results).items():
    sharing = collections.defaultdict(list)  # or one curve would hide its twins
    for variant, own in runs.items():
      sharing[tuple(own)].append(variant)
    logs = {
      (list(results.variants).index(first), first + f" and {len(more)} more" * bool(more)): list(
        filter(None, map(results.rows, own))
      )
      for own, (first, *more) in sharing.items()
    }
    names = {name for own in logs.values() for rows in own for row in rows for name in row}
    for name in sorted(names, key=lambda name: (name != "loss", name)):
      if name == "loss" or (name.startswith("eval/") and name.endswith("/loss")):
        caption = ", ".join(filter(None, [stage, task])) + f": {name}"
        yield caption, _svg(_curves(logs, name))
  if results.sizes:
    yield f"{results.record['fit']} against compute", _svg(_scaling(results))


def _panels(results: Results) -> dict[tuple[str, str], dict[str, list[str]]]:
  """The runs of each variant, by stage and task. A stage that tasks share has one panel."""
  panels: dict[tuple[str, str], dict[str, list[str]]] = {}
  for stage in results.record["stages"]:
    by_task: dict[str, Any] = collections.defaultdict(lambda: collections.defaultdict(list))
    for variant in results.variants:
      for task, cell in results.cells(variant):
        if stage in cell["runs"]:
          by_task[task][variant].append(cell["runs"][stage])
    is_shared = len(set(map(str, by_task.values()))) == 1
    panels |= {(stage, "" if is_shared else task): runs for task, runs in by_task.items()}
  return panels


def _curves(logs: Mapping[tuple[int, str], Any], name: str) -> Any:
  """By a variant's number and label: the mean over seeds, in a band from the least to the most."""
  axes, lines, tops = _axes(), {}, []
  for (number, variant), own in logs.items():
    by_step = collections.defaultdict(list)
    for row in (row for rows in own for row in rows if name in row):
      by_step[row["step"]].append(row[name])
    if by_step:
      points = np.array([(x, np.mean(ys), min(ys), max(ys)) for x, ys in sorted(by_step.items())])
      size = math.ceil(len(points) / _MOST_POINTS)
      bins = np.split(points, range(size, len(points), size))
      steps, means, lows, highs = np.array([each.mean(axis=0) for each in bins]).T
      style = {"color": f"C{number % 10}", "marker": "." if len(steps) < 8 else ""}
      (lines[variant],) = axes.plot(steps, means, linestyle=_DASHES[number // 10 % 4], **style)
      axes.fill_between(steps, lows, highs, color=style["color"], alpha=0.15, linewidth=0)
      tops.append(highs[math.ceil(len(highs) / 20) * (len(highs) > 8) :].max())
  low = axes.dataLim.y0
  if low < max(tops) < math.inf:  # the first steps would flatten the rest
    axes.set_ylim(low - 0.05 * (max(tops) - low), max(tops) + 0.05 * (max(tops) - low))
  axes.set(xlabel="step", ylabel=name)
  axes.figure.legend(lines.values(), lines, loc="outside right upper", frameon=False, fontsize=9)
  return axes.figure


def _scaling(results: Results) -> Any:
  axes, (parameters, compute, losses) = _axes(), map(np.array, zip(*results.sizes, strict=True))
  for count in np.unique(parameters):
    own = parameters == count
    axes.plot(compute[own], losses[own], "o", label=f"{count:,} parameters")
  if fitted := exponents(losses.tolist(), compute.tolist()):
    ends = np.array([compute.min(), compute.max()])
    axes.plot(ends, fitted[0].value * ends ** fitted[1].value, color="grey", label="fit")
  axes.set(xscale="log", xlabel="6 × parameters × tokens", ylabel=results.record["fit"])
  axes.xaxis.set_major_formatter("{x:.2g}")
  axes.xaxis.set_minor_formatter(lambda x, _: f"{x:.2g}" if f"{x:e}"[0] in "25" else "")
  axes.figure.legend(loc="outside right upper", frameon=False, fontsize=9)
  return axes.figure


def _axes() -> Any:
  from matplotlib.figure import Figure

  axes = Figure((6.8, 3), layout="constrained").subplots()
  axes.grid(alpha=0.3)
  axes.spines[["top", "right"]].set_visible(False)
  return axes


def _svg(figure: Any) -> bytes:
  import matplotlib
  from matplotlib.text import Text

  for text in figure.findobj(Text):
    text.set_parse_math(False)
  settings = {"svg.fonttype": "none", "svg.hashsalt": "tlx"}  # the browser draws the letters
  with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
    warnings.filterwarnings("ignore", "Glyph")
    figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
  return image.getvalue()
