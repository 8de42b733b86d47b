"""Cleans on one machine. Between stages the pages wait on disk, in chunks that workers share."""

import itertools
import pickle
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tlx.corpora import sieve
from tlx.corpora.counts import Tally, total
from tlx.corpora.pages import Page, Reader, Stage, Step, output_name, stages

_CHUNK_CHARACTERS, _OVERHEAD = 2**22, 50  # a short line or a page takes more room than its text


class _Chunk(NamedTuple):
  file_number: int
  path: Path
  claims: int = 0


def run(readers: Sequence[Reader], steps: Sequence[Step], folder: Path, workers: int) -> Tally:
  """Writes each reader's remaining pages to `folder`, if it has any."""
  from joblib import Parallel, delayed

  first, *later = stages(steps)
  with tempfile.TemporaryDirectory(dir=folder) as name, Parallel(workers, batch_size=1) as share:
    scratch = Path(name)
    results = share(delayed(_begin)(read, n, first, scratch) for n, read in enumerate(readers))
    tally = total(own for _, own in results)
    chunks = [chunk for own, _ in results for chunk in own]
    for stage in later:
      verdicts = scratch / "verdicts"
      sieve.decide([chunk.path.with_suffix(".claims") for chunk in chunks], verdicts)
      starts = itertools.accumulate((chunk.claims for chunk in chunks), initial=0)
      jobs = zip(chunks, starts, strict=False)
      results = share(delayed(_resume)(chunk, stage, verdicts, start) for chunk, start in jobs)
      tally = total([tally, *(own for _, own in results)])
      chunks = [chunk for chunk, _ in results]
    for chunk in chunks:
      if chunk.path.stat().st_size:
        with (
          chunk.path.open("rb") as part,
          (folder / output_name(chunk.file_number)).open("ab") as out,
        ):
          shutil.copyfileobj(part, out)
      chunk.path.unlink()
  return tally


def _begin(read: Reader, number: int, stage: Stage, scratch: Path) -> tuple[list[_Chunk], Tally]:
  tally = Tally()
  pages = filter(None, (stage.apply(page, (), tally) for page in read()))
  parts = enumerate(_in_chunks(pages))
  return [_save(_Chunk(number, scratch / f"{number}-{n}"), own, stage) for n, own in parts], tally


def _in_chunks(pages: Iterable[Page]) -> Iterator[list[Page]]:
  chunk, size = [], 0
  for page in pages:
    chunk.append(page)
    size += sum(map(len, page.lines)) + len(page.url) + _OVERHEAD * (len(page.lines) + 1)
    if size >= _CHUNK_CHARACTERS:
      yield chunk
      chunk, size = [], 0
  if chunk:
    yield chunk


def _resume(chunk: _Chunk, stage: Stage, verdicts: Path, start: int) -> tuple[_Chunk, Tally]:
  tally, kept = Tally(), []
  with verdicts.open("rb") as file:
    file.seek(start)
    for page, claims in pickle.loads(chunk.path.read_bytes()):
      won = set(itertools.compress(range(claims), file.read(claims)))
      if page := stage.apply(page, won, tally):
        kept.append(page)
  return _save(chunk, kept, stage), tally


def _save(chunk: _Chunk, pages: list[Page], stage: Stage) -> _Chunk:
  if not stage.upcoming:
    chunk.path.write_bytes(b"".join(page.json_line() for page in pages))
    return chunk
  keys, ranks = list(map(stage.upcoming.keys, pages)), list(map(stage.upcoming.rank, pages))
  chunk.path.write_bytes(pickle.dumps(list(zip(pages, map(len, keys), strict=True))))
  return chunk._replace(claims=sieve.write_claims(chunk.path.with_suffix(".claims"), keys, ranks))
