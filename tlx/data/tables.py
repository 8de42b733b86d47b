"""Reads users' tables: CSV, TSV, JSON Lines and Parquet, plain or gzipped."""

import glob
import gzip
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb

from tlx.core.errors import UserError, listing

MAX_ROW_BYTES = 2**24


def existing_file(path: str | Path) -> Path:
  path = Path(path).expanduser()
  if not path.is_file():
    raise UserError(f"There is no file {path}. Check the path.")
  if not path.stat().st_size:
    raise UserError(f"{path} is empty. Give a file that holds data.")
  return path.absolute()


def read_columns(path: str | Path, columns: Sequence[str]) -> Iterator[tuple[str, ...]]:
  """The named columns of each row that is not wholly blank, as text without outer spaces."""
  path = existing_file(path)
  # No extension may download itself: a path is only ever a local file.
  connection = duckdb.connect(config={"autoinstall_known_extensions": False})
  try:
    with connection, tempfile.TemporaryDirectory() as scratch:
      table = _open(connection, path, Path(scratch))
      places = [_find_column(column, table.columns, path) for column in columns]
      text = table.project("COLUMNS(*)::VARCHAR")
      empty = True
      while rows := text.fetchmany(4096):
        for row in rows:
          if any(cell and cell.strip() for cell in row):
            empty = False
            yield tuple((row[place] or "").strip() for place in places)
  except (duckdb.Error, gzip.BadGzipFile) as error:
    cause = " ".join(str(error).split("Possible")[0].split())[:400]
    raise UserError(
      f"Cannot read {path} as a table. Save it as UTF-8 with one header row, the same number of "
      f"fields in each row and no row over {MAX_ROW_BYTES >> 20} MiB. The reader said: {cause}"
    ) from error
  if empty:
    raise UserError(f"{path} has a header and no rows. Give a file that holds data.")


def _open(
  connection: duckdb.DuckDBPyConnection, path: Path, scratch: Path
) -> duckdb.DuckDBPyRelation:
  name = path.name.lower()
  compression = "gzip" if name.endswith(".gz") else "uncompressed"
  suffix, literal = Path(name.removesuffix(".gz")).suffix, glob.escape(str(path))
  if suffix == ".parquet":
    if compression == "gzip":  # Parquet is read from its end, so it cannot be streamed
      with gzip.open(path) as packed, (scratch / "table").open("wb") as plain:
        shutil.copyfileobj(packed, plain)
      literal = str(scratch / "table")
    return connection.read_parquet(literal, hive_partitioning=False)
  if suffix in (".jsonl", ".ndjson", ".json"):
    # At depth 1 values stay JSON, so no text is retyped as a date or a number.
    table = connection.read_json(
      literal,
      compression=compression,
      sample_size=-1,
      maximum_depth=1,
      maximum_object_size=MAX_ROW_BYTES,
      hive_partitioning=False,
    )
    return table.project("COLUMNS(*)::JSON ->> '$' AS \"\\0\"")
  return connection.read_csv(
    literal,
    header=True,
    all_varchar=True,
    sample_size=-1,
    comment="",
    compression="gzip" if compression == "gzip" else "none",
    max_line_size=MAX_ROW_BYTES,
    hive_partitioning=False,
  )


def _find_column(wanted: str, columns: Sequence[str], path: Path) -> int:
  if wanted in columns:
    return columns.index(wanted)
  names = [_plain(column) for column in columns]
  if names.count(_plain(wanted)) == 1:
    return names.index(_plain(wanted))
  raise UserError(
    f"{path} has no column {wanted!r}. Its header holds: "
    f"{listing((repr(column[:40]) for column in columns), 20)}. Name one of those."
  )


def _plain(name: str) -> str:
  return " ".join(name.replace("_", " ").casefold().split())
