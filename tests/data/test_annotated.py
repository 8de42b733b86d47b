import gzip
import json

import pytest

from tlx.core.errors import UserError
from tlx.data import annotated, conll

SENTENCES = [
  (["#", "Ann", "#go", "2"], ["O", "B-PER", "O", "O"]),
  (["Oslo", '"', "é"], ["B-LOC", "O", "O"]),
]


def text(line="{word}\t{tag}", gap="\n\n", heading=""):
  blocks = [
    heading
    + "\n".join(
      line.format(n=n, word=w, tag=t) for n, (w, t) in enumerate(zip(*own, strict=True), 1)
    )
    for own in SENTENCES
  ]
  return gap.join(blocks)


@pytest.mark.parametrize(
  ("name", "content"),
  [
    ("a.conll", text()),
    ("a.txt", text("{word} {tag}") + "\n\n\n"),
    ("a.tsv", "\ufeff" + text(gap="\n\t\n").replace("\n", "\r\n")),
    ("a.train", "-DOCSTART- -X- -X- O\n\n" + text("{word} NN I-NP {tag} ")),
    ("a.iob2", text("{n}\t{word}\t{tag}\t-\tx", heading="# sent_id = 1\n# text = a b\n")),
    ("a.CONLL.gz", text("{word}   {tag}", heading="# a comment here\n")),
  ],
)
def test_conll_as_people_save_it_gives_the_same_sentences(tmp_path, name, content):
  (path := tmp_path / name).write_bytes(
    (gzip.compress if name.endswith("gz") else bytes)(content.encode())
  )
  assert [tuple(row[:2]) for _, row in annotated.read_rows(path, ())] == SENTENCES


def test_conllu_is_tagged_by_word_and_written_back_whole(tmp_path):
  lines = ["# text = au lit", "1-2\tau" + "\t_" * 8, "1\tà\t_\tADP\tP" + "\t_" * 5]
  lines += [
    "2\tle\t_\tDET\tD" + "\t_" * 5,
    "2.1\tx" + "\t_" * 8,
    "3\t10 000\t_\tNUM\tN" + "\t_" * 5,
  ]
  (path := tmp_path / "a.conllu").write_text(original := "\n".join(lines) + "\n")
  (sentence,) = conll.read(path)
  assert sentence[:2] == (["à", "le", "10 000"], ["ADP", "DET", "NUM"])
  assert next(conll.read(path, "XPOS")).tags == ["P", "D", "N"]
  retagged = conll.retagged(sentence, ["ADP", "X", "NUM"], conll.find_columns(path))
  assert retagged == original.replace("DET", "X")


@pytest.mark.parametrize(
  ("name", "content", "message"),
  [
    ("a.conll", text() + "\nlost", "Line 9 of .* has 1 columns"),
    ("a.tsv", "text\tlabel\nfine\t1\npoor\t0\n", "If it is a table, give --input"),
    ("a.conll", "\n\n", "has no words"),
    ("a.json", '{"data": [{"paragraphs": [{"qas": [{}]}]}]}', "not in SQuAD's format: KeyError"),
    ("a.json", '{"data": [{"paragraphs": []}]}', "has no questions"),
    ("a.json", '{"data": [{"paragraphs": [', "not in SQuAD's format"),
  ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, content, message):
  (tmp_path / name).write_text(content)
  with pytest.raises(UserError, match=message):
    list(annotated.read_rows(tmp_path / name, ()))


@pytest.mark.parametrize("indent", [None, 2])
def test_squad_2_keeps_ids_offsets_and_questions_with_no_answer(tmp_path, indent):
  questions = [
    {"id": "a", "question": "Who?", "answers": [{"text": "Bo", "answer_start": 3}]},
    {"id": "b", "question": "Why?", "answers": [], "is_impossible": True},
    {"id": "c", "question": "When?"},
  ]
  document = {"version": "v2.0", "data": [{"paragraphs": [{"context": "Bo Bo", "qas": questions}]}]}
  (path := tmp_path / "dev.json").write_text(json.dumps(document, indent=indent))
  shown, rows = zip(*annotated.read_rows(path, ()), strict=True)
  assert [each["id"] for each in shown] == ["a", "b", "c"]
  assert [(row.answers, row.start) for row in rows] == [(["Bo"], 3), ([""], None), ([], None)]
  assert next(annotated.read_rows(path, ["Question"]))[1].texts == ["Who?"]


@pytest.mark.parametrize(
  ("file", "sentences", "words"),
  [
    ("wnut17/wnut17train.conll", 3394, 62730),
    ("masakhaner_swa/dev.txt", 300, None),
    ("uner/en_ewt-ud-dev.iob2", 2001, None),
    ("ud/en_ewt-ud-dev.conllu.gz", 2001, 25147),
  ],
)
def test_published_files_have_their_published_counts(data_dir, file, sentences, words):
  found = list(conll.read(data_dir / file))
  assert len(found) == sentences
  assert words in (None, sum(len(each.tags) for each in found))
  assert 4 < len({tag for each in found for tag in each.tags}) < 20
