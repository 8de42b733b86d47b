"""C4's cleaning, of files into a folder, or of one task into another."""

import dataclasses
import importlib.util
import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tlx.core import paths
from tlx.core.cache import cache_dir
from tlx.core.checks import checked, require_at_least
from tlx.core.errors import RunError, UserError, suggest
from tlx.core.fingerprints import describe_files, digest
from tlx.core.types import Place
from tlx.corpora import local
from tlx.corpora.counts import Cleaned, Tally
from tlx.corpora.pages import Page, output_name
from tlx.corpora.places import existing_files, vacant_folder
from tlx.corpora.reading import Layout
from tlx.corpora.rules import Rules
from tlx.data import Example, Shard, Task
from tlx.data.files import existing_file
from tlx.data.tasks import Source

_log = logging.getLogger(__name__)
_COUNTS = "counts.json"
_BYTES_WORTH_A_WORKER = 2**24  # one takes seconds to start


@checked
def clean(
  files: Place | Sequence[Place],
  *,
  out: Place,
  column: str | None = None,
  url_column: str | None = None,
  page_end: str = "blank",
  workers: int | None = None,
  beam: str | None = None,
  beam_options: Sequence[str] = (),
  **rules: Any,
) -> Cleaned:
  """Cleans WET files, tables or plain text as C4 was cleaned, into JSON Lines in a new folder.

  `rules` are the fields of `corpora.Rules`. `beam` names a runner of Apache Beam, like "direct".

  >>> result = tlx.clean("crawl.warc.wet.gz", out="out/c4", span=3, skip=["duplicate_line"])
  >>> result.counts["end_mark"]["lines"]
  """
  known = [field.name for field in dataclasses.fields(Rules)]
  for name in rules.keys() - known:
    raise UserError(f"clean has no setting {name!r}. {suggest(name, known)}")
  _check_runner(workers, beam, beam_options)
  chosen, inputs, folder = Rules(**rules), existing_files(files), vacant_folder(out).absolute()
  layout, steps = Layout(column, url_column, page_end, chosen.needs_urls()), chosen.steps()
  readers = [partial(layout.read, path) for path in inputs]

  def report(tally: Tally, place: Path) -> dict[str, dict[str, int]]:
    counts = tally.table(step.name for step in steps)
    given = {"files": inputs, "rules": dataclasses.asdict(chosen), "counts": counts}
    paths.write_atomically(place / _COUNTS, json.dumps(given, indent=2, default=paths.name_of))
    return counts

  try:
    if beam:
      from tlx.corpora import on_beam

      next(readers[0](), None)  # a wrong column is better met here than on a cluster
      counts = report(on_beam.run(readers, steps, folder, beam, beam_options), folder)
    else:
      with paths.staging(folder, last=_COUNTS) as scratch:
        counts = report(local.run(readers, steps, scratch, workers or _workers(inputs)), scratch)
  except OSError as error:
    raise RunError(f"{error}. Make room, or choose another --out, and start again.") from error
  if not counts["kept"]["pages"]:
    _log.warning("No page is left. Skip the rules that removed them, or check how pages end.")
  names = [name for name in paths.names_in(folder) if name.endswith(".jsonl")]
  return Cleaned([folder / name for name in names], counts)


def _check_runner(workers: int | None, beam: str | None, beam_options: Sequence[str]) -> None:
  require_at_least(1, workers=workers)
  if beam_options and not beam:
    raise UserError("--beam-option goes with --beam. Name a runner, such as --beam direct.")
  if beam and workers:
    raise UserError("Beam has its own workers. Drop --workers, and set them with --beam-option.")
  if beam and not importlib.util.find_spec("apache_beam"):
    raise UserError("Apache Beam is not installed. Install tlx with its extra, tlx[beam].")


def _workers(inputs: Sequence[Path]) -> int:
  from joblib import cpu_count

  return min(cpu_count(), 1 + sum(path.stat().st_size for path in inputs) // _BYTES_WORTH_A_WORKER)


@checked
def cleaned(corpus: Task, rules: Rules = Rules()) -> Task:  # noqa: B008
  """The corpus, whose rows are pages, after cleaning. Each split is cleaned by itself.

  That happens in one process when its token store is filled, so it suits a small corpus.
  """
  if corpus.objective is None:
    raise UserError(f"The task {corpus.name} has answers. Give `cleaned` a corpus of plain text.")
  if rules.needs_urls():
    raise UserError("A task's rows have no URLs. Filter by domain or URL with `tlx clean`.")
  rules.steps()  # for its checks
  source = partial(_cleaned_shards, corpus.source, corpus.parse, rules)
  return dataclasses.replace(corpus, source=source, parse=_page_example)


def _cleaned_shards(
  source: Source, parse: Callable[[Any], Any], rules: Rules, split: str
) -> list[Shard]:
  if not (shards := source(split)):
    return []
  read = partial(_cleaned_texts, shards, parse, rules, split)
  if not all(shard.files or shard.version for shard in shards):
    return [Shard(read)]
  files = [file for shard in shards for file in shard.files]
  files += [existing_file(rules.bad_words)] if rules.bad_words else []
  return [Shard(read, files, digest(describe_files(sorted(Path(__file__).parent.glob("*.py")))))]


def _cleaned_texts(
  shards: Sequence[Shard], parse: Callable[[Any], Any], rules: Rules, split: str
) -> Iterator[str]:
  def pages() -> Iterator[Page]:
    rows = Task("to clean", lambda _: shards, parse).rows(split)
    return (Page.of("\n".join(row.texts)) for row in rows)

  with tempfile.TemporaryDirectory(paths.PARTIAL, dir=cache_dir("cleaning")) as name:
    steps, output = rules.steps(), Path(name) / output_name(0)
    counts = local.run([pages], steps, Path(name), workers=1).table(step.name for step in steps)
    table = Cleaned([], counts)
    if not counts["kept"]["pages"]:
      raise UserError(
        f"Cleaning leaves nothing of the {split} split. Each row must be a whole page. Skip the "
        f"rules that removed them:\n{table}"
      )
    _log.info("Cleaned the %s split:\n%s", split, table)
    with output.open("rb") as file:
      yield from (json.loads(line)["text"] for line in file)


def _page_example(text: str) -> Example:
  return Example([f"{text}\n"])
