import dataclasses
import functools
import gzip
import io
import json
import tarfile

import numpy as np
import pytest

import tlx
from tests.data.test_catalog import texts
from tlx import data
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.data import truncation
from tlx.data.examples import TokenExample

WINDOW = 10


def lines(task, split="train"):
  return [text for text, _ in texts(task, split)]


def write(root, name, content):
  (path := root / name).parent.mkdir(parents=True, exist_ok=True)
  content = content.encode() if isinstance(content, str) else content
  path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
  return path


def write_novels(root, books):
  with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
    for name, content in books.items():
      (member := tarfile.TarInfo(name)).size = len(content)
      archive.addfile(member, io.BytesIO(content))
  return write(root, "novels/novels.tar.gz", packed.getvalue())


@pytest.fixture
def root(tmp_path):
  pages = {"x": {"articleBody": "Menu\nOne."}, "y": {"articleBody": "Two."}}
  write(tmp_path, "web_text/html-text.json.gz", json.dumps({"output": pages, "version": "1"}))
  write(tmp_path, "web_text/ground-truth.json", json.dumps({"x": {"articleBody": "One."}}))
  write(tmp_path, "wikitext-2/wiki.train.tokens", "wiki\n")
  write(tmp_path, "wikitext-2/wiki.valid.tokens", "held out\n")
  return tmp_path


def test_novels_are_unwrapped_and_whole_books_are_held_out(tmp_path):
  first = "\ufeffCHAPTER I.\r\nIt was a dark, \r\nstormy night in\r\nLondon.\r\n\r\n\r\n“Go.”\r\n"
  books = {"c.txt": b"Third.", "a.txt": first.encode(), "._a.txt": b"\xff", "b.txt": b"Second."}
  path = write_novels(tmp_path, books)
  task = data.builtin("novels", data_dir=tmp_path)
  paragraphs = ["CHAPTER I.\n", "It was a dark, stormy night in London.\n", "“Go.”\n"]
  assert lines(task) == [*paragraphs, "Second.\n"]
  assert lines(task, "validation") == ["Third.\n"]
  path.write_bytes(path.read_bytes()[:60])
  with pytest.raises(UserError, match=r"Cannot read .*novels\.tar\.gz"):
    lines(task)


def test_a_web_page_is_a_row(root):
  assert lines(data.builtin("web_pages", data_dir=root)) == ["Menu\nOne.\n", "Two.\n"]
  task = data.builtin("web_articles", data_dir=root)
  assert lines(task) == ["One.\n"]
  write(root, "web_text/ground-truth.json", '{"x": {"text": "One."}}')
  with pytest.raises(UserError, match="it lacks 'articleBody'"):
    lines(task)


def test_a_folder_of_books_makes_a_few_shards(tmp_path):
  with pytest.raises(UserError, match=r"holds bookcorpus/\*\*/\*\.txt"):
    data.builtin("bookcorpus", data_dir=tmp_path).source("train")
  for number in range(70):
    write(tmp_path, f"bookcorpus/{number % 2}/{number}.txt{'.gz' * (number < 5)}", f"{number}\n\n")
  task = data.builtin("bookcorpus", data_dir=tmp_path)
  assert len(task.source("train")) == 64
  assert sorted(map(int, lines(task))) == list(range(70))


def test_wikipedia_is_the_newest_english_dump(tmp_path):
  for config in ("20190301.en", "20200301.en", "20230601.de"):
    write(tmp_path, f"wikipedia/{config}/1.0.0/dataset_info.json", "{}")
    write(tmp_path, f"wikipedia/{config}/1.0.0/wikipedia-train.tfrecord-00000-of-00001", "")
  (shard,) = data.builtin("wikipedia", data_dir=tmp_path).source("train")
  assert shard.files[0].parts[-3] == "20200301.en"


def test_a_corpus_joins_the_splits_of_its_parts(root):
  own = data.text_task(write(root, "own.txt", "mine\n"))
  joined = data.corpus([["wikitext2", "web_articles"], own], data_dir=root)
  assert (joined.name, "".join(lines(joined))) == ("corpus", "wiki\nOne.\nmine\n")
  assert lines(joined, "validation") == ["held out\n"]
  for wrong, message in [
    ([], "one or more"),
    (["wikitext2", "wikitext2"], "each once"),
    (["sst2"], "has no corpus 'sst2'"),
    ([dataclasses.replace(own, objective=None)], "not a corpus"),
    ([dataclasses.replace(own, max_tokens=9)], "Set corpus.max_tokens"),
  ]:
    with pytest.raises(UserError, match=message):
      data.corpus(wrong, data_dir=root)


def test_a_part_is_stored_once_whatever_it_is_joined_to(root, tokenizer):
  tasks = data.builtin("wikitext2", data_dir=root), data.corpus("wikitext2", data_dir=root)
  alone, joined = (data.Split(task, "train", tokenizer, data.Lengths()).stored for task in tasks)
  assert alone == joined


def test_builtins_take_groups_and_leave_tasks_out(root):
  def names(*args, **options):
    return [task.name for task in data.builtins(*args, data_dir=root, **options)]

  assert names([["rte", "cb"], ["glue"]])[:4] == ["rte", "cb", "cola", "sst2"]
  assert len(names(["glue", "superglue", "cb"])) == 17
  also = data.corpus("wikitext2", data_dir=root)
  assert names(["glue", "cb", "wic"], without=["glue", ["wic"]], also=[also]) == ["cb", "corpus"]
  with pytest.raises(UserError, match=r"'sst-2', which removes no task\. Did you mean 'sst2'"):
    names("glue", without="sst-2")
  with pytest.raises(UserError, match="ready tasks go in `also`"):
    names([also])
  with pytest.raises(UserError, match="is a group"):
    data.builtin("glue")


def test_glue_trains_on_mnli_once(tmp_path):
  for name in ("train", "dev_matched", "dev_mismatched"):
    write(tmp_path, f"glue/MNLI/{name}.tsv", "")
  tasks = {task.name: task for task in data.builtins("glue", data_dir=tmp_path)}
  assert tasks["mnli"].source("train")
  assert tasks["mnli_mismatched"].source("validation")
  assert not tasks["mnli_mismatched"].source("train")


@dataclasses.dataclass(frozen=True)
class Copy:
  def window(self, length):
    return WINDOW

  def __call__(self, windows, rng, tokenizer):
    return Examples(*[Ragged.from_lists(windows.tolist())] * 2)


def count_up(first, size):
  yield data.Example([" ".join(map(str, range(first, first + size)))])


@pytest.fixture
def counting(tokenizer, monkeypatch):
  """Makes batches of a corpus in which each token is its own place."""

  def tokenise(chunk, *_):
    rows = [TokenExample(list(map(int, row.texts[0].split())), []) for row in chunk]
    return Examples(*map(Ragged.from_lists, zip(*rows, strict=True)))

  def make(sizes, max_tokens, seed=0):
    reads = map(functools.partial, [count_up] * len(sizes), np.cumsum([0, *sizes]).tolist(), sizes)
    shards = [data.Shard(read) for read in reads]
    task = data.Task("count", lambda split: shards, objective=Copy(), max_tokens=max_tokens)
    return data.Batches(data.Mixture([task]), tokenizer, batch_size=2, seed=seed)

  monkeypatch.setattr("tlx.data.store._tokenise", tokenise)
  return make


def epoch(batches, number=0):
  split = batches.splits["count"]
  return sorted(split.shuffled(number * split.size, split.size).inputs.values.tolist())


@pytest.mark.parametrize("sizes", [[1000], [603, 5, 392], [50] * 20])
def test_max_tokens_keeps_the_same_even_spread_for_every_seed_and_epoch(counting, sizes):
  kept = epoch(batches := counting(sizes, 205))
  assert len(kept) == len(set(kept)) == 205
  assert kept == epoch(batches, 3) == epoch(counting(sizes, 205, seed=1))
  assert np.histogram(kept, 4, (0, 1000))[0] == pytest.approx([205 / 4] * 4, abs=1.5 * WINDOW)


def test_a_large_corpus_is_not_tokenised_whole(counting, monkeypatch):
  monkeypatch.setattr(truncation, "POOL_TOKENS", 100)
  for max_tokens, shards in [(30, 3), (150, 4)]:
    batches = counting([40] * 30, max_tokens)
    assert len(batches.splits["count"].stored) == shards
    assert len(kept := epoch(batches)) == max_tokens
    assert np.ptp(kept) > 600


def test_max_tokens_leaves_validation_and_other_runs_alone(counting, tokenizer, log):
  whole, cut, roomy = (counting([60, 40], limit) for limit in (None, 30, 500))
  assert set(whole.identity()["count"]) == {"tokens", "share", "objective"}
  assert cut.identity()["count"] == whole.identity()["count"] | {"max_tokens": 30}
  assert data.Split(cut.splits["count"].task, "validation", tokenizer, data.Lengths()).size == 10
  np.testing.assert_equal(roomy(3), whole(3))
  roomy.splits["count"].report()
  assert "max_tokens drops nothing, since there are only 100 tokens" in log.text
  with pytest.raises(UserError, match="max_tokens must be at least 2"):
    counting([10], 0)


def test_inspect_counts_epochs_of_what_is_kept_under_the_configs_objective(root, tiny_folder):
  write(root, "wikitext-2/wiki.train.tokens", "the film was good\n" * 200)
  config = f"""
from __gin__ import dynamic_registration
from tlx import data
from tlx import objectives
from tlx import runs

OBJECTIVE = @objectives.CausalLM()
data.corpus:
  names = ['wikitext2', 'web_pages']
  max_tokens = 160
  data_dir = '{root}'
data.builtins:
  names = []
  also = [@data.corpus()]
data.Mixture.tasks = @data.builtins()
runs.Run:
  model = '{tiny_folder}'
  data = @data.Mixture()
  input_length = 16
  batch_size = 4
  steps = 20
"""
  facts = tlx.inspect(write(root, "run.gin", config)).tasks["corpus"]
  assert (facts.examples, facts.epochs) == (10, 8)
  assert "extra_id" not in facts.samples[0][1]


@pytest.mark.parametrize("name", ["web_pages", "web_articles"])
def test_the_real_pages_are_all_read(data_dir, name):
  assert len(lines(data.builtin(name))) == 181
