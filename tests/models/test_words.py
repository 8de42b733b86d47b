"""The cache of words against the tokenizer itself, on whole texts."""

import gzip

import numpy as np
import pytest

from tlx.runs.opening import open_tokenizer

PIECES = [*"ab.Z1", "the", "</s>", "<unk>", "<extra_id_0>", "\r\n", *" " * 8]
PIECES += "\t\n\x00\x1c\x7f\x85\xa0\xa8\u0301\u0308\u0600\u200b\u200d\u3000\ufeff\ufe0f▁éﬁ好😀"


@pytest.fixture(scope="module", params=["google-t5/t5-small", "google/flan-t5-small"])
def t5_tokenizer(request):
  return open_tokenizer(request.param)


def assert_as_whole_texts(tokenizer, texts):
  assert tokenizer._words
  for special_tokens in (True, False):
    whole = tokenizer._backend.encode_batch_fast(texts, add_special_tokens=special_tokens)
    found = tokenizer.encode(texts, special_tokens=special_tokens)
    assert [ids.tolist() for ids in found] == [encoding.ids for encoding in whole]


def test_awkward_characters_beside_spaces(t5_tokenizer, monkeypatch):
  monkeypatch.setattr("tlx.models.words._MOST_CHARACTERS", 100)
  rng = np.random.default_rng(0)
  picks = (rng.integers(len(PIECES), size=length) for length in rng.integers(0, 12, 20_000))
  assert_as_whole_texts(t5_tokenizer, ["".join(PIECES[n] for n in pick) for pick in picks])


@pytest.mark.slow
def test_real_text_in_many_scripts(t5_tokenizer, data_dir):
  files = [*data_dir.glob("sib200/*/dev.tsv"), data_dir / "wikitext-2/wiki.valid.tokens.gz"]
  assert len(files) > 3
  contents = (
    gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files
  )
  assert_as_whole_texts(t5_tokenizer, b"".join(contents).decode().splitlines(keepends=True))
