"""The corpora of the T5 study (Raffel et al. 2020, §3.4), and small ones that stand in for them."""

import re
import tarfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tlx.core.errors import UserError
from tlx.data.catalog.entry import Entry, named
from tlx.data.examples import Example
from tlx.data.files import read_json, read_lines
from tlx.data.public_files import Row, aligned_lines, expecting, text_of
from tlx.data.tables import json_records

_WRAP = re.compile(r"(?<=[a-z,;])\n(?=.)|(?<=.)\n(?=[a-z])")  # a line break within a sentence
_HELD_OUT_EVERY, _FIRST_HELD_OUT = 12, 2


def document(row: Row | Example) -> Example:
  """Every corpus of the catalog is read by this, and so is a joined one, which shares its store."""
  return row if isinstance(row, Example) else Example([f"{row['text']}\n"])


def _read_novels(path: Path) -> Iterator[Row]:
  """Each paragraph, with its book's place among the archive's names."""
  try:
    with path.open("rb") as file, tarfile.open(fileobj=file) as archive:
      books = [each for each in archive if each.isfile() and _is_book(each.name)]
      names = sorted(book.name for book in books)
      for book in books:
        content = archive.extractfile(book)
        assert content
        lines = map(str.strip, content.read().decode("utf-8-sig").splitlines())
        for paragraph in filter(None, _WRAP.sub(" ", "\n".join(lines)).split("\n")):
          yield {"text": paragraph, "book": names.index(book.name)}
  except (tarfile.TarError, OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
    cause = str(error).splitlines()[0].rstrip(":")
    raise UserError(f"Cannot read {path}: {cause}. Give an archive of UTF-8 .txt files.") from error


def _is_book(name: str) -> bool:
  return name.endswith(".txt") and not Path(name).name.startswith(".")  # macOS adds ._ twins


def _of_books(row: Row, held_out: bool) -> list[Row]:
  return [row] * (held_out == (row["book"] % _HELD_OUT_EVERY == _FIRST_HELD_OUT))


def _read_pages(path: Path) -> Iterator[Row]:
  pages = read_json(path)
  with expecting(path, "one object of pages, each with an articleBody"):
    for page in pages.get("output", pages).values():
      yield {"text": text_of(page["articleBody"])}


def _read_texts(*paths: Path) -> Iterator[Row]:
  for path in paths:
    yield from ({"text": text} for text in map(str.strip, read_lines(path)) if text)


def _in_tfds(name: str) -> Entry:
  return Entry(name, json_records, {}, document)


ENTRIES = {
  "wikitext2": Entry(
    None,
    partial(aligned_lines, fields=["text"]),
    {
      split: [f"wikitext-2/wiki.{stem}.tokens"]
      for split, stem in named("train", "test", validation="valid").items()
    },
    document,
  ),
  "novels": Entry(
    None,
    _read_novels,
    {"train": ["novels/novels.tar"], "validation": ["novels/novels.tar"]},
    document,
    pickers={
      "train": partial(_of_books, held_out=False),
      "validation": partial(_of_books, held_out=True),
    },
  ),
  "web_pages": Entry(None, _read_pages, {"train": ["web_text/html-text.json"]}, document),
  "web_articles": Entry(None, _read_pages, {"train": ["web_text/ground-truth.json"]}, document),
  "c4": _in_tfds("c4/en"),
  "c4_unfiltered": _in_tfds("c4/en.noclean"),
  "c4_realnewslike": _in_tfds("c4/realnewslike"),
  "c4_webtextlike": _in_tfds("c4/webtextlike"),
  "wikipedia": _in_tfds("wikipedia/20230601.en"),
  "bookcorpus": Entry(None, _read_texts, {"train": ["bookcorpus/**/*.txt"]}, document),
}
