"""The files of word2vec and GloVe: a word and its numbers to a record, as text or as float32."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from tlx.core.errors import UserError

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(\d{1,12})[ \t]+(\d{1,12})[ \t]*(?:\r\n|\n|\r|$)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_GAP, _CONTROL = re.compile(r"[ \t]+"), re.compile(rb"[\x00-\x08\x0e-\x1f]")
_GLANCE, _BLOCK, _LINES = 2**12, 2**22, 4096
_BLANKS = " \t\r\n"  # and no others: a word may hold, or be, a non-breaking space

Records = tuple[list[str], np.ndarray]


def read(file: IO[bytes], name: str, limit: int | None) -> Records:
  """Tells the three layouts apart by their contents."""
  start = file.read(_GLANCE)
  header = _HEADER.match(start)
  count, width = map(int, header.groups()) if header else (None, None)
  wanted = min(filter(None, (count, limit)), default=None)
  if header and count and width and _is_binary(start[header.end() :]):
    file.seek(header.end())
    words, table = _read_binary(file, width, limit)
  else:
    file.seek(0)
    words, table = _read_text(file, name, width, limit)
  if not words:
    raise UserError(f"{name} holds no whole vector. Give a word2vec, GloVe or fastText file.")
  if header and len(words) != wanted:
    advice = "It is cut short: fetch it again" if len(words) < (wanted or 0) else "Mend that line"
    raise UserError(f"{name} has {len(words):,} words and its first line says {count:,}. {advice}.")
  return words, table


def write_text(file: IO[bytes], words: Sequence[str], table: np.ndarray, header: bool) -> None:
  file.write(b"%d %d\n" % table.shape if header else b"")
  layout = "%s" + " %.9g" * table.shape[1] + "\n"  # nine digits give a float32 back exactly
  for word, row in zip(words, table, strict=True):
    file.write((layout % (word, *row.tolist())).encode())


def write_binary(file: IO[bytes], words: Sequence[str], table: np.ndarray) -> None:
  file.write(b"%d %d\n" % table.shape)
  for word, row in zip(words, table.astype("<f4", copy=False), strict=True):
    file.write(b"%s %s\n" % (word.encode(), row.tobytes()))


def _is_binary(start: bytes) -> bool:
  first = _GAP.split(re.split(rb"[\r\n]", start.strip())[0].decode("latin-1").strip(_BLANKS))
  if len(first) > 2 and all(map(_NUMBER.fullmatch, first[1:-1])):
    return False
  try:
    codecs.getincrementaldecoder("utf-8")().decode(start)
  except UnicodeDecodeError:
    return True
  return bool(_CONTROL.search(start))


def _read_binary(file: IO[bytes], width: int, limit: int | None) -> Records:
  words, values = [], bytearray()
  for word, row in itertools.islice(_binary_records(file, 4 * width), limit):
    words.append(word.lstrip(b"\n").decode(errors="replace"))  # word2vec.c cuts within characters
    values += row
  return words, np.frombuffer(values, "<f4").reshape(-1, width)


def _binary_records(file: IO[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
  held, at = b"", 0
  while block := file.read(_BLOCK):
    held, at = held[at:] + block, 0
    while 0 <= (gap := held.find(b" ", at)) < len(held) - size:
      yield held[at:gap], held[gap + 1 : gap + 1 + size]
      at = gap + 1 + size


def _read_text(file: IO[bytes], name: str, width: int | None, limit: int | None) -> Records:
  words: list[str] = []
  values = bytearray()
  try:
    with io.TextIOWrapper(file, "utf-8-sig") as text:
      stripped = enumerate((line.strip(_BLANKS) for line in text), start=1)
      filled = ((number, line) for number, line in stripped if line)
      first = int(width is not None)
      for block in itertools.batched(
        itertools.islice(filled, first, limit and first + limit), _LINES
      ):
        width = width or _width_of(block[0][1])
        own, table = _parse(block, width, name)
        words += own
        values += table.tobytes()
  except UnicodeDecodeError as error:
    advice = "Save it as UTF-8, or unpack it if it is an archive."
    raise UserError(f"{name} is neither UTF-8 text nor binary vectors. {advice}") from error
  return words, np.frombuffer(values, np.float32).reshape(-1, width or 1)


def _width_of(line: str) -> int:
  numbers = itertools.takewhile(_NUMBER.fullmatch, reversed(_GAP.split(line)[1:]))
  return max(len(list(numbers)), 1)


def _parse(block: Sequence[tuple[int, str]], width: int, name: str) -> Records:
  try:
    words, numbers = zip(*(_GAP.split(line, maxsplit=1) for _, line in block), strict=True)
    return list(words), np.loadtxt(numbers, np.float32, comments=None).reshape(len(block), width)
  except ValueError:  # a word with spaces, as GloVe's own files have, or a fault to be named
    words, rows = zip(*(_parse_line(*each, width, name) for each in block), strict=True)
    return list(words), np.array(rows, np.float32)


def _parse_line(number: int, line: str, width: int, name: str) -> tuple[str, list[float]]:
  fields = _GAP.split(line)
  word, values = fields[:-width], fields[-width:]
  try:
    if word and not (len(word) > 1 and _NUMBER.fullmatch(word[-1])):
      return " ".join(word), list(map(float, values))
  except ValueError:
    pass
  raise UserError(
    f"Line {number} of {name} is not a word and {width} numbers with spaces between: "
    f"{line[:40]!r}. Mend it, or if the file is cut short, fetch it again."
  )
