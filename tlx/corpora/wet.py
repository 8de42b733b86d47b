"""Reads Common Crawl's WET files: WARC records (ISO 28500) that hold a page's plain text."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tlx.core.errors import UserError
from tlx.corpora.pages import Page
from tlx.data.files import open_bytes

_MOST_HEADER_BYTES, _MOST_RECORD_BYTES = 2**16, 2**28


def read_wet(path: Path) -> Iterator[Page]:
  pages = 0
  try:
    with open_bytes(path) as file:
      for header, body in _records(file):
        if header.get("warc-type") == "conversion":
          url = header.get("warc-target-uri", "").strip("<>")
          yield Page.of(body.decode(errors="replace"), url, header.get("warc-date", ""))
          pages += 1
  except (OSError, EOFError, ValueError, zlib.error) as error:
    raise UserError(
      f"Cannot read {path} as WET after {pages:,} pages: {error}. Download it again, unchanged."
    ) from error
  if not pages:
    raise UserError(f"{path} has no records of text. Give WET files, not WARC or WAT ones.")


def _records(file: BinaryIO) -> Iterator[tuple[dict[str, str], bytes]]:
  """By their lengths, since a page's own text may look like a header."""
  while line := file.readline(_MOST_HEADER_BYTES):
    if line.isspace():
      continue
    if not line.startswith(b"WARC/"):
      raise ValueError(f"a record starts with {line[:20]!r}")
    header = {}
    while field := file.readline(_MOST_HEADER_BYTES).strip():
      name, _, value = field.decode(errors="replace").partition(":")
      header[name.lower()] = value.strip()
    length = header.get("content-length", "")
    if not (length.isdecimal() and int(length) <= _MOST_RECORD_BYTES):
      raise ValueError(f"a record's Content-Length is {length[:20]!r}")
    if len(body := file.read(int(length))) < int(length):
      raise ValueError("the last record is cut short")
    yield header, body
