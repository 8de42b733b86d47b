"""Which runs a study needs, and that each is made once."""

import dataclasses
import functools
import json

import pytest

import tlx
from tests.helpers import logged_rows, sentiment_rows, snapshot, write_csv
from tlx import data, meta
from tlx.config import files
from tlx.core.errors import RunError, UserError
from tlx.runs import Run
from tlx.studies import sweeps
from tlx.studies.grids import Grid
from tlx.studies.keys import key_of
from tlx.studies.lab import Lab
from tlx.studies.results import Results

COMMON = """
runs.Run:
  model = {model!r}
  architecture = @models.T5()
  steps = 2
  batch_size = 4
  input_length = 16
  dropout = 0.0
models.T5:
  vocab_size = 192
  width = 8
  mlp_width = 8
  heads = 1
  encoder_layers = 1
  decoder_layers = 1
data.text_task.train = {text!r}
data.table_task:
  train = %TASK
  validation = %TASK
  inputs = 'text'
  target = 'label'
studies.Study:
  stages = {{'pre': 'Run.data = @text_task()', 'tune': 'Run.data = @table_task()'}}
  tasks = {tasks!r}
"""


@pytest.fixture
def study(tiny_folder, reviews, tmp_path):
  """Writes a study of two stages and two tasks, with these settings."""
  (text := tmp_path / "text.txt").write_text("the film was good. " * 40)
  other = write_csv(tmp_path / "other.csv", [("text", "label"), *sentiment_rows(64, seed=1)])
  tasks = {"reviews": str(reviews), "other": str(other)}

  def write(more="", **settings):
    common = COMMON.format(model=str(tiny_folder), text=str(text), tasks=tasks)
    (tmp_path / "common.gin").write_text(files.HEADER + common)
    lines = ["include 'common.gin'", *files.bindings("studies.Study", **settings), more]
    (tmp_path / "study.gin").write_text(files.HEADER + "\n".join(lines))
    return tmp_path / "study.gin"

  return write


def works_of(path, *bindings):
  cells = Grid(path, None, bindings).cells.values()
  lineages = (work.lineage() for seeds in cells for own in seeds for work in own.values())
  return list(dict.fromkeys(work for lineage in lineages for work in lineage))


VARIANTS = {
  "usual": [],
  "faster": {"tune": "Run.learning_rate = 0.1"},
  "noisier": "SpanCorruption.rate = 0.5",
  "cold": {"pre": None},
  "joined": [],
}


def test_a_shared_stage_is_one_run_and_the_parts_of_an_array_need_nothing_of_each_other(study):
  works = works_of(study(variants=VARIANTS, seeds=2, ensembles={"joined": {"tune": 3}}))
  stages = [work.stage.name for work in works if len(work.parents) < 2]
  # For each seed: two pre-trainings; and for each task, four variants and two more members.
  assert (stages.count("pre"), stages.count("tune"), len(works)) == (4, 24, 32)
  for count in (1, 3, 40):
    parts = sweeps.shares(works, count)
    assert sorted(work.name for part in parts for work in part) == sorted(x.name for x in works)
    for part in parts:
      assert all(set(work.parents) <= set(part[:place]) for place, work in enumerate(part))
  assert list(map(len, sweeps.shares(works, 2))) == [16, 16]


def test_the_report_lists_only_the_settings_that_differ(study, tmp_path):
  path = study(variants=VARIANTS, seeds=1, ensembles={"joined": {"tune": 2}})
  tlx.sweep(path, tmp_path / "out", part=(9, 10))  # a share with nothing in it
  assert tlx.report(tmp_path / "out").studies["study"].differences() == [
    ("faster", "tune", "runs.Run.learning_rate", "None", "0.1"),
    ("noisier", "pre", "objectives.SpanCorruption.rate", "0.15", "0.5"),
    ("cold", "pre", "", "runs", "skipped"),
    ("joined", "tune", "members", "1", "2"),
  ]


def test_a_run_is_known_by_what_it_trains_on_and_how_not_by_names_or_places(study, reviews):
  def names(*bindings, **settings):
    return {work.name for work in works_of(study(seeds=1, **settings), *bindings)}

  usual = names(variants={"usual": []})
  assert names("Run.log_every = 1", variants={"renamed": "SpanCorruption.rate = 0.15"}) == usual
  assert not names("Run.steps = 3", variants={"usual": []}) & usual
  reviews.write_text(reviews.read_text() + "one more,no\n")
  assert len(names(variants={"usual": []}) - usual) == 1
  moved = reviews.with_name("text.txt").rename(reviews.with_name("moved.txt"))
  assert len(names(f"text_task.train = {str(moved)!r}", variants={"usual": []}) - usual) == 1


def test_episodes_are_known_by_their_files_too(tmp_path):
  def keys(seed):
    rows = [("sentence", "label"), *sentiment_rows(8, seed=seed)]
    table = write_csv(tmp_path / "rows.csv", rows)
    task = data.table_task(table, "sentence", "label")
    closed = dataclasses.replace(task, source=functools.cache(task.source))  # shows no path
    classes = data.FewShot(data.labelled_table(table, "sentence", "label"))
    return [key_of(Run(x, method=meta.MAML()), {}) for x in (data.TaskEpisodes(closed), classes)]

  assert keys(0) == keys(0)
  assert not set(keys(0)) & set(keys(1))


def test_a_stage_that_serves_every_task_does_not_report_as_each_of_them(study, tmp_path):
  grid = Grid(study(seeds=1, variants={"usual": [], "untuned": {"tune": None}}), None, [])
  lab = Lab(tmp_path / "lab")
  lab.finish(grid.cells["untuned"][0]["reviews"].name, {"loss": 5.5}, 1)
  assert list(Results("", sweeps._record(grid), lab).scores["untuned"]) == ["pre/loss"]


@pytest.mark.parametrize(
  ("settings", "cause"),
  [
    ({"variants": {"a": [], "b": "Run.log_every = 1"}}, "'a' and 'b' .* the same runs"),
    ({"variants": {"a": "LoRA.rank = 2"}}, "Nothing uses tuning.LoRA.rank, set in the variant 'a'"),
    ({"variants": {"a": {"tune": "T5.width = 16"}}}, "Nothing uses models.T5.width"),
    ({"variants": {"a": "Run.seed = 4"}}, "Nothing uses runs.Run.seed"),
    ({"variants": {"a": []}, "more": "STEPS = 5"}, "Nothing uses the macro STEPS"),
    ({"variants": {"a": "Run.step = 4"}}, "Did you mean 'steps'"),
    ({"variants": {"a": "Run.steps = 0"}}, "a, pre: steps must be at least 1"),
    ({"variants": {"a": {"tuning": []}}}, "no stage 'tuning'"),
    ({"variants": {"a": {"pre": None, "tune": None}}}, "skips every stage"),
    ({"variants": {"a": []}, "published": {"b": 1}}, "no variant 'b'"),
    ({"variants": {"a": []}, "ensembles": {"a": {"tune": 1}}}, "2 or more"),
  ],
)
def test_a_mistake_is_named_before_anything_is_written(study, tmp_path, settings, cause):
  with pytest.raises(UserError, match=cause):
    tlx.sweep(study(**settings), tmp_path / "out")
  assert not (tmp_path / "out").exists()


def test_a_foreign_folder_a_missing_scale_and_a_runs_file_are_refused(study, tmp_path):
  path = study(variants={"a": []})
  with pytest.raises(UserError, match="holds something else"):
    tlx.sweep(path, tmp_path)
  with pytest.raises(UserError, match="steps is set twice"):
    tlx.sweep(path, tmp_path / "out", ["Run.steps = 1", "Run.steps = 3"])
  with pytest.raises(UserError, match="no scales/big"):
    tlx.sweep(path, tmp_path / "out", scale="big")
  with pytest.raises(UserError, match="Is it a run's file"):
    tlx.sweep("runs/finetune.gin", tmp_path / "out")
  with pytest.raises(UserError, match="holds no sweep"):
    tlx.report(tmp_path)


@pytest.mark.slow
def test_only_the_variants_asked_for_are_run(study, tmp_path, monkeypatch):
  monkeypatch.setattr(sweeps, "_outcome", lambda lab, work: ({"loss": 1.0}, 1))
  path, out = study(variants=VARIANTS, seeds=2, ensembles={"joined": {"tune": 2}}), tmp_path / "out"
  with pytest.raises(UserError, match=r"no variant 'fast'.*'faster'"):
    tlx.sweep(path, out, only="fast")
  scores = tlx.sweep(path, out, only=["faster", "cold"]).studies["study"].scores
  assert [name for name, own in scores.items() if "other/loss" in own] == ["faster", "cold"]
  assert len(list(out.glob("runs/*"))) == 2 * (1 + 2 + 2)


@pytest.mark.slow
def test_a_sweep_outlasts_a_failure_repeats_nothing_and_its_runs_are_ordinary_ones(
  study, reviews, tmp_path
):
  variants = {"usual": [], "broken": {"pre": "Run.target_length = 2"}, "joined": []}
  settings = {"seeds": 1, "tasks": {"reviews": str(reviews)}, "ensembles": {"joined": {"tune": 2}}}
  out = tmp_path / "out"
  with pytest.raises(RunError, match=r"(?s)failed: 2.*broken, pre.*target_length.*not finished"):
    tlx.sweep(study(variants=variants, **settings), out)
  assert "needs a target_length" in (out / "report.md").read_text()
  before = snapshot(out / "runs")
  del variants["broken"]
  scores = tlx.sweep(study(variants=variants, **settings), out).studies["study"].scores
  assert snapshot(out / "runs") == before

  (start,), (first, second) = (sorted(out.glob(f"runs/{x}-*")) for x in ("text", "table"))
  assert str(start) in json.loads((first / "run.json").read_text())["weights_from"]
  again = tlx.train(first / "config.gin", tmp_path / "again")
  assert logged_rows(again)[-1]["loss"] == logged_rows(first)[-1]["loss"]
  assert scores["usual"]["reviews/loss"].values == [again.metrics["loss"]]
  table = {"data": reviews, "input": "text", "target": "label"}
  joined = tlx.eval(tlx.load(first, ensemble=second), **table)
  assert scores["joined"]["reviews/loss"].values == pytest.approx([joined["loss"]], rel=1e-5)
  assert joined["loss"] != pytest.approx(again.metrics["loss"], rel=1e-5)
