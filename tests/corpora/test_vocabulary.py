import gzip
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sentencepiece
import transformers

import tlx
from tests.helpers import snapshot
from tlx import corpora, data, models
from tlx.cli import main
from tlx.core.errors import UserError
from tlx.corpora.sampling import sample_passages
from tlx.runs.opening import open_tokenizer

SIZE = 400
_random = random.Random(0)
WORDS = ["".join(_random.choices("aeioubdklmst", k=_random.randint(2, 7))) for _ in range(400)]
LINES = [" ".join(_random.choices([*WORDS, *["<unk>"] * 40], k=12)) for _ in range(400)]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
  path = tmp_path_factory.mktemp("text") / "text.txt"
  path.write_text("\n".join(LINES) + "\n")
  return path


@pytest.fixture(scope="module", params=["sentencepiece", "bpe"])
def kind(request):
  return request.param


@pytest.fixture(scope="module")
def folder(text, kind):
  return tlx.vocab(text, out=text.parent / kind, size=SIZE, kind=kind)


def contents(folder):
  return {path.name: content for path, content in snapshot(folder).items()}


def test_ids_are_laid_out_as_t5s_and_agree_with_transformers(folder):
  own, theirs = open_tokenizer(str(folder)), transformers.AutoTokenizer.from_pretrained(folder)
  assert len(own) == len(theirs) == SIZE
  assert (own.pad_id, own.eos_id, own.unknown_id, own.mask_id) == (0, 1, 2, 3)
  assert own.sentinel_ids.tolist() == list(range(SIZE - 1, SIZE - 101, -1))
  texts = [*LINES[:20], "a <extra_id_0> b <mask> naïve"]
  assert [ids.tolist() for ids in own.encode(texts)] == theirs(texts).input_ids
  unseen = "Quiz #7: {x} costs $5?"
  assert own.decode(own.encode([unseen])) == [unseen]


def test_a_literal_unk_is_one_token_and_wastes_no_pieces(folder):
  tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
  first, second = tokenizer([WORDS[0], f"{WORDS[0]} <unk>"], add_special_tokens=False).input_ids
  assert second == [*first, 2]
  assert [piece for piece in tokenizer.get_vocab() if "unk" in piece] == ["<unk>"]


@pytest.mark.parametrize("kind", ["sentencepiece"], indirect=True)
def test_sentencepiece_itself_gives_the_same_ids(folder):
  theirs = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spiece.model"))
  texts = [" ".join(WORDS[:50]), "ﬁne  Ｗide"]
  own = open_tokenizer(str(folder)).encode(texts, special_tokens=False)
  assert [ids.tolist() for ids in own] == theirs.encode(texts)


def test_the_same_text_in_any_file_gives_the_same_bytes(folder, kind, tmp_path):
  windows, table = tmp_path / "TEXT.TXT.GZ", tmp_path / "rows.jsonl"
  windows.write_bytes(gzip.compress(("\r\n".join(LINES) + "\r\n").encode("utf-8-sig")))
  table.write_text("".join(json.dumps({"body": line}) + "\n" for line in LINES))
  main(f"vocab {windows} --out {tmp_path}/a --size {SIZE} --kind {kind}".split())
  tlx.vocab([table], out=tmp_path / "b", size=SIZE, kind=kind, column="body")
  assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(folder)


def test_a_cached_one_is_trained_once_for_its_text_and_settings(folder, kind, text, tmp_path, log):
  def cached(path, size=SIZE):
    return corpora.cached_vocab(data.text_task(path), size, kind)

  own = tmp_path / "own.txt"
  own.write_text(text.read_text())
  with ThreadPoolExecutor(2) as racers:
    (first,) = set(racers.map(cached, [own, own]))
  assert contents(Path(first)) == contents(folder)
  log.clear()
  assert cached(own) == first
  assert not log.text
  smaller = cached(own, SIZE - 1)
  own.write_text("\n".join(LINES[:200]))
  assert len({first, smaller, cached(own)}) == 3


def test_a_corpus_without_files_is_known_by_its_rows():
  lines = LINES[:200]
  shards = [data.Shard(lambda: (data.Example([line]) for line in lines))]
  corpus = data.Task("lines", lambda split: shards)
  first = corpora.cached_vocab(corpus, SIZE, "bpe")
  lines[:] = LINES[200:]
  assert corpora.cached_vocab(corpus, SIZE, "bpe") != first


@pytest.mark.parametrize("model_type", ["t5", "gpt2", "bert", "llama"])
def test_it_keeps_its_ids_in_any_familys_folder(folder, model_type, tmp_path):
  own = open_tokenizer(str(folder))
  own.save(tmp_path, model_type)
  saved = models.Tokenizer(tmp_path, model_type)
  assert saved.encode(LINES[:9]).values.tolist() == own.encode(LINES[:9]).values.tolist()
  assert (len(saved), saved.mask_id, saved.sentinel_ids[0]) == (SIZE, 3, SIZE - 1)


def test_mistakes_name_their_fix_and_write_nothing(folder, kind, text, tmp_path):
  before = contents(folder)
  with pytest.raises(UserError, match="new or empty folder"):
    tlx.vocab(text, out=folder, size=SIZE, kind=kind)
  assert contents(folder) == before
  for size, advice in ((120, "Raise --size by"), (50_000, "Lower --size")):
    with pytest.raises(UserError, match=advice):
      tlx.vocab(text, out=tmp_path / "out", size=size, kind=kind)
  assert not (tmp_path / "out").exists()


def test_a_sample_is_bounded_seeded_and_from_the_whole_corpus():
  lines = [f"{number}\n" for number in range(100_000, 200_000)]
  sample = sample_passages(lines, 100_000, seed=0)
  numbers = [int(word) for passage in sample for word in passage.split()]
  assert 95_000 < sum(map(len, sample)) <= 100_000
  assert numbers == sorted(numbers)
  assert sum(numbers) / len(numbers) == pytest.approx(150_000, abs=12_000)
  assert sample == sample_passages(lines, 100_000, seed=0) != sample_passages(lines, 100_000, 1)
  long_line = "word " * 9000 + "x" * 9000
  assert "".join(sample_passages([long_line], 100_000, seed=0)) == long_line
