"""How much was read, how much each rule removed, and how much is left."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

UNITS = ("pages", "lines", "characters")


class Tally(dict[str, list[int]]):
  """A count of each unit for each name."""

  def add(self, name: str, lines: Sequence[str]) -> None:
    self._raise(name, 1, len(lines), sum(map(len, lines)))

  def add_loss(self, rule: str, before: Sequence[str], after: Sequence[str]) -> None:
    characters = sum(map(len, before)) - sum(map(len, after))
    self._raise(rule, int(not after), len(before) - len(after), characters)

  def _raise(self, name: str, pages: int, lines: int, characters: int) -> None:
    old = self.get(name, (0, 0, 0))
    self[name] = [old[0] + pages, old[1] + lines, old[2] + characters]

  def table(self, rules: Iterable[str]) -> dict[str, dict[str, int]]:
    names = ("read", "blank", *rules, "kept")
    return {name: dict(zip(UNITS, self.get(name, (0, 0, 0)), strict=True)) for name in names}


def total(tallies: Iterable[Tally]) -> Tally:
  summed = Tally()
  for tally in tallies:
    for name, counts in tally.items():
      summed._raise(name, *counts)
  return summed


@dataclass(frozen=True)
class Cleaned:
  """What `clean` wrote. It prints as a table."""

  files: list[Path]
  counts: Mapping[str, Mapping[str, int]]  # "read", what each rule removed, and "kept"

  def __str__(self) -> str:
    from tabulate import tabulate

    rows = [
      (name if name in ("read", "kept") else f"- {name}", *counts.values())
      for name, counts in self.counts.items()
    ]
    return tabulate(rows, ("", *UNITS), intfmt=",")
