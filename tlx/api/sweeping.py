"""Runs studies, and reports on them."""

from collections.abc import Mapping, Sequence

from tlx.api.training import as_list
from tlx.config import files
from tlx.core import hosts, paths
from tlx.core.errors import RunError, UserError
from tlx.core.types import Place
from tlx.studies import reports, sweeps
from tlx.studies.grids import Grid
from tlx.studies.lab import Lab


def sweep(
  studies: Place | Sequence[Place],
  out: Place = "out/studies",
  bindings: Sequence[str] = (),
  *,
  scale: str | None = None,
  part: tuple[int, int] = (0, 1),
  stage: str | None = None,
  only: str | Sequence[str] = (),
  mesh: Mapping[str, int] | None = None,
) -> reports.Report:
  """Trains whatever these studies need and `out` lacks, and writes their report.

  `part` is this job's number, from 0, and how many jobs share the work. With `stage`, or
  with the variants in `only`, the others are left for other calls.

  >>> print(tlx.sweep("experiments/t5_study/table04.gin", "out/t5", scale="smoke"))
  """
  if not 0 <= part[0] < part[1]:
    raise UserError(f"{part[0]}/{part[1]} is no part. Those of N are 0/N to N-1/N.")
  hosts.join()
  lab, lines = Lab(paths.as_path(out)), [*files.bindings("runs.Run", mesh=mesh), *as_list(bindings)]
  hosts.on_leader("folder", lab.refuse_if_foreign)
  grids = [Grid(files.find(study), scale, lines) for study in as_list(studies)]
  failures = sweeps.run(lab, grids, part, stage, as_list(only))
  found = reports.Report.of(lab, [grid.name for grid in grids])
  if hosts.is_leader() and part[1] == 1:  # parts would race to write it
    reports.Report.of(lab).write(lab.path)
  if failures:
    advice = "The same command tries these again, and repeats no finished run."
    raise RunError("\n".join([f"Runs that failed: {len(failures)}. {advice}", *failures]))
  return found


def report(folder: Place) -> reports.Report:
  """Writes `report.md`, `.csv`, `.tex` and `.html` in a sweep's folder, from its finished runs."""
  found = reports.Report.of(lab := Lab(paths.as_path(folder)))
  found.write(lab.path)
  return found
