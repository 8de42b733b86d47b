"""Cleans on Apache Beam, with the steps that `local` takes and the same output."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from tlx.core import paths
from tlx.core.errors import UserError
from tlx.corpora.counts import Tally, total
from tlx.corpora.pages import Reader, Step, output_name, stages

# Beam would make coders from annotations, so its elements are left as `Any`. A page goes under its
# position: the number of its file, and its own number there.


def run(
  readers: Sequence[Reader],
  steps: Sequence[Step],
  folder: Path,
  runner: str,
  options: Sequence[str],
) -> Tally:
  """Workers write to `folder`, so all of them must reach it."""
  paths.make_folder(folder)
  summary = folder / f"tally{paths.PARTIAL}"
  with _pipeline(runner, options) as pipeline:
    entries = pipeline | beam.Create(list(enumerate(readers))) | beam.FlatMap(_read)
    tallies = []
    for number, stage in enumerate(stages(steps)):
      applied = entries | f"stage {number}" >> beam.FlatMap(_apply, stage).with_outputs(
        "tally", main="pages"
      )
      pages = applied.pages
      tallies.append(applied.tally)
      if stage.upcoming:
        entries = pages | stage.upcoming.name >> _decide(stage.upcoming)
    written = pages | beam.Map(_by_file) | beam.GroupByKey() | beam.Map(_write, folder)
    summed = [*tallies, written] | beam.Flatten() | beam.CombineGlobally(total)
    _ = summed | beam.Map(_write_tally, summary)
  tally = Tally(json.loads(summary.read_bytes()))
  paths.remove(summary)
  return tally


def _pipeline(runner: str, options: Sequence[str]) -> Any:
  # Beam's own name for it first tries to download and start another runner, Prism.
  name = "FnApiRunner" if runner == "direct" else runner
  flags = [f"--{option.removeprefix('--')}" for option in options]
  try:
    return beam.Pipeline(name, PipelineOptions(flags))
  except ValueError as error:
    raise UserError(f"Beam cannot start: {error} Check --beam and --beam-option.") from error


def _read(file: Any) -> Iterator[Any]:
  file_number, read = file
  for number, page in enumerate(read()):
    yield (file_number, number), ([page], [])


def _apply(entry: Any, stage: Any) -> Iterator[Any]:
  position, ((page,), won) = entry
  tally = Tally()
  if page := stage.apply(page, set(won), tally):
    yield position, page
  yield beam.pvalue.TaggedOutput("tally", tally)


@beam.ptransform_fn
def _decide(pages: Any, contest: Any) -> Any:
  won = pages | beam.FlatMap(_claims, contest) | beam.CombinePerKey(min) | beam.Map(_winner)
  return (pages, won) | beam.CoGroupByKey()


def _claims(entry: Any, contest: Any) -> Iterator[Any]:
  position, page = entry
  rank = contest.rank(page)
  for place, key in enumerate(contest.keys(page)):
    yield key, (rank, position, place)


def _winner(entry: Any) -> Any:
  _, (_, position, place) = entry
  return position, place


def _by_file(entry: Any) -> Any:
  (file_number, number), page = entry
  return file_number, (number, page.json_line())


def _write(entry: Any, folder: Any) -> Any:
  file_number, lines = entry
  content = b"".join(line for _, line in sorted(lines))
  paths.write_atomically(folder / output_name(file_number), content)
  return Tally()


def _write_tally(tally: Any, path: Any) -> None:
  paths.write_atomically(path, json.dumps(tally))
