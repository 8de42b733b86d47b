"""On real pages, against TFDS's `c4_utils`, and one runner against another."""

import pytest

from benchmarks import compare_clean
from tests.helpers import ROOT, python, snapshot
from tlx import corpora

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wet(data_dir, tmp_path_factory):
  path = tmp_path_factory.mktemp("web") / "pages.wet.gz"
  return compare_clean.write_wet(path, compare_clean.web_pages(data_dir))


@pytest.fixture(scope="module")
def job(wet, data_dir):
  """With every kind of step, and Common Crawl's own files."""
  folder = data_dir / "web_text"
  files = [str(file) for file in (wet, *sorted(folder.glob("*.wet*")))]
  return {"files": files, "span": 3, "min_sentences": 1, "bad_words": f"{folder}/badwords_en.txt"}


@pytest.fixture(scope="module")
def expected(job, tmp_path_factory):
  folder = tmp_path_factory.mktemp("local")
  result = corpora.clean(out=folder, workers=1, **job)
  assert (result.counts["read"]["pages"], len(result.files)) == (185, 2)
  return contents(folder)


def contents(folder):
  return {path.name: content for path, content in snapshot(folder).items()}


def test_the_output_is_that_of_c4_utils(wet, data_dir, tmp_path):
  bad_words = data_dir / "web_text/badwords_en.txt"
  ours = compare_clean.cleaned_pages(compare_clean.clean_by_tlx(wet, tmp_path / "a", bad_words))
  theirs = compare_clean.cleaned_pages(compare_clean.clean_by_peer(wet, tmp_path / "b", bad_words))
  assert len(ours) > 130
  assert ours == theirs


def test_two_workers_write_the_same_bytes(job, expected, tmp_path):
  corpora.clean(out=tmp_path, workers=2, **job)
  assert contents(tmp_path) == expected


def test_beam_writes_the_same_bytes(job, expected, tmp_path):
  if not (ROOT / ".venv-beam/ready").exists():
    pytest.skip("needs Apache Beam; run `make beam`")
  code = f"from tlx import corpora; corpora.clean(out={str(tmp_path)!r}, beam='direct', **{job})"
  python("-c", code, PYTHONPATH=str(ROOT / ".venv-beam"))
  assert contents(tmp_path) == expected
