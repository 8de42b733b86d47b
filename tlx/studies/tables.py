"""A study's table as Markdown, CSV or LaTeX. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Sequence

from tabulate import tabulate

from tlx.studies.estimates import Estimate
from tlx.studies.results import Results, Score

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_LATEX |= {"[": "{[}", "*": "{*}"}  # which a row's \\ would take for its own
_LATEX |= {"±": r"$\pm$", "×": r"$\times$", "−": "$-$"}


def cells(results: Results) -> list[list[str]]:
  """The header, and a row for each variant."""
  first, published = next(iter(results.columns), None), results.record["published"]
  rows = [["Variant", *results.columns, *[f"{first} − baseline"] * bool(first)]]
  rows[0] += ["Published"] * bool(published)
  digits = {column: _digits(results, column) for column in results.columns}
  for variant, scores in results.scores.items():
    row = [variant] + [
      _score(scores[column], digits[column], results.seeds) if column in scores else ""
      for column in results.columns
    ]
    if first:
      gap = scores[first].difference if first in scores else None
      row += [
        _shown(gap, digits[first], "+") if gap else "baseline" * (variant == results.baseline)
      ]
    rows.append(row + [f"{published[variant]:g}" if variant in published else ""] * bool(published))
  return rows


def legend(results: Results) -> str:
  if results.seeds == 1:
    return "One seed, so there are no intervals."
  return (
    f"Means of {results.seeds} seeds, with 95% intervals. † marks a difference from the baseline "
    "that exceeds its interval, by Welch's t."
  )


def markdown(results: Results) -> str:
  def escaped(text: str) -> str:
    text = re.sub(r"[\\`*\[\]<>|~$&#]|\b_|_\b", r"\\\g<0>", _one_line(text))
    return re.sub(r"^(\d*)([-+=.):])", r"\1\\\2", text) if not _is_number(text) else text

  header, *rows = ([escaped(cell) for cell in row] for row in cells(results))
  table = tabulate(rows, header, "github", disable_numparse=True)
  notes = map(escaped, [legend(results), *results.notes()])
  return "\n\n".join([f"## {escaped(results.title)}", table, *notes]) + "\n"


def latex(results: Results) -> str:
  """It needs the package booktabs."""

  def escaped(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))

  header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in cells(results))
  caption = escaped(" ".join([f"{results.title}.", legend(results), *results.notes()]))
  lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
  lines += [rf"\begin{{tabular}}{{l{'r' * (len(cells(results)[0]) - 1)}}}", r"\toprule", header]
  return "\n".join(
    [*lines, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
  )


def as_csv(every: Sequence[Results]) -> str:
  """A row for each study, variant and score."""
  writer = csv.writer(text := io.StringIO())
  names = ["study", "variant", "score", "seeds", "mean", "interval"]
  writer.writerow([*names, "difference", "difference_interval", "published"])
  for results in every:
    for variant, scores in results.scores.items():
      for column, score in scores.items():
        is_first = column == next(iter(results.columns))
        # A spreadsheet would run a cell that begins like a formula.
        row = [re.sub(r"^(?=\s*[-=+@])", "'", each) for each in (results.name, variant, column)]
        numbers = [len(score.values), *score.mean, *(score.difference or (None, None))]
        writer.writerow(
          [*row, *numbers, results.record["published"].get(variant) if is_first else None]
        )
  return text.getvalue()


def _score(score: Score, digits: int, seeds: int) -> str:
  mark = " †" * bool(score.difference and score.difference.exceeds_noise)
  count = f" ({len(score.values)} of {seeds})" * (len(score.values) < seeds)
  return _shown(score.mean, digits) + mark + count


def _shown(estimate: Estimate, digits: int, sign: str = "") -> str:
  interval = "" if estimate.interval is None else f" ± {estimate.interval:.{digits}f}"
  return f"{estimate.value:{sign}.{digits}f}{interval}"


def _digits(results: Results, column: str) -> int:
  means = [abs(own[column].mean.value) for own in results.scores.values() if column in own]
  return 2 if max(means, default=0) >= 10 else 3


def _one_line(text: str) -> str:
  return " ".join(text.split())


def _is_number(text: str) -> bool:
  return bool(re.match(r"[-+]?\d+(\.\d|$)", text))
