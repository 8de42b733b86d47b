import os

import numpy as np
import pytest

from tests.helpers import sentiment_rows, write_csv
from tlx import data
from tlx.core.errors import UserError
from tlx.data.labels import find_labels
from tlx.models.usage import spell_labels


def table(path, rows, **options):
  return data.table_task(write_csv(path, [("text", "label"), *rows]), ["text"], "label", **options)


def split_of(task, tokenizer, name="train", lengths=(512, 512)):
  return data.Split(task, name, tokenizer, data.Lengths(*lengths))


def test_labels_are_told_from_text():
  assert find_labels(sentiment_rows(20)) == ["Yes", "no"]
  pairs = [(f"question {n}", f"answer {n}") for n in range(100)]
  assert find_labels(pairs) is None
  assert find_labels(pairs * 5) is None  # repeated rows show nothing
  assert find_labels(pairs + [(f"other {n}", "none") for n in range(200)]) is None


def test_rows_without_a_target_are_left_out_and_reported(tmp_path, tokenizer, log):
  task = table(tmp_path / "t.csv", [*sentiment_rows(10), ("a", ""), ("b", "  ")])
  split = split_of(task, tokenizer)
  split.report()
  assert (task.labels, split.size) == (["Yes", "no"], 10)
  assert "target is empty: 2" in log.text
  with pytest.raises(UserError, match="no example with a target"):
    split_of(table(tmp_path / "u.csv", [("a", "")]), tokenizer)


def test_lost_text_is_counted_and_reported(tmp_path, tokenizer, log):
  task = table(tmp_path / "t.csv", [("good " * 9, "a"), ("bad 中", "b"), ("the", "c")])
  split = split_of(task, tokenizer, lengths=(6, 6))
  split.report()
  assert "1 of 3 examples are cut short" in log.text
  assert "cannot spell: 1 " in log.text
  cut = split.take(np.array([0])).inputs.values
  assert tokenizer.decode([cut], special_tokens=True) == ["good good good good good</s>"]


@pytest.mark.parametrize("labels", [["好", "坏"], ["a b", "a  b"], ["a</s>b", "a</s>c"]])
def test_labels_that_tokenise_alike_stay_apart(tokenizer, labels):
  first, second = tokenizer.encode(list(spell_labels(labels, tokenizer).values()))
  assert tuple(first[:2]) != tuple(second[:2])


def test_labels_that_differ_only_in_spelling_need_a_decision(tmp_path):
  rows = [*sentiment_rows(20), ("fine", "yes")]
  with pytest.raises(UserError, match="both 'Yes' and 'yes'"):
    table(tmp_path / "t.csv", rows)
  assert table(tmp_path / "t.csv", rows, target_kind="labels").labels == ["Yes", "no", "yes"]


def test_evaluation_labels_take_the_training_spelling(tmp_path, tokenizer, log):
  held_out = write_csv(tmp_path / "v.csv", [("text", "label"), ("a", "YES"), ("b", "maybe")])
  task = table(tmp_path / "t.csv", sentiment_rows(20), validation=held_out)
  assert split_of(task, tokenizer, "validation").answers() == [["Yes"], ["maybe"]]
  assert "training lacks, so they count as errors: maybe" in log.text
  write_csv(held_out, [("text", "label"), ("a", "1")])
  with pytest.raises(UserError, match="none of the training labels"):
    table(tmp_path / "t.csv", sentiment_rows(20), validation=held_out)


def test_a_changed_file_never_reads_a_stale_store(tmp_path, tokenizer, log):
  def text():
    task = data.table_task(path, ["text"], "label")
    return tokenizer.decode(split_of(task, tokenizer).take(np.array([0])).inputs)

  path = write_csv(tmp_path / "t.csv", [("text", "label"), ("abc", "x")])
  assert text() == text() == ["abc"]
  assert log.text.count("Tokenising") == 1
  stat = path.stat()
  write_csv(path, [("text", "label"), ("abd", "x")])
  os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
  assert text() == ["abd"]


def test_a_text_of_one_long_line_has_the_tokens_of_its_words(tmp_path, tokenizer):
  text = "the film was good " * 10_000
  (tmp_path / "t.txt").write_text(text)
  stored = split_of(data.text_task(str(tmp_path / "t.txt")), tokenizer, lengths=(64, 64)).stored[0]
  expected = tokenizer.encode([text], special_tokens=False).values
  np.testing.assert_array_equal(stored.tokens().inputs.values, expected)


def test_a_task_that_names_no_files_is_known_by_its_rows(tokenizer):
  class Rows:  # its repr and its attributes give no sign of a change
    def __iter__(self):
      return iter([data.Example([os.environ["ROW_TEXT"]], ["a"])])

  task = data.Task("own", lambda split: [data.Shard(Rows)])
  with pytest.MonkeyPatch.context() as patch:
    for text in ("first", "second"):
      patch.setenv("ROW_TEXT", text)
      assert tokenizer.decode(split_of(task, tokenizer).take(np.array([0])).inputs) == [text]
