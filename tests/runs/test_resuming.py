import os
import shutil

import pytest

import tlx
from tests.helpers import logged_rows, sentiment_rows, snapshot, weights, write_csv
from tlx.core.errors import RunError, UserError


class Interrupted(Exception):
  pass


def stop_at(last):
  def callback(step, model):
    if step >= last:
      raise Interrupted

  return [callback]


@pytest.fixture(scope="module")
def made_once():
  return {}


@pytest.fixture
def interrupted(finetune, made_once, tmp_path):
  """A run of 12 steps that stopped at 10, with checkpoints at 4 and 8."""
  if "interrupted" not in made_once:
    with pytest.raises(Interrupted):
      finetune("interrupted", steps=12, checkpoint_every=4, callbacks=stop_at(10))
    made_once["interrupted"] = tmp_path / "interrupted"
  return shutil.copytree(made_once["interrupted"], tmp_path / "run")


@pytest.fixture
def whole(finetune, made_once):
  if "whole" not in made_once:
    made_once["whole"] = finetune("whole", steps=12, checkpoint_every=4)
  return made_once["whole"]


def test_a_resumed_run_equals_an_uninterrupted_one(finetune, interrupted, whole, log):
  resumed = finetune(steps=12, checkpoint_every=4)
  assert "from step 8" in log.text
  assert weights(resumed) == weights(whole)
  for name in ("step", "loss", "tokens"):
    assert [row[name] for row in logged_rows(resumed)] == [row[name] for row in logged_rows(whole)]
  assert sorted(path.name for path in (interrupted / "checkpoints").iterdir()) == ["12", "8"]


def flip_a_bit(path):
  content = bytearray(path.read_bytes())
  content[len(content) // 2] ^= 1
  path.write_bytes(content)


def largest(folder):
  return max((path for path in folder.rglob("*") if path.is_file()), key=lambda p: p.stat().st_size)


@pytest.mark.slow
@pytest.mark.parametrize(
  "damage",
  [
    lambda folder: flip_a_bit(largest(folder / "params")),
    lambda folder: os.truncate(largest(folder / "rest"), 100),
    lambda folder: flip_a_bit(folder / "checksums.json"),
    lambda folder: (folder / "progress.json").unlink(),
  ],
)
def test_a_damaged_checkpoint_is_set_aside(finetune, interrupted, whole, log, damage):
  damage(interrupted / "checkpoints/8")
  assert weights(finetune(steps=12)) == weights(whole)
  assert "Checkpoint 8 is damaged" in log.text
  assert "from step 4" in log.text
  assert list(interrupted.glob("checkpoints/8.damaged*/params"))


def test_damaged_weights_are_not_loaded_for_use(interrupted):
  flip_a_bit(largest(interrupted / "checkpoints/8/params"))
  with pytest.raises(UserError, match=r"Checkpoint 8 .* is damaged"):
    tlx.load(interrupted)


def test_a_failed_save_is_loud_and_keeps_the_old_checkpoints(finetune, interrupted, monkeypatch):
  def full_disk(path):
    if "params" in path.parts:
      raise OSError(28, "No space left on device")

  monkeypatch.setattr("tlx.core.paths.flush", full_disk)
  with pytest.raises(RunError, match="No space left"):
    finetune(steps=12, keep_checkpoints=1)
  assert {"4", "8"} <= {path.name for path in (interrupted / "checkpoints").iterdir()}


def test_changed_settings_or_data_never_resume(finetune, interrupted, reviews, tmp_path):
  before = snapshot(interrupted)
  other = write_csv(tmp_path / "other.csv", [("text", "label"), *sentiment_rows(64, seed=1)])
  for change, message in [
    ({"learning_rate": 0.5}, "learning_rate was 0.003 and is now 0.5"),
    ({"seed": 1}, "seed was 0"),
    ({"bindings": ["adafactor.clip_rms = 0.5"]}, "optimizer/clip_rms was 1"),
    ({"train": other}, "data/table/tokens was"),
    ({"from_scratch": True}, "weights was"),
    ({"steps": 11}, "a run of 12 steps"),
  ]:
    with pytest.raises(UserError, match=message):
      finetune(**{"steps": 12} | change)
  assert snapshot(interrupted) == before


@pytest.mark.slow
def test_a_run_may_go_further_with_other_logging_from_a_moved_file(finetune, reviews, tmp_path):
  constant = {"bindings": ["Run.schedule = @training.constant"]}
  finetune(steps=4, **constant)
  moved = shutil.copy(reviews, tmp_path / "moved.csv")
  longer = finetune(steps=9, train=moved, log_every=2, checkpoint_every=7, **constant)
  assert weights(longer) == weights(finetune("whole", steps=9, **constant))


@pytest.mark.slow
def test_the_saved_config_repeats_and_resumes_the_run(finetune, tmp_path):
  run = finetune(seed=3, bindings=["Run.optimizer = @adamw", "adamw.weight_decay = 0.1"])
  config = run.folder / "config.gin"
  assert "training.adamw.b2 = 0.999" in config.read_text()  # defaults are saved too
  assert weights(tlx.train(config, tmp_path / "again")) == weights(run)
  assert (tmp_path / "again/config.gin").read_text() == config.read_text()
  assert tlx.train(config, run.folder, steps=8).metrics == {"step": 8}


@pytest.mark.slow
def test_an_edited_function_never_resumes(finetune):
  finetune(schedule=lambda step, steps: 1.0, steps=2)
  with pytest.raises(UserError, match="schedule/code was"):
    finetune(schedule=lambda step, steps: 0.5, steps=3)
  assert finetune(schedule=lambda step, steps: 1.0, steps=3).metrics["step"] == 3


@pytest.mark.slow
def test_a_run_that_saved_nothing_may_start_again_with_other_settings(finetune, whole):
  with pytest.raises(Interrupted):
    finetune(seed=1, callbacks=stop_at(1))
  assert weights(finetune(steps=12)) == weights(whole)


def test_running_a_finished_run_again_keeps_its_scores(finetune, reviews):
  assert finetune(eval=reviews).metrics == finetune().metrics


def test_using_an_unfinished_run_is_reported(interrupted, log):
  tlx.load(interrupted)
  assert "has not finished training. Its checkpoint of step 8" in log.text


def test_a_later_format_is_refused(interrupted):
  record = interrupted / "run.json"
  record.write_text(record.read_text().replace('version": 1', 'version": 2'))
  with pytest.raises(UserError, match="has format 2"):
    tlx.load(interrupted)


def test_a_finished_run_without_its_checkpoints_is_not_replaced_by_another(finetune):
  shutil.rmtree((run := finetune()).folder / "checkpoints")
  before = snapshot(run)
  with pytest.raises(UserError, match="seed was 0 and is now 1"):
    finetune(seed=1)
  assert snapshot(run) == before
