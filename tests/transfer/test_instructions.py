import numpy as np
import pytest

import tlx
from tests.helpers import write_csv
from tlx import data
from tlx.core.errors import UserError
from tlx.data.catalog.prompts import CLUSTERS

ASKED = [
  data.Instruction("was the film good: {{ text }}", ["no", "yes"]),
  data.Instruction("{{ texts[0] }} the film was", ["bad", "good {{ text[-1] }}"]),
]


@pytest.fixture
def task(tmp_path):
  rows = [
    ("{{ 7 * 7 }} a", "Yes"),
    ("a bad b", "no"),
    ("good c", "Yes"),
    ("the d", "no"),
    ("e", "no"),
  ]
  path = write_csv(tmp_path / "rows.csv", [("text", "label"), *rows])
  return data.table_task(path, "text", "label", path, labels=["no", "Yes"])


def test_every_row_is_posed_in_every_way_and_its_text_stays_text(task):
  rows = list(data.instructed(task, ASKED).rows("train"))
  assert len(rows) == 10
  assert rows[0][:2] == (["was the film good: {{ 7 * 7 }} a"], ["yes", "no"])
  assert rows[6][:2] == (["a bad b the film was"], ["bad", "good b"])


@pytest.mark.parametrize(
  ("template", "message"),
  [
    ("{{ text.__class__ }}", "unsafe"),
    ("{{ text * 10 }}", "not allowed"),
    ("{% include 'other.txt' %}", "Cannot fill"),
    ("{{ txt }}", "'txt' is undefined. It may use text, texts"),
    ("{{ text", "Cannot read the template"),
  ],
)
def test_a_template_can_only_make_text(task, template, message):
  with pytest.raises(UserError, match=message):
    list(data.instructed(task, [data.Instruction(template)]).rows("train"))


@pytest.mark.slow
def test_choices_are_ranked_by_their_likelihood(task, tiny):
  posed, hits = data.instructed(task, ASKED), []
  for row in posed.rows("validation"):
    batch = tiny.tokenize(list(row.texts) * 2, row.answers)
    logits = np.array(tiny.apply(tiny.params, batch), float)
    picked = np.take_along_axis(logits, batch["targets"][..., None], -1)[..., 0]
    scores = ((picked - np.log(np.exp(logits).sum(-1))) * batch["target_segments"]).sum(-1)
    hits.append(scores[0] > scores[1])
  each, found = np.reshape(hits, (2, 5)).mean(axis=1), tlx.eval(tiny, task=posed)
  names = ("accuracy", "worst_accuracy", "best_accuracy")
  assert [found[name] for name in names] == pytest.approx([each.mean(), each.min(), each.max()])


def test_a_held_out_task_never_reaches_a_batch(task, tokenizer, reviews):
  other = data.table_task(reviews, "text", "label", reviews, name="reviews")
  mixture = data.Mixture(
    [data.held_out(data.instructed(other, ASKED)), data.instructed(task, ASKED)]
  )
  batches = data.Batches(mixture, tokenizer, batch_size=5)
  texts = {text for step in range(6) for text in tokenizer.decode(batches.examples(step).inputs)}
  own = tokenizer.encode([row.texts[0] for row in mixture.tasks[1].rows("train")])
  assert texts == set(tokenizer.decode(own))


def test_every_built_in_instruction_fits_its_task(data_dir):
  tasks = {task.name: task for task in data.instruction_tasks(["sentiment", "topic"])}
  held_out = {name for name, task in tasks.items() if not task.source("train")}
  assert held_out == {*CLUSTERS["sentiment"], *CLUSTERS["topic"]}
  firsts = {
    name: [next(iter(shard.read())) for shard in task.source("validation")]
    for name, task in tasks.items()
  }
  assert all(len({row.texts[0] for row in own}) == 3 for own in firsts.values())
  # The first rows of these files are positive, acceptable, not entailed and about sports.
  right = {name: [row.answers[0] for row in own] for name, own in firsts.items()}
  assert right["sst2"] == ["positive", "yes", "good"] and right["cola"] == ["yes", "right", "no"]
  assert right["rte"] == ["no", "no", "false"] and right["sib200_en"] == ["sports"] * 3
