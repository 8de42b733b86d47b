"""A page, and the two kinds of step that clean it. Every runner takes the same steps."""

import json
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from tlx.corpora.counts import Tally


class Page(NamedTuple):
  lines: list[str]
  url: str = ""
  timestamp: str = ""

  @classmethod
  def of(cls, text: str, url: str = "", timestamp: str = "") -> "Page":
    """Without blank lines, or spaces around a line."""
    return cls(list(filter(None, map(str.strip, text.splitlines()))), url, timestamp)

  @property
  def text(self) -> str:
    return "\n".join(self.lines)

  def json_line(self) -> bytes:
    known = {"url": self.url, "timestamp": self.timestamp}
    record = {"text": self.text} | {name: value for name, value in known.items() if value}
    return f"{json.dumps(record, ensure_ascii=False)}\n".encode()


Reader = Callable[[], Iterable[Page]]
"""The pages of one input file."""


class Filter(NamedTuple):
  """Looks at one page by itself, and gives the lines that stay. With none, the page goes."""

  name: str
  lines: Callable[[Page], list[str]]


class Contest(NamedTuple):
  """Pages claim keys. Each key goes to the page of lowest rank, and then to the earliest claim.

  `lines` is told which of the page's claims won, by their places among its `keys`.
  """

  name: str
  keys: Callable[[Page], list[bytes]]
  rank: Callable[[Page], float]
  lines: Callable[[Page, Container[int]], list[str]]


Step = Filter | Contest


class Stage(NamedTuple):
  """What can be done to a page between one look at the whole corpus and the next."""

  decided: Contest | None
  filters: list[Filter]
  upcoming: Contest | None

  def apply(self, page: Page, won: Container[int], tally: Tally) -> Page | None:
    if self.decided:
      page = _keep(page, self.decided.lines(page, won), self.decided.name, tally)
    else:
      tally.add("read", page.lines)
      if not page.lines:
        tally.add("blank", [])
    for step in self.filters:
      if page.lines:
        page = _keep(page, step.lines(page), step.name, tally)
    if page.lines and not self.upcoming:
      tally.add("kept", page.lines)
    return page if page.lines else None


def _keep(page: Page, lines: list[str], rule: str, tally: Tally) -> Page:
  if lines == page.lines:
    return page
  tally.add_loss(rule, page.lines, lines)
  return Page(lines, page.url, page.timestamp)


def stages(steps: Sequence[Step]) -> list[Stage]:
  found = [Stage(None, [], None)]
  for step in steps:
    if isinstance(step, Contest):
      found[-1:] = [found[-1]._replace(upcoming=step), Stage(step, [], None)]
    else:
      found[-1].filters.append(step)
  return found


def output_name(file_number: int) -> str:
  return f"pages-{file_number:05}.jsonl"
