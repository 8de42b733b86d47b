"""Reads named columns from CSV, TSV, JSON Lines and Parquet.

The names tell where a table's header is and what separates its fields, so nothing is guessed from
the text. Sniffers do guess, and will take an apostrophe for a quote and join two rows.
"""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tlx.core.errors import UserError, listing
from tlx.core.types import Place
from tlx.data.files import MAX_LINE, existing_file, kind_of, open_bytes, read_lines

KINDS = {".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet"}
_SEPARATORS, _ONE_COLUMN = "\t,;|", "\x1f"  # no text holds the last
_HEADER_WITHIN_LINES, _KEYS_WITHIN_RECORDS = 20, 1000

csv.field_size_limit(MAX_LINE)


def read_columns(path: Place, columns: Sequence[str]) -> Iterator[tuple[str, ...]]:
  """The named columns of each row, as text without outer spaces. Blank rows are passed over."""
  path = existing_file(path)
  readers = {".parquet": _parquet, ".jsonl": _json, ".ndjson": _json, ".json": _json}
  empty = True
  for row in readers.get(kind_of(path), _separated)(path, columns):
    empty = False
    yield tuple(map(_text, row))
  if empty:
    raise UserError(f"{path} has no rows. Give a file that holds data.")


def _text(cell: Any) -> str:
  if isinstance(cell, bool | list | dict):
    return json.dumps(cell, ensure_ascii=False, default=str)
  if isinstance(cell, bytes):
    cell = cell.decode(errors="replace")
  return "" if cell is None or cell != cell else str(cell).strip()  # NaN differs from itself


def _separated(path: Path, columns: Sequence[str]) -> Iterator[Sequence[str]]:
  skip, separator, header = _find_header(path, columns)
  places = [_place(column, header, path) for column in columns]

  def rows(quoting: Any) -> Iterator[list[str]]:
    lines = itertools.islice(read_lines(path), skip, None)
    reader, line = _reader(lines, separator, quoting=quoting, strict=True), skip + 1
    try:
      for row in reader:
        if any(map(str.strip, row)) or (row == [""] and len(header) == 1):
          if len(row) < len(header) or any(map(str.strip, row[len(header) :])):
            raise csv.Error(f"it has {len(row)} fields and the header has {len(header)}")
          yield row
        line = skip + reader.line_num + 1
    except csv.Error as error:
      raise UserError(
        f"Cannot read line {line} of {path}: {error}. Put quotes around each field that holds a "
        "separator, a quote or a line break, and double the quotes inside it."
      ) from error

  def count(quoting: Any) -> int:
    try:
      return sum(1 for _ in rows(quoting))
    except UserError:
      return 0

  # Many tab-separated files, GLUE's among them, hold quotes as ordinary characters.
  bare = separator == "\t" and count(csv.QUOTE_NONE) > count(csv.QUOTE_MINIMAL)
  bare |= separator == _ONE_COLUMN and kind_of(path) != ".csv" and not count(csv.QUOTE_MINIMAL)
  for row in rows(csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL):
    yield [row[place] for place in places]


def _reader(lines: Iterable[str], separator: str, **options: Any) -> Any:
  return csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t", **options)


def _find_header(path: Path, columns: Sequence[str]) -> tuple[int, str, list[str]]:
  """The number, separator and names of the early line that names most of `columns`.

  Lines above a header must have fewer cells than it, or it might be a row of data.
  """
  lines = list(itertools.islice(read_lines(path), _HEADER_WITHIN_LINES))
  if lines and "\0" in lines[0]:
    raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")
  wanted, candidates = set(map(plain_name, columns)), []
  for separator in (_ONE_COLUMN, *_SEPARATORS):
    most_cells = 0
    for number, line in enumerate(lines, start=1):
      names = [name.strip() for name in next(_reader([line], separator), [])]
      fields, cells = len(names), sum(map(bool, names))
      while names and not names[-1]:
        names.pop()
      if cells > most_cells:
        found, most_cells = len(wanted.intersection(map(plain_name, names))), cells
        candidates.append(((found, -number, fields), (number, separator, names)))
  if not candidates:
    raise UserError(f"{path} is empty. Give a file that holds data.")
  return max(candidates, key=lambda candidate: candidate[0])[1]


def _json(path: Path, columns: Sequence[str]) -> Iterator[Sequence[Any]]:
  records = json_records(path)
  first = list(itertools.islice(records, _KEYS_WITHIN_RECORDS))
  keys = list(dict.fromkeys(key for record in first for key in record))
  for column in columns if first else ():
    if plain_name(column) not in map(plain_name, keys):
      raise _missing(column, keys, path)
  for record in itertools.chain(first, records):
    yield [
      record[column] if column in record else _loosely(column, record, path) for column in columns
    ]


def _loosely(column: str, record: dict[str, Any], path: Path) -> Any:
  keys = [key for key in record if plain_name(key) == plain_name(column)]
  return record[keys[_place(column, keys, path)]] if keys else None


def json_records(path: Path) -> Iterator[dict[str, Any]]:
  for number, line in enumerate(read_lines(path), start=1):
    if line.strip():
      try:
        record = json.loads(line)
        json.dumps(record, ensure_ascii=False).encode()  # half of a surrogate pair is no text
        if not isinstance(record, dict):
          raise ValueError("it is not an object")
      except (ValueError, RecursionError) as error:
        raise UserError(
          f"Cannot read line {number} of {path}: {error}. Write one JSON object on each line."
        ) from error
      yield record


def _parquet(path: Path, columns: Sequence[str]) -> Iterator[Sequence[Any]]:
  import pyarrow.parquet

  try:
    with open_bytes(path) as file:
      table = pyarrow.parquet.ParquetFile(file)
      header = table.schema_arrow.names
      names = [header[_place(column, header, path)] for column in columns]
      for batch in table.iter_batches(4096, columns=list(set(names))):
        yield from zip(*(batch[name].to_pylist() for name in names), strict=True)
  except (pyarrow.ArrowException, OSError, EOFError) as error:
    raise UserError(f"Cannot read {path} as Parquet: {error}") from error


def _place(column: str, header: Sequence[str], path: Path) -> int:
  places = [place for place, name in enumerate(header) if name == column]
  places = places or [
    place for place, name in enumerate(header) if plain_name(name) == plain_name(column)
  ]
  if len(places) > 1:
    raise UserError(f"{path} has {len(places)} columns named {column!r}. Rename all but one.")
  if not places:
    raise _missing(column, header, path)
  return places[0]


def _missing(column: str, header: Sequence[str], path: Path) -> UserError:
  names = listing((repr(name[:40]) for name in header), 20)
  return UserError(
    f"{path} has no column {column!r}. Its header holds: {names}. "
    "Name one of those, or add a header."
  )


def plain_name(name: str) -> str:
  return " ".join(name.replace("_", " ").casefold().split())
