"""Reads pages from WET files, tables and plain text."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tlx.core.errors import UserError, suggest
from tlx.corpora import wet
from tlx.corpora.pages import Page
from tlx.data import tables
from tlx.data.files import CRAWL_KINDS, MAX_LINE, kind_of, read_lines

PAGE_ENDS = ("blank", "line", "file")


@dataclass(frozen=True)
class Layout:
  """Where a file's pages are."""

  column: str | None = None
  url_column: str | None = None
  page_end: str = "blank"
  needs_urls: bool = False

  def __post_init__(self) -> None:
    if self.page_end not in PAGE_ENDS:
      raise UserError(f"Unknown page end {self.page_end!r}. {suggest(self.page_end, PAGE_ENDS)}")

  def read(self, path: Path) -> Iterator[Page]:
    if kind_of(path) in tables.KINDS:
      return self._rows(path)
    if kind_of(path) in CRAWL_KINDS:
      return wet.read_wet(path)
    if column := self.column or self.url_column:
      raise UserError(f"{path} is plain text, so it has no column {column!r}. Drop that option.")
    if self.needs_urls:
      raise UserError(f"{path} is plain text, so it has no URLs. Drop --domains and --urls.")
    return self._blocks(path)

  def _rows(self, path: Path) -> Iterator[Page]:
    columns = {"text": self.column or "text"}
    if self.url_column or self.needs_urls or _has_column(path, columns["text"], "url"):
      columns["url"] = self.url_column or "url"
    if _has_column(path, columns["text"], "timestamp"):
      columns["timestamp"] = "timestamp"
    for row in tables.read_columns(path, list(columns.values())):
      yield Page.of(**dict(zip(columns, row, strict=True)))

  def _blocks(self, path: Path) -> Iterator[Page]:
    block, size = [], 0
    for number, line in enumerate(read_lines(path)):
      if number == 0 and line.rstrip() in ("WARC/1.0", "WARC/1.1"):
        raise UserError(f"{path} holds WARC records. End its name in .wet or .wet.gz.")
      if number == 0 and "\0" in line:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")
      if not line.isspace():
        block.append(line)
        size += len(line)
      if size > MAX_LINE:
        raise UserError(
          f"A page of {path} is over {MAX_LINE:,} characters long. Put a blank line after each "
          "page, or give --page-end line."
        )
      if block and (self.page_end == "line" or (self.page_end == "blank" and line.isspace())):
        yield Page.of("".join(block))
        block, size = [], 0
    if block:
      yield Page.of("".join(block))


def _has_column(path: Path, text: str, column: str) -> bool:
  try:
    next(tables.read_columns(path, [text, column]))
  except UserError:  # any other fault is met again when the text is read
    return False
  return True
