"""The results of a folder's studies, in every form."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from tlx.core import paths
from tlx.studies import tables
from tlx.studies.lab import Lab
from tlx.studies.page import page
from tlx.studies.results import Results


@dataclass(frozen=True, repr=False)
class Report:
  """What `tlx.sweep` and `tlx.report` return. It prints as Markdown."""

  studies: Mapping[str, Results]

  @staticmethod
  def of(lab: Lab, only: Collection[str] = ()) -> "Report":
    records = lab.studies()
    return Report({name: Results(name, records[name], lab) for name in only or records})

  def __repr__(self) -> str:
    return "\n".join(map(tables.markdown, self.studies.values())).rstrip()

  def _repr_markdown_(self) -> str:
    return repr(self)

  def write(self, folder: Path) -> None:
    every = list(self.studies.values())
    forms = {"md": f"{self}\n", "csv": tables.as_csv(every), "html": page(every)}
    for suffix, text in (forms | {"tex": "\n".join(map(tables.latex, every))}).items():
      paths.write_atomically(folder / f"report.{suffix}", text)
