"""What a study has found so far, from its runs' JSON alone."""

import collections
import functools
import statistics
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tlx.core.errors import listing, suggest
from tlx.studies.estimates import Estimate, difference, exponents, mean_of
from tlx.studies.lab import Lab


class Score(NamedTuple):
  values: list[float]  # of the seeds that have finished
  mean: Estimate
  difference: Estimate | None  # from the baseline


class Size(NamedTuple):
  """One run, for a scaling law."""

  parameters: int
  compute: float
  loss: float


class Results:
  """`scores[variant][score]` is a `Score`, once a seed has finished."""

  def __init__(self, name: str, record: Mapping[str, Any], lab: Lab) -> None:
    self.name, self.record, self._lab = name, record, lab
    self.title = record["title"] + f" ({record['scale']})" * bool(record["scale"])
    self.baseline, self.variants = record["baseline"], record["variants"]
    self.seeds = len(self.variants[self.baseline]["seeds"])
    self._outcome, self.rows = functools.cache(lab.outcome), functools.cache(lab.rows)
    metrics = {name: list(map(self._metrics, own["seeds"])) for name, own in self.variants.items()}
    self._reported = dict.fromkeys(name for own in metrics.values() for x in own for name in x)
    self.columns = record["scores"] or {name: name for name in self._reported}
    values = {
      (variant, column): [x for seed in seeds if (x := _averaged(names, seed)) is not None]
      for variant, seeds in metrics.items()
      for column, names in self.columns.items()
    }
    self.scores: dict[str, dict[str, Score]] = {variant: {} for variant in self.variants}
    for (variant, column), own in values.items():
      if own:
        others = values[self.baseline, column] if variant != self.baseline else None
        gap = difference(own, others) if others else None
        self.scores[variant][column] = Score(own, mean_of(own), gap)

  def cells(self, variant: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each seed's, with its task."""
    return (cell for seed in self.variants[variant]["seeds"] for cell in seed.items())

  def notes(self) -> list[str]:
    """The study's own, any scaling laws, and whatever is missing."""
    runs = {
      run: variant
      for variant in self.variants
      for _, cell in self.cells(variant)
      for run in (*cell["runs"].values(), cell["scored"])
    }
    waiting = [run for run in runs if not self._outcome(run)]
    notes = [*filter(None, [self.record["note"]]), *self._laws()]
    notes += [f"{len(waiting)} of {len(runs)} runs have not finished."] if waiting else []
    for run in waiting:
      if cause := self._lab.failure(run):
        notes.append(f"{runs[run]}, in runs/{run}: {cause.splitlines()[0]}")
    wanted = _names([list(self.columns.values()), self.record["fit"] or []])
    if not waiting and (unknown := [name for name in wanted if name not in self._reported]):
      notes.append(f"No run reports {listing(unknown)}. {suggest(unknown[0], self._reported)}")
    return notes

  def differences(self) -> list[tuple[str, ...]]:
    """The variant, the stage, the setting, and its values in the baseline and in the variant."""
    found: list[tuple[str, ...]] = []
    usual = self.variants[self.baseline]
    for variant, own in self.variants.items():
      # Where one skips a stage, its next sets up the model, as the other's skipped one did.
      skipped: list[Mapping[str, str]] = [{}, {}]
      for stage in self.record["stages"]:
        both = [each["settings"].get(stage, {}) for each in (usual, own)]
        if all(both):
          for name in sorted(both[0] | both[1]):
            values = [x.get(name, y.get(name, "")) for x, y in zip(both, skipped, strict=True)]
            found += [(variant, stage, name, *values)] if values[0] != values[1] else []
          skipped = [{}, {}]
        elif any(both):
          found.append((variant, stage, "", *("runs" if each else "skipped" for each in both)))
          skipped = both
        sizes = [str((each["ensemble"] or {}).get(stage, 1)) for each in (usual, own)]
        found += [(variant, stage, "members", *sizes)] if sizes[0] != sizes[1] else []
    return found

  @functools.cached_property
  def sizes(self) -> list[Size]:
    """Of the runs that have the metric `fit`. Compute is 6 × parameters × tokens."""
    stage, _, metric = (self.record["fit"] or "").partition("/")
    if stage not in self.record["stages"]:
      stage, metric = self.record["stages"][-1], self.record["fit"]
    cells = (cell for variant in self.variants for _, cell in self.cells(variant))
    found = []
    for run in dict.fromkeys(cell["runs"][stage] for cell in cells if stage in cell["runs"]):
      outcome = self._outcome(run)
      if outcome and (loss := outcome["metrics"].get(metric, 0)) > 0 and (rows := self.rows(run)):
        found.append(
          Size(outcome["parameters"], 6 * outcome["parameters"] * rows[-1]["tokens"], loss)
        )
    return found

  def _laws(self) -> Iterator[str]:
    if not self.sizes:
      return
    parameters, compute, losses = zip(*self.sizes, strict=True)
    for causes in ({"compute": compute}, {"parameters": parameters, "compute": compute}):
      if fitted := exponents(losses, *causes.values()):
        powers = (
          f" × {name}^({each.value:.4f}" + (f" ± {each.interval:.4f})" if each.interval else ")")
          for name, each in zip(causes, fitted[1:], strict=True)
        )
        law = f"{self.record['fit']} = {fitted[0].value:.3g}{''.join(powers)}"
        yield f"Fit to {len(losses)} runs: {law}"

  def _metrics(self, cells: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """One seed's. An earlier stage's get its name, and are averaged if they differ by task.

    The last stage's get their task's name, or the stage's if it serves every task, unless a mixture
    has given them names of their own.
    """
    last = {task: self._metrics_of(cell["scored"]) for task, cell in cells.items()}
    by_run = {cell["scored"]: last[task] for task, cell in cells.items()}
    givers = collections.Counter(name for metrics in by_run.values() for name in metrics)
    found = collections.defaultdict(list)
    for task, cell in cells.items():
      owner = list(cell["runs"])[-1] if cell.get("is_shared") else task
      for name, value in last[task].items():
        is_named = not task or ("/" in name and givers[name] == 1)
        found[name if is_named else f"{owner}/{name}"].append(value)
      for stage, run in list(cell["runs"].items())[:-1]:
        for name, value in self._metrics_of(run).items():
          found[f"{stage}/{name}"].append(value)
    return {name: statistics.fmean(values) for name, values in found.items()}

  def _metrics_of(self, run: str) -> dict[str, float]:
    metrics = (self._outcome(run) or {}).get("metrics", {})
    return {name: value for name, value in metrics.items() if name != "step"}


def _averaged(names: Any, metrics: Mapping[str, float]) -> float | None:
  if isinstance(names, str):
    return metrics.get(names)
  parts: Any = [_averaged(each, metrics) for each in names]
  return None if None in parts else statistics.fmean(parts)


def _names(score: Any) -> list[str]:
  return [score] if isinstance(score, str) else [name for each in score for name in _names(each)]
