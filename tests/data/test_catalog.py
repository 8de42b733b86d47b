import json

import pytest

from tlx import data
from tlx.core.errors import UserError

PAIR = 'index\tsentence1\tsentence2\tlabel\n0\tA "b.\tC d.\t'
QUESTION = {"question": "Who's it?", "answers": [{"text": "U.S."}, {"text": "them"}]}
SQUAD = {"data": [{"paragraphs": [{"context": "The U.S., alone.", "qas": [QUESTION]}]}]}
MNLI = "sentence1\tsentence2\tlabel1\tgold_label\nA.\tB.\tentailment\tneutral\n"

# A task's original files, and the text that T5 was trained on for them.
FORMATS = {
  "cola": ({"glue/CoLA/dev.tsv": "x\t0\t*\tA b."}, "cola sentence: A b.", ["unacceptable"]),
  "sst2": (
    {"glue/SST-2/dev.tsv": "sentence\tlabel\na b \t1\n"},
    "sst2 sentence: a b",
    ["positive"],
  ),
  "mrpc": (
    {"glue/MRPC/dev.tsv": '\ufeffQuality\t#1 String\t#2 String\n0\t" A\tB\n'},
    'mrpc sentence1: " A sentence2: B',
    ["not_equivalent"],
  ),
  "qqp": (
    {"glue/QQP/dev.tsv": "question1\tquestion2\tis_duplicate\nA?\tB?\t1\n"},
    "qqp question1: A? question2: B?",
    ["duplicate"],
  ),
  "stsb": (
    {"glue/STS-B/dev.tsv": "sentence1\tsentence2\tscore\nA\tB\t3.75\n"},
    "stsb sentence1: A sentence2: B",
    ["3.8"],
  ),
  "mnli": ({"glue/MNLI/dev_matched.tsv": MNLI}, "mnli hypothesis: B. premise: A.", ["neutral"]),
  "mnli_mismatched": (
    {"glue/MNLI/dev_mismatched.tsv": MNLI},
    "mnli hypothesis: B. premise: A.",
    ["neutral"],
  ),
  "qnli": (
    {"glue/QNLI/dev.tsv": "question\tsentence\tlabel\nA?\tB.\tentailment\n"},
    "qnli question: A? sentence: B.",
    ["entailment"],
  ),
  "rte": (
    {"glue/RTE/dev.tsv": PAIR + "not_entailment"},
    'rte sentence1: A "b. sentence2: C d.',
    ["not_entailment"],
  ),
  "wnli": (
    {"glue/WNLI/dev.tsv": PAIR + "1"},
    'wnli sentence1: A "b. sentence2: C d.',
    ["entailment"],
  ),
  "squad": (
    {"squad/dev-v1.1.json": json.dumps(SQUAD)},
    "question: Who ' s it ? context: The U . S . , alone .",
    ["U . S .", "them"],
  ),
  "wmt_en_ro": (
    {"wmt_en_ro/newsdev2016.en": "Yes.\n", "wmt_en_ro/newsdev2016.ro": "Da.\n"},
    "translate English to Romanian: Yes.",
    ["Da."],
  ),
  "cnn_dailymail": (
    {"cnn_dailymail/val.source": "Long.\n", "cnn_dailymail/val.target": "Short.\n"},
    "summarize: Long.",
    ["Short."],
  ),
  "scitldr": (
    {"scitldr/dev.jsonl": json.dumps({"source": ["A.\n", "B."], "target": ["C", "D"]})},
    "summarize: A. B.",
    ["C", "D"],
  ),
}


def texts(task, split):
  examples = [task.parse(row) for shard in task.source(split) for row in shard.read()]
  return [(task.template(example.texts), list(example.answers)) for example in examples]


@pytest.mark.parametrize("name", FORMATS)
def test_original_files_give_t5s_text(tmp_path, name):
  files, text, answers = FORMATS[name]
  for path, content in files.items():
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text(content, encoding="utf-8")
  assert texts(data.builtin(name, data_dir=tmp_path), "validation") == [(text, answers)]


@pytest.mark.parametrize(
  ("name", "count"),
  {
    "cola": 1043,
    "sst2": 872,
    "mrpc": 408,
    "stsb": 1500,
    "qnli": 5463,
    "rte": 277,
    "wnli": 71,
    "squad": 10570,
    "wmt_en_de": 3000,
    "multi30k_en_fr": 1014,
    "scitldr": 619,
    "boolq": 3270,
    "cb": 56,
    "copa": 100,
    "multirc": 4848,
    "superglue_rte": 277,
    "wic": 638,
    "wsc": 104,
    "mnli_subset": 1000,
    "qnli_subset": 1000,
    "qqp_subset": 1000,
  }.items(),
)
def test_real_validation_sets_have_their_published_sizes(data_dir, name, count):
  assert len(texts(data.builtin(name), "validation")) == count


def test_a_task_without_data_says_where_to_put_it(tmp_path):
  with pytest.raises(UserError, match=r"has no files in .* multi30k/train\.en"):
    data.builtin("multi30k_en_de", data_dir=tmp_path).source("train")
  with pytest.raises(UserError, match="Run `tfds build glue/sst2`"):
    data.builtin("sst2", data_dir=tmp_path).source("train")
  with pytest.raises(UserError, match="Did you mean 'sst2'"):
    data.builtin("sst-2")
