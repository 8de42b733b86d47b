"""Times `tlx clean` and TFDS's `c4_utils` on one core, from the same WET file to JSON Lines.

The peer is favoured: it runs without Beam, counters or TensorFlow, and deduplicates in memory.
Both sides split sentences with tlx's splitter. `memory` runs the command on growing corpora.
"""

import argparse
import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from tabulate import tabulate

from tlx import corpora
from tlx.corpora.sentences import split_sentences


def web_pages(data):
  """The URL and the whole visible text of each of 181 pages."""
  texts = json.loads(gzip.decompress((data / "web_text/html-text.json.gz").read_bytes()))["output"]
  truth = json.loads((data / "web_text/ground-truth.json").read_bytes())
  return [(truth[name]["url"], page["articleBody"]) for name, page in texts.items()]


def copied(pages, copies):
  """Each copy's lines start with its number, or deduplication would leave only one copy."""
  for copy in range(copies):
    for url, text in pages:
      lines = filter(None, map(str.strip, text.splitlines()))
      yield url.replace("://", f"://{copy}."), "\n".join(f"{copy:03}{line}" for line in lines)


def write_wet(path, pages):
  with gzip.open(path, "wb", compresslevel=1) as file:
    for url, text in pages:
      body = text.encode()
      fields = ["WARC/1.0", "WARC-Type: conversion", f"WARC-Target-URI: {url}"]
      fields += ["WARC-Date: 2019-04-18T00:00:00Z", f"Content-Length: {len(body)}", "", ""]
      file.write("\r\n".join(fields).encode() + body + b"\r\n\r\n")
  return path


def clean_by_peer(wet, out, bad_words=None, language=True):
  """The functions of `c4_utils`, in the order of TFDS's pipeline."""
  from tensorflow_datasets.text import c4_utils as c4

  def count(*_):
    pass

  files = SimpleNamespace(gfile=SimpleNamespace(GFile=open))
  with mock.patch.multiple(
    c4,
    tf=SimpleNamespace(compat=SimpleNamespace(as_text=str), io=files),
    get_counter_inc_fn=lambda _: count,
    _get_sentences=lambda text: [s for line in text.split("\n") for s in split_sentences(line)],
  ):
    by_url, owners, won = {}, {}, {}
    for page in filter(c4.is_valid_length, c4.split_wet_file(wet)):
      by_url.setdefault(page.normalized_url, []).append(page)
    clean_page = c4.get_clean_page_fn()
    pages = [page for own in by_url.values() for page in clean_page(c4.select_newest_page(own))]
    for page in sorted(pages, key=lambda page: c4._hash_text(page.url)):
      for line, url in c4._emit_url_to_lines(page):
        owners.setdefault(line, url)
    for line, url in owners.items():
      won.setdefault(url, []).append(line)
    joined = [(page.url, {"pages": [page], "lines": won.get(page.url, [])}) for page in pages]
    pages = [page for each in joined for page in c4._remove_lines_from_text(each, count, 3)]
    for page in pages:
      page.language = "en"
    if language:
      pages = [page for each in pages for page in c4.detect_english(each)]
    if bad_words:
      pages = filter(c4.get_badwords_filter_fn({"en": bad_words.read_text().splitlines()}), pages)
    with out.open("w") as file:
      for page in pages:
        record = {"text": page.text, "url": page.url, "timestamp": page.timestamp}
        file.write(json.dumps(record, ensure_ascii=False) + "\n")
  return out


def clean_by_tlx(wet, out, bad_words=None, language=True):
  skip = [] if language else ["language"]
  return corpora.clean(wet, out=out, bad_words=bad_words, skip=skip, workers=1).files[0]


def cleaned_pages(path):
  """The peer leaves a space where a line began with a citation marker."""
  records = map(json.loads, path.read_bytes().splitlines())
  return [(each["url"], list(map(str.lstrip, each["text"].split("\n")))) for each in records]


def speed(pages, bad_words, rounds, scratch):
  sides, rows = (clean_by_tlx, clean_by_peer), []
  for side in sides:  # imports and language profiles are not timed
    side(write_wet(scratch / "few.wet.gz", pages[:9]), scratch / side.__name__)
  cases = {"all": {"bad_words": bad_words}, "no language or bad words": {"language": False}}
  for copies in (1, 10):
    wet = write_wet(scratch / f"{copies}.wet.gz", copied(pages, copies))
    for case, options in cases.items():
      seconds, outputs = ([], []), []
      for _ in range(rounds):
        for side, times in zip(sides, seconds, strict=True):
          start = time.process_time()
          output = side(wet, Path(tempfile.mkdtemp(dir=scratch)) / "out", **options)
          times.append(time.process_time() - start)
          outputs.append(output)
      ours, theirs = map(statistics.median, seconds)
      is_same = cleaned_pages(outputs[0]) == cleaned_pages(outputs[1])
      rows.append((case, copies * len(pages), ours, theirs, theirs / ours, is_same))
  names = ("rules", "pages", "tlx, CPU s", "c4_utils, CPU s", "ratio", "same output")
  return tabulate(rows, names, "github", floatfmt=".3f")


def memory(pages, bad_words, rounds, scratch):
  rows = []
  for copies in (1, 30, 150):
    wet = write_wet(scratch / f"{copies}.wet.gz", copied(pages, copies))
    options = [wet, "--out", scratch / str(copies), "--bad-words", bad_words, "--workers", "1"]
    command = [Path(sys.executable).with_name("tlx"), "clean", *options]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    rows.append((copies * len(pages), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
  return tabulate(rows, ("pages", "CPU s, with start-up", "peak MiB"), "github", floatfmt=".1f")


def main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("part", nargs="?", choices=["speed", "memory"], default="speed")
  parser.add_argument("--data", type=Path, default=os.environ.get("TLX_DATA_DIR", "../shared/data"))
  parser.add_argument("--rounds", type=int, default=3)
  options = parser.parse_args()
  measure = {"speed": speed, "memory": memory}[options.part]
  bad_words = options.data / "web_text/badwords_en.txt"
  with tempfile.TemporaryDirectory() as scratch:
    print(measure(web_pages(options.data), bad_words, options.rounds, Path(scratch)))


if __name__ == "__main__":
  main()
