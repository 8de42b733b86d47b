"""Cleaning as a whole: its files, its invariants on random corpora, and its use as a task."""

import csv
import gzip
import json
import random
import sys

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import tlx
from tests.corpora.test_rules import GERMAN, GOOD
from tests.helpers import snapshot
from tlx import corpora, data
from tlx.cli import main
from tlx.core.errors import UserError
from tlx.corpora import heuristics, languages, local, sieve
from tlx.corpora.pages import Page
from tlx.corpora.sentences import split_sentences
from tlx.data.store import open_shards

TEXTS = ["Première ligne\nWARC/1.0\nContent-Length: 3", 'A "second", page']
URLS, DATE = ["http://a.org/", "http://b.org/"], "2019-04-18T00:00:00Z"
RECORDS = [{"text": t, "url": url, "timestamp": DATE} for t, url in zip(TEXTS, URLS, strict=True)]


def write_jsonl(path, records):
  path.write_text("".join(json.dumps(record) + "\n" for record in records))
  return path


def records_of(result):
  return [json.loads(line) for file in result.files for line in file.read_bytes().splitlines()]


def wet_record(kind, body, url=""):
  header = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nWARC-Date: {DATE}\r\n"
  return f"{header}Content-Length: {len(body)}\r\n\r\n".encode() + body + b"\r\n\r\n"


WET = [wet_record("warcinfo", b"about: this file")]
WET += [wet_record("conversion", each["text"].encode(), each["url"]) for each in RECORDS]


def test_every_kind_of_file_gives_the_same_pages(tmp_path):
  (tmp_path / "a.warc.wet").write_bytes(b"".join(WET))
  (tmp_path / "B.WET.GZ").write_bytes(b"".join(map(gzip.compress, WET)))  # as Common Crawl's are
  write_jsonl(tmp_path / "c.jsonl", RECORDS)
  pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "d.parquet")
  with (tmp_path / "e.csv").open("w", newline="", encoding="utf-8-sig") as file:
    csv.writer(file).writerows([("Text", "URL", "timestamp"), *map(dict.values, RECORDS)])
  result = tlx.clean(sorted(tmp_path.iterdir()), out=tmp_path / "out", only=[])
  assert records_of(result) == 5 * RECORDS
  assert [file.name for file in result.files] == [f"pages-0000{n}.jsonl" for n in range(5)]


@pytest.mark.parametrize(
  ("page_end", "texts"),
  [("blank", ["a\nb", "c"]), ("line", ["a", "b", "c"]), ("file", ["a\nb\nc"])],
)
def test_pages_of_plain_text(page_end, texts, tmp_path):
  (tmp_path / "a.txt.gz").write_bytes(
    gzip.compress("\r\na\r\n b \r\n \r\n\r\nc".encode("utf-8-sig"))
  )
  result = tlx.clean(tmp_path / "a.txt.gz", out=tmp_path / "out", only=[], page_end=page_end)
  assert records_of(result) == [{"text": text} for text in texts]


def test_the_command_prints_and_saves_its_counts_and_pretraining_reads_its_output(tmp_path, capsys):
  records = [{"body": "\n".join(["Menu", *GOOD]), "link": "a.org"}, {"body": " ", "link": "b.org"}]
  file, out = write_jsonl(tmp_path / "in.jsonl", records), tmp_path / "out"
  options = "--column body --url-column link --skip language,few-words --min-sentences 2"
  main(f"clean {file} --out {out} {options}".split())
  assert ["-", "end_mark", "0", "1", "4"] in map(str.split, capsys.readouterr().out.splitlines())
  saved = json.loads((out / "counts.json").read_text())
  assert saved["rules"]["skip"] == ["language", "few_words"]
  assert [saved["counts"][name]["pages"] for name in ("read", "blank", "kept")] == [2, 1, 1]
  assert sorted(path.name for path in out.iterdir()) == ["counts.json", "pages-00000.jsonl"]
  (row,) = data.text_task(out / "pages-00000.jsonl").rows("train")
  assert row.texts[0].splitlines() == GOOD


@pytest.mark.parametrize(
  ("name", "content", "options", "advice"),
  [
    ("a.wet", b"".join(WET)[:-9], {}, "after 1 pages: the last record is cut short"),
    ("a.wet.gz", gzip.compress(b"".join(WET))[:-20], {}, "Download it again"),
    ("a.wet", b"".join(WET).replace(b"Length: 16", b"Length: -1"), {}, "Content-Length is '-1'"),
    ("a.wet", b"some text", {}, "a record starts with"),
    ("a.warc", wet_record("response", b"<html>"), {}, "Give WET files"),
    ("a.txt", b"".join(WET), {}, "End its name in .wet"),
    ("a.txt", "é".encode("latin-1"), {}, "Save it as UTF-8"),
    ("a.txt", b"a", {"column": "text"}, "no column"),
    ("a.jsonl", b'{"body": "a"}', {}, "no column 'text'"),
    ("a.jsonl", b'{"text": "a"}', {"urls": __file__}, "no column 'url'"),
    ("a.csv", b"text,url,timestamp\na,a.org,1/2/2024", {}, "timestamp '1/2/2024'. Write it like"),
    ("a.txt", b"a", {"domains": __file__}, "no URLs"),
    ("a.txt", b"a", {"bad_words": "absent.txt"}, "no file absent.txt"),
    ("a.txt", b"a", {"skip": ["endmark"]}, "Did you mean 'end_mark'"),
    ("a.txt", b"a", {"only": ["duplicate_span"]}, "needs --span"),
    ("a.txt", b"a", {"min_word": 3}, "Did you mean 'min_words'"),
    ("a.txt", b"a", {"min_words": 0}, "at least 1"),
    ("a.txt", b"a", {"language": "English"}, "Choose from: af, ar"),
    ("a.txt", b"a", {"beam": "direct"}, r"tlx\[beam\]"),
  ],
  ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_name_their_fix_and_leave_no_files(
  name, content, options, advice, tmp_path, monkeypatch
):
  monkeypatch.setitem(sys.modules, "apache_beam", None)
  (tmp_path / name).write_bytes(content)
  with pytest.raises(UserError, match=advice):
    tlx.clean(tmp_path / name, out=tmp_path / "out", **options)
  assert list(snapshot(tmp_path)) == [tmp_path / name]


@pytest.mark.parametrize("name", ["words.json", "words.csv"])
def test_a_table_is_not_taken_for_a_list(name, tmp_path):
  (tmp_path / "a.txt").write_text("darn")
  (tmp_path / name).write_text('["darn"]')
  with pytest.raises(UserError, match="one entry on each line"):
    tlx.clean(tmp_path / "a.txt", out=tmp_path / "out", bad_words=tmp_path / name)


def test_a_crawl_is_not_taken_for_text(tmp_path):
  (crawl := tmp_path / "a.warc.wet").write_bytes(b"".join(WET))
  with pytest.raises(UserError, match="tlx clean"):
    list(data.text_task(crawl).source("train")[0].read())


def test_a_folder_with_files_is_left_alone(tmp_path):
  file = write_jsonl(tmp_path / "pages-00000.jsonl", RECORDS)
  before = snapshot(tmp_path)
  with pytest.raises(UserError, match="new or empty folder"):
    tlx.clean(file, out=tmp_path)
  assert snapshot(tmp_path) == before


def random_records(seed):
  """Few sentences, so that lines, spans and URLs all repeat."""
  chance = random.Random(seed)
  sentences = [f"Sentence number {number} is this one." for number in range(12)]
  noise = ["Menu", "", "Short.", "[1]", "We use cookies on this site.", "A { is in this line."]

  def line():
    is_noise = chance.random() < 0.2
    return (
      chance.choice(noise)
      if is_noise
      else " ".join(chance.choices(sentences, k=chance.randint(1, 3)))
    )

  def record(number):
    text = "\n".join(line() for _ in range(chance.randint(0, 9)))
    return {"text": text, "url": f"a.org/{chance.randrange(150)}", "timestamp": str(number)}

  return list(map(record, range(120)))


@pytest.mark.parametrize("seed", range(4))
def test_invariants_on_random_corpora(seed, tmp_path, monkeypatch):
  records = random_records(seed)
  rules = (
    {"skip": ["language", "duplicate_line"], "span": 3} if seed % 2 else {"skip": ["language"]}
  )
  whole = tlx.clean(write_jsonl(tmp_path / "in.jsonl", records), out=tmp_path / "a", **rules)
  kept = records_of(whole)
  assert len({page["url"] for page in kept}) == len(kept) > 10
  read, *removed, left = np.array([list(each.values()) for each in whole.counts.values()])
  lines = [line for page in kept for line in page["text"].split("\n")]
  assert (read - sum(removed)).tolist() == left.tolist()
  assert left.tolist() == [len(kept), len(lines), sum(map(len, lines))]
  assert all(len(split_sentences(page["text"])) >= 3 for page in kept)
  if not seed % 2:
    assert len(set(lines)) == len(lines)
    assert records_of(tlx.clean(whole.files, out=tmp_path / "again", **rules)) == kept

  # Neither the order of the pages, nor their files, nor what fits in memory changes the answer.
  monkeypatch.setattr(local, "_CHUNK_CHARACTERS", 2000)
  monkeypatch.setattr(sieve, "_MOST_CLAIMS", 50)
  random.Random(seed).shuffle(records)
  files = [write_jsonl(tmp_path / f"{n}.jsonl", records[n::3]) for n in range(3)]
  pieces = tlx.clean(files, out=tmp_path / "b", **rules)
  assert sorted(records_of(pieces), key=str) == sorted(kept, key=str)
  assert pieces.counts == whole.counts


@pytest.mark.parametrize("seed", range(3))
def test_the_sieve_agrees_with_a_dict_and_keeps_within_its_memory(seed, tmp_path, monkeypatch):
  chance, sizes, best = random.Random(seed), [], sieve._best
  monkeypatch.setattr(sieve, "_MOST_CLAIMS", 16)
  monkeypatch.setattr(sieve, "_best", lambda claims: sizes.append(len(claims)) or best(claims))
  pool = [bytes(3 * seed) + chance.randbytes(16 - 3 * seed) for _ in range(100)]
  keys = [[pool[0], *chance.choices(pool, k=chance.randrange(4))] for _ in range(200)]
  ranks = [float(chance.randrange(5)) for _ in keys]
  files = [tmp_path / f"{start}.claims" for start in range(4)]
  for start, file in zip(range(0, 200, 50), files, strict=True):
    sieve.write_claims(file, keys[start : start + 50], ranks[start : start + 50])
  sieve.decide(files, tmp_path / "verdicts")

  claims = [(key, rank) for own, rank in zip(keys, ranks, strict=True) for key in own]
  winners = {}
  for serial, (key, _) in sorted(enumerate(claims), key=lambda entry: entry[1][1]):
    winners.setdefault(key, serial)
  assert set(np.flatnonzero(np.fromfile(tmp_path / "verdicts", bool))) == set(winners.values())
  assert max(sizes) <= 16
  assert [path.name for path in tmp_path.iterdir()] == ["verdicts"]


def test_the_shortcut_for_long_words_misses_none():
  chance = random.Random(0)
  for most in range(1, 9):
    page = Page.of("".join(chance.choices("a \t\n", [30, 8, 1, 2], k=5000)))
    plainly = [line for line in page.lines if max(map(len, line.split())) <= most]
    assert heuristics.long_word(page, most) == plainly


def test_languages_are_langdetects(monkeypatch):
  import langdetect

  monkeypatch.setattr(langdetect.DetectorFactory, "seed", 0)
  words = " ".join(GOOD + GERMAN).split()
  words += [
    "NASA",
    "McDONALD",
    "a@b.org",
    "http://a.org/b",
    "Tie\u0302\u0301ng Vie\u0323t",
    "\n",
    "—",
  ]
  words += [
    "Привет, мир",
    "これは日本語です",
    "汉字",
    "한국어",
    "🙈",
    "știre",
    "ی",
    "[_]",
    "  ",
  ] * 2
  chance = random.Random(0)
  texts = [" ".join(chance.choices(words, k=chance.choice([2, 5, 40]))) for _ in range(40)]
  for text in [*texts, "Привет, как твои дела, OK", " ".join(GERMAN * 70 + GOOD * 200)]:
    best = langdetect.detect_langs(text)[0]
    assert languages.detect(text) == (best.lang, pytest.approx(best.prob, abs=1e-9))


def test_a_cleaned_task_is_stored_anew_when_its_rules_or_lists_change(tokenizer, tmp_path):
  texts = [["Menu", *GOOD], GOOD, GERMAN]
  file = write_jsonl(tmp_path / "in.jsonl", [{"text": "\n".join(each)} for each in texts])
  corpus, words = data.text_task(file), tmp_path / "words.txt"
  assert [row.texts[0].splitlines() for row in corpora.cleaned(corpus).rows("train")] == [GOOD]
  assert corpora.cleaned(corpus).source("validation") == []

  def stored(**rules):
    task = corpora.cleaned(corpus, corpora.Rules(**rules))
    return open_shards(task, task.source("train"), tokenizer, [0])[0]

  assert stored() == stored()
  words.write_text("darn")
  assert stored(skip=["language"], bad_words=words).examples == 2
  words.write_text("harbour")
  assert stored(skip=["language"], bad_words=words).examples == 1
  with pytest.raises(UserError, match="whole page"):
    stored(bad_words=words)
