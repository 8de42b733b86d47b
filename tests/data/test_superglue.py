import json

import pytest

from tests.data.test_catalog import texts
from tests.data.test_corpora import write
from tlx import data
from tlx.core.errors import UserError
from tlx.evaluation.evaluators import head_metrics, measure
from tlx.runs import posing


def wsc(text, place, pronoun, candidate, label):
  spans = {"span1_index": 0, "span1_text": candidate, "span2_index": place, "span2_text": pronoun}
  return {"text": text, "target": spans, "label": label}


NLI = {"premise": "P.", "hypothesis": "H"}
ANSWERS = [{"text": "Ann", "label": 1}, {"text": "Bo", "label": 0}]
STORY = {
  "text": "<b>Sent 1: </b>Ann ran.<br>So.",
  "questions": [{"question": "Who?", "answers": ANSWERS, "idx": 7}],
}
NEWS = {
  "text": "Bo met Ann.\n@highlight\nBo left\n@highlight\nRain",
  "entities": [{"start": 0, "end": 1}, {"start": 7, "end": 9}, {"start": 23, "end": 24}],
}
QUERY = {"query": "@placeholder met.", "answers": [{"text": "Bo"}, {"text": "Ann"}, {"text": "Bo"}]}
RECORD = "record query: @placeholder met. entities: Ann, Bo passage: Bo met Ann. Bo left. Rain"

# A task's folder and rows, and the text that T5 was trained on for them.
FORMATS = {
  "boolq": (
    "BoolQ",
    [{"question": "is it", "passage": "It is.", "label": True}],
    [("boolq passage: It is. question: is it", ["True"])],
  ),
  "cb": ("CB", [NLI | {"label": "neutral"}], [("cb hypothesis: H premise: P.", ["neutral"])]),
  "copa": (
    "COPA",
    [{"premise": "P.", "choice1": "A.", "choice2": "B.", "question": "cause", "label": 0}],
    [("copa choice1: A. choice2: B. premise: P. question: cause", ["choice1"])],
  ),
  "multirc": (
    "MultiRC",
    [{"idx": 3, "passage": STORY}],
    [
      ("multirc question: Who? answer: Ann paragraph: Sent 1: Ann ran. So.", ["True", "3/7"]),
      ("multirc question: Who? answer: Bo paragraph: Sent 1: Ann ran. So.", ["False", "3/7"]),
    ],
  ),
  "record": ("ReCoRD", [{"passage": NEWS, "qas": [QUERY]}], [(RECORD, ["Ann", "Bo"])]),
  "superglue_rte": (
    "RTE",
    [NLI | {"label": "not_entailment"}, NLI],
    [("rte hypothesis: H premise: P.", ["not_entailment"]), ("rte hypothesis: H premise: P.", [])],
  ),
  "wic": (
    "WiC",
    [{"word": "run", "sentence1": "I ran.", "sentence2": "A run.", "label": False}],
    [("wic sentence1: I ran. sentence2: A run. word: run", ["False"])],
  ),
  "wsc": (
    "WSC",
    [
      wsc('He hit him . "Good for him," he said. ', 6, "him", "He", False),
      wsc("Put it in the safe to use it , then.", 6, "it", "The safe", True),  # one word amiss
    ],
    [
      ('wsc: He hit him . "Good for *him* ," he said.', ["He", "False"]),
      ("wsc: Put it in the safe to use *it* , then.", ["the safe", "True"]),
    ],
  ),
}


def task_of(name, root, rows=None):
  folder, usual, _ = FORMATS[name]
  for stem in ("train", "val"):
    write(root, f"superglue/{folder}/{stem}.jsonl", "\n".join(map(json.dumps, rows or usual)))
  return data.builtin(name, data_dir=root)


@pytest.mark.parametrize("name", FORMATS)
def test_original_files_give_t5s_text(tmp_path, name):
  assert texts(task_of(name, tmp_path), "validation") == FORMATS[name][2]


def test_wsc_trains_on_true_rows_and_record_on_each_answer(tmp_path):
  assert texts(task_of("wsc", tmp_path), "train") == FORMATS["wsc"][2][1:]
  assert texts(task_of("record", tmp_path), "train") == [(RECORD, ["Ann"]), (RECORD, ["Bo"])]


@pytest.mark.parametrize(
  ("name", "kind", "inputs", "answers"),
  [
    ("cb", "classify", ["P.", "H"], ["neutral"]),
    ("copa", "choose", ["P.", "cause", "A.", "B."], ["0"]),
    ("multirc", "classify", ["Sent 1: Ann ran. So.", "Who?", "Ann"], ["True", "3/7"]),
    ("record", "qa", ["@placeholder met.", "Bo met Ann. Bo left. Rain"], ["Ann", "Bo"]),
    ("wsc", "classify", ['He hit him . "Good for *him* ," he said.', "He"], ["False"]),
  ],
)
def test_a_head_reads_every_row_in_its_own_way(tmp_path, name, kind, inputs, answers):
  task = posing.for_head(task_of(name, tmp_path), kind)
  assert (task.head, next(task.rows("train"))) == (kind, data.Example(inputs, answers))
  if name == "wsc":
    chosen = head_metrics(task, data.formats.FORMATS[kind](labels=task.labels))
    assert measure(chosen, [answers], answers) == {"accuracy": 1}


@pytest.mark.parametrize(
  ("row", "cause"),
  [
    ({"premise": "P."}, "it lacks 'hypothesis'"),
    (NLI | {"label": "maybe"}, "the label 'maybe' is none of"),
    (NLI | {"premise": None}, "None is not text"),
  ],
)
def test_a_wrong_row_is_named(tmp_path, row, cause):
  with pytest.raises(UserError, match=f"Row 2 of .*val.jsonl must be .* but {cause}"):
    texts(task_of("cb", tmp_path, [NLI, row]), "validation")


@pytest.mark.parametrize(
  ("name", "label", "text", "answer"),
  [
    ("mnli", "neutral", "mnli hypothesis: B premise: A", "neutral"),
    ("qnli", "not_entailment", "qnli question: A sentence: B", "not_entailment"),
    ("qqp", "1", "qqp question1: A question2: B", "duplicate"),
  ],
)
def test_glues_subsets_have_the_whole_tasks_text(tmp_path, name, label, text, answer):
  rows = {"0": {"text_a": "A", "text_b": "B", "label": label}}
  write(tmp_path, f"glue_subsets/{name.upper()}/train.json.gz", json.dumps(rows))
  assert texts(data.builtin(f"{name}_subset", data_dir=tmp_path), "train") == [(text, [answer])]
