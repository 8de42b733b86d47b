import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import tlx
from tests.helpers import logged_rows, write_csv
from tlx import continual, data, models, tuning
from tlx.core import selectors
from tlx.core.errors import UserError
from tlx.runs import Run, in_folder
from tlx.runs.folder import RunFolder
from tlx.runs.kinds import make_job

CENTRES = np.random.default_rng(0).normal(0, 2, (6, 5))


def blobs(count, seed):
  labels = np.arange(count) % 6
  return (CENTRES[labels] + np.random.default_rng(seed).normal(0, 0.3, (count, 5))).astype(
    "f"
  ), labels


def arrays(strategies=None, setting="class", train=None, **settings):
  examples = data.labelled_arrays(train or blobs(120, 1), blobs(60, 2))
  sequence = data.TaskSequence(data.by_classes(examples, 2, setting == "domain"), setting)
  own = {"steps": 30, "batch_size": 12, "learning_rate": 0.05, "dtype": "float32"} | settings
  return Run(sequence, network=models.Perceptron((16,)), continual=strategies, **own)


def saved(folder, job, step=None):
  checkpoints = RunFolder(folder).checkpoints()
  state = checkpoints.restore(step or checkpoints.steps()[-1], job.abstract_state)
  return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state)], state


def matrix(result):
  return np.array(json.loads(Path(result, "continual.json").read_text())["matrix"])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
  return tlx.train(arrays(), tmp_path_factory.mktemp("plain") / "run")


def test_plain_fine_tuning_forgets_and_the_reports_say_so(plain):
  scores = matrix(plain)
  assert np.diagonal(scores).tolist() == [1, 1, 1] and not np.triu(scores, 1).any()
  assert plain.metrics["accuracy"] == pytest.approx(scores[-1].mean())
  assert plain.metrics["forgetting"] > 0.4
  rows = {row["step"]: row for row in logged_rows(plain)}
  assert rows[60]["eval/task_1/accuracy"] == pytest.approx(scores[1, 0])
  assert rows[10]["learning_rate"] == rows[40]["learning_rate"] > rows[30]["learning_rate"]
  assert Path(plain, "continual.png").read_bytes().startswith(b"\x89PNG")


def test_no_task_is_told_in_the_class_setting(plain):
  """The saved model, which is given nothing but inputs, scores the same."""
  inputs, labels = blobs(60, 2)
  is_right = np.array(tlx.load(plain).predict(inputs)) == labels.astype(str)
  np.testing.assert_allclose(
    matrix(plain)[-1], [is_right[labels // 2 == n].mean() for n in range(3)]
  )
  job = make_job(arrays())
  assert [job.choices(task, 1).tolist() for task in range(3)] == [[True] * 4 + [False] * 2] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
  "strategy",
  [continual.Rehearsal(8), continual.Joint(), continual.KeyValueMemory(64), continual.OwnClasses()],
  ids=lambda each: type(each).__name__,
)
def test_strategies_that_keep_classes(strategy, plain, tmp_path):
  result, (inputs, labels) = tlx.train(arrays(strategy), tmp_path), blobs(60, 2)
  assert result.metrics["accuracy"] > plain.metrics["accuracy"] + 0.15
  found = np.mean(np.array(tlx.load(result).predict(inputs)) == labels.astype(str))
  assert found == pytest.approx(result.metrics["accuracy"])


@pytest.mark.slow
@pytest.mark.parametrize(
  "strategy",
  [continual.EWC(1e6), continual.MAS(), continual.LwF(9.0), continual.LUCIR(), continual.PODNet()],
  ids=lambda each: type(each).__name__,
)
def test_each_term_acts_from_the_second_task_and_holds_the_model(strategy, plain, tmp_path):
  result = tlx.train(arrays(strategy, keep_checkpoints=3), tmp_path)
  name, rows = type(strategy).__name__.lower(), logged_rows(result)
  assert [row[name] > 0 for row in rows] == [row["step"] > 30 for row in rows]
  assert [row["loss"] for row in rows[:4]] == pytest.approx(
    [r["loss"] for r in logged_rows(plain)[:4]], rel=1e-3
  )
  job, first = make_job(arrays(strategy)), blobs(60, 2)[0][np.arange(60) % 6 < 2]
  before = job.course.job.model(saved(result, job, 30)[1].trainable, job.exact).features(first)
  drift = [np.abs(tlx.load(each).features(first) - before).mean() for each in (result, plain)]
  assert drift[0] < drift[1]


@pytest.mark.parametrize("frozen", [None, "layer_1/*"])
def test_copies_of_the_weights_leave_the_rest_of_the_state_whole(frozen):
  """On a GPU, XLA mixes up a program's outputs if one comes twice and its inputs are donated."""
  network, strategies = models.Perceptron((5, 5, 5)), [continual.LwF(), continual.LUCIR()]
  job = make_job(dataclasses.replace(arrays(strategies), network=network, frozen=frozen))
  state, _ = jax.jit(job.learner.step)(job.first_state(), job.batch(0), jax.random.key(0))
  before = jax.tree.map(np.array, state)
  after, _ = job._reach(state)
  for name in ("lwf", "lucir"):
    np.testing.assert_equal(jax.device_get(after.frozen["continual"][name]), before.trainable)
  kept = [jax.tree.leaves([each.trainable, each.optimizer]) for each in (after, before)]
  np.testing.assert_equal(*jax.device_get(kept))


def test_the_untrained_model_is_scored_among_the_classes_that_have_come_before():
  tasks = data.permuted(data.labelled_arrays(blobs(60, 1), blobs(60, 2)), 2)
  jobs = (
    make_job(dataclasses.replace(arrays(), data=data.TaskSequence(tasks, setting)))
    for setting in ("class", "domain")
  )
  first, second = (job.scores(job.first_state().params)[0] for job in jobs)
  assert first.tolist() == second.tolist() and first.sum() > 0


def test_the_fisher_does_not_depend_on_the_batch_size():
  found = []
  for settings in ({"batch_size": 4}, {"batch_size": 12, "microbatches": 3}):
    job = make_job(arrays(continual.EWC(examples=9), **settings))
    loop = job.with_milestones(in_folder.make_loop(job, None, None))
    found.append(loop.reach(job.first_state())[0].frozen)
  leaves = [selectors.flatten(each["continual"]["ewc"]["importance"]) for each in found]
  assert np.abs(leaves[0]["layer_0/kernel"]).max() > 0
  jax.tree.map(np.testing.assert_array_equal, *leaves)


@pytest.fixture(scope="module", params=["weights", "memory"])
def with_everything(request, tmp_path_factory):
  kept = [continual.EWC(examples=8), continual.LwF()]
  kept = kept if request.param == "weights" else [continual.KeyValueMemory(16)]
  run = arrays([*kept, continual.Rehearsal(6)], checkpoint_every=20, keep_checkpoints=9)
  return run, tlx.train(run, tmp_path_factory.mktemp("whole") / "run")


@pytest.mark.slow
@pytest.mark.parametrize("killed_at", [40, 50], ids=["between", "within"])
def test_a_killed_run_resumes_exactly(with_everything, killed_at, tmp_path):
  def kill(step, model):
    if step == killed_at:
      raise KeyboardInterrupt

  run, whole = with_everything
  with pytest.raises(KeyboardInterrupt):
    tlx.train(run, tmp_path, callbacks=[kill])
  assert RunFolder(tmp_path).checkpoints().steps()[-1] == killed_at - 10
  assert tlx.train(run, tmp_path).metrics == whole.metrics
  job = make_job(run)
  assert saved(tmp_path, job)[0] == saved(whole, job)[0]


def test_a_later_task_changes_nothing_before_its_turn(with_everything, tmp_path):
  (run, whole), (inputs, labels) = with_everything, blobs(120, 1)
  changed = arrays(train=(np.where(labels[:, None] >= 4, -inputs, inputs), labels))
  other, job = tlx.train(run, tmp_path, data=changed.data), make_job(run)
  assert saved(other, job, 60)[0] == saved(whole, job, 60)[0]
  assert saved(other, job, 80)[0] != saved(whole, job, 80)[0]
  with pytest.raises(UserError, match="other settings or data"):
    tlx.train(run, tmp_path)


def test_where_the_task_is_told_each_has_its_own_file(tmp_path):
  result, (inputs, labels) = tlx.train(arrays(setting="task"), tmp_path / "run"), blobs(60, 2)
  with pytest.raises(UserError, match=r"tasks/task_1\.safetensors"):
    tlx.load(result)
  model = tlx.load((tmp_path / "run").rename(tmp_path / "moved") / "tasks/task_2.safetensors")
  assert model.usage.labels == ("2", "3")
  is_right = np.array(model.predict(inputs)) == labels.astype(str)
  assert is_right[labels // 2 == 1].mean() == result.metrics["task_2/accuracy"]


@pytest.fixture
def tables(tmp_path):
  def task(name, words):
    rows = [(f"the film {n} was {word}", f"{word}!") for n in range(12) for word in words]
    path = write_csv(tmp_path / f"{name}.csv", [("text", "label"), *rows])
    return data.table_task(path, "text", "label", path, name=name)

  return [task("moods", ["good", "bad"]), task("answers", ["yes", "no"])]


@pytest.mark.slow
def test_one_adapter_a_task_forgets_nothing(shallow, tables, tmp_path):
  rows = [(n, word, word) for n in range(12) for word in ("yes", "no")]
  pairs = write_csv(tmp_path / "pairs.csv", [("a", "b", "label"), *rows])
  tables[1] = data.table_task(pairs, ["a", "b"], "label", pairs, name="pairs")
  run = Run(data.TaskSequence(tables, "task"), str(shallow("bert")), tuner=tuning.LoRA(2))
  result = tlx.train(
    run,
    tmp_path / "run",
    continual=continual.OwnWeights(),
    steps=30,
    batch_size=8,
    learning_rate=0.01,
    dropout=0.0,
  )
  assert result.metrics["forgetting"] == 0 and result.metrics["accuracy"] == 1
  assert tlx.predict(result.folder / "tasks/moods.safetensors", ["the film 1 was bad"]) == ["bad!"]
  assert tlx.predict(result.folder / "tasks/pairs.safetensors", [("1", "no")]) == ["no"]


@pytest.mark.slow
@pytest.mark.parametrize(
  "settings",
  [
    {"continual": continual.OwnClasses(), "tuner": tuning.PromptPool(2, size=4, top=2)},
    {"continual": [continual.KeyValueMemory(32), continual.PODNet()], "tuner": tuning.LoRA(2)},
  ],
  ids=["l2p", "memory"],
)
def test_a_text_classifier_is_scored_as_its_adapter_answers(settings, shallow, tables, tmp_path):
  run = Run(data.TaskSequence(tables), str(shallow("distilbert")), steps=6, batch_size=8)
  result = tlx.train(run, tmp_path / "run", mean_pooled=True, **settings)
  found = tlx.eval(result.folder / "adapter.safetensors", task=data.joined(tables))
  assert found["accuracy"] == pytest.approx(result.metrics["accuracy"])


@pytest.mark.slow
def test_tasks_whose_answers_are_written(shallow, tables, tmp_path):
  strategies = [continual.EWC(examples=4), continual.LwF(), continual.Rehearsal(4)]
  run = Run(data.TaskSequence(tables, metric="loss"), str(shallow("t5")), head="generate", steps=3)
  result = tlx.train(run, tmp_path / "run", continual=strategies, batch_size=4)
  assert logged_rows(result)[-1]["ewc"] > 0 and logged_rows(result)[-1]["lwf"] > 0
  assert tlx.eval(result, task=tables[0])["loss"] == pytest.approx(
    result.metrics["moods/loss"], rel=1e-4
  )
  with pytest.raises(UserError, match="told each task by its prefix"):
    make_job(dataclasses.replace(run, data=data.TaskSequence(tables, "class")))


@pytest.mark.slow
def test_lora_maml_and_ewc_from_a_gin_file(shallow, data_dir, tmp_path):
  settings = {"model": str(shallow("t5")), "steps": 2, "eval_examples": 2, "log_every": 1}
  smaller = [
    "EWC.examples = 2",
    "InnerLoop.steps = 1",
    "Run.input_length = 24",
    "Run.dropout = 0.0",
  ]
  smaller += ["Run.batch_size = 1", "TaskEpisodes.shots = 1", "TaskEpisodes.queries = 1"]
  result = tlx.train("runs/continual_maml.gin", tmp_path, smaller, **settings)
  assert [row["ewc"] > 0 for row in logged_rows(result)] == [False, False, False, True]
  assert tlx.inspect(tmp_path / "config.gin").steps == 4
  assert "'travel'" in (tmp_path / "config.gin").read_text().partition("'banking'")[0]
  assert any("lora_a" in path for path in tlx.load(result).blueprint.tuned)


@pytest.mark.parametrize(
  ("make", "message"),
  [
    (lambda: arrays(continual.OwnWeights()), "must be told the task"),
    (lambda: arrays([continual.Joint(), continual.Rehearsal()]), "same job"),
    (lambda: arrays([continual.LwF(), continual.KeyValueMemory()]), "KeyValueMemory replaces"),
    (lambda: arrays([continual.EWC(), continual.EWC(2.0)]), "twice"),
    (lambda: arrays(keep_best="accuracy", eval_every=2), "does not apply to a sequence"),
    (
      lambda: dataclasses.replace(arrays(), data=data.TaskSequence(arrays().data.tasks, "domain")),
      "renumber",
    ),
    (
      lambda: dataclasses.replace(
        arrays(), data=data.TaskSequence(arrays().data.tasks, split="test")
      ),
      "no test split",
    ),
    (lambda: dataclasses.replace(arrays(), network=models.ConvNet()), "over its batch"),
    (lambda: data.TaskSequence({"../a": arrays().data.first, "b": arrays().data.first}), "Rename"),
  ],
)
def test_mistakes_are_named(make, message):
  with pytest.raises(UserError, match=message):
    make_job(make())
