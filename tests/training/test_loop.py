import json

import jax.numpy as jnp
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import tlx
from tests.helpers import logged_rows, sentiment_rows, weights, write_csv
from tlx import data, objectives, runs
from tlx.core.errors import RunError, UserError
from tlx.core.types import Mean


def test_a_run_learns_and_leaves_its_folder(finetune, reviews, tokenizer):
  def smallest_scale(step, model):
    return {"scale": model.params["encoder"]["norm"]["scale"].min()}

  run = finetune(
    eval=reviews, steps=64, learning_rate=0.02, dropout=0.0, callbacks=[smallest_scale]
  )
  assert run.metrics["accuracy"] == 1
  assert json.loads((run.folder / "results.json").read_text()) == run.metrics
  assert list(run.folder.glob("tensorboard/events.*"))
  assert tlx.predict(run, ["the film 99 was bad", "the film 98 was good"]) == ["no", "Yes"]

  rows = logged_rows(run)
  assert [row["step"] for row in rows] == [1, 10, 20, 30, 40, 50, 60, 64]
  epoch = sum(len(tokenizer.encode(side).values) for side in zip(*sentiment_rows(64), strict=True))
  assert rows[-1]["tokens"] == 8 * epoch
  assert rows[-1]["learning_rate"] == pytest.approx(0.02 / 61)
  assert rows[-1]["scale"] == tlx.load(run).params["encoder"]["norm"]["scale"].min()
  assert np.all(np.diff([row["seconds"] for row in rows]) > 0)


@pytest.mark.slow
def test_logging_and_evaluation_change_no_weight(finetune, reviews):
  watched = finetune("watched", eval=reviews, steps=12, log_every=1, eval_every=5)
  assert weights(watched) == weights(finetune("plain", steps=12))
  assert [row["step"] for row in logged_rows(watched) if "eval/accuracy" in row] == [5, 10]


@pytest.mark.slow
def test_frozen_weights_stay_as_they_were(finetune, tiny_folder):
  before, after = weights(tiny_folder), weights(finetune(trainable="decoder/layer_1/*"))
  moved = {path for path in before if before[path] != after[path]}
  assert moved == {path for path in before if path.startswith("decoder/layer_1/")}


@pytest.mark.slow
def test_the_best_step_is_kept_and_patience_stops_the_run(tiny_folder, reviews, tmp_path):
  scores = iter([9, 1, 3, 2, 2.5, 0])  # at steps 0, 2, 4, 6 and 8, and for the final results

  def scripted(answers, predictions):
    return {"score": next(scores)}

  def train(name, metrics, **settings):
    task = data.table_task(reviews, ["text"], "label", reviews, metrics=metrics)
    run = runs.Run(task, str(tiny_folder), batch_size=8, schedule=tlx.training.constant, **settings)
    return tlx.train(run, tmp_path / name)

  run = train("best", [scripted], steps=50, eval_every=2, keep_best="score", patience=2)
  assert (logged_rows(run)[-1]["step"], run.metrics["step"]) == (8, 4)
  short = train("short", [], steps=4)
  assert weights(run) == weights(short)
  assert run.metrics["loss"] == short.metrics["loss"]


@pytest.mark.slow
def test_the_best_may_be_the_lowest(tiny_folder, reviews, tmp_path):
  errors = iter([0, 2, 1, 3, 0])
  task = data.table_task(
    reviews, "text", "label", reviews, metrics=[lambda *_: {"wer": next(errors)}]
  )
  run = runs.Run(task, str(tiny_folder), steps=3, batch_size=8, eval_every=1, keep_best="wer")
  assert tlx.train(run, tmp_path / "run", lower_is_better=True).metrics["step"] == 2


def test_an_unknown_metric_to_keep_is_refused_before_training(finetune, reviews, tmp_path):
  with pytest.raises(UserError, match="Did you mean 'accuracy'"):
    finetune(eval=reviews, eval_every=2, keep_best="acuracy")
  assert not (tmp_path / "run").exists()


def fails_at_step_5(network, params, batch, context):
  output = objectives.text_to_text(network, params, batch, context)
  factor = jnp.sqrt(3.5 - context.step)
  return output._replace(loss=Mean(output.loss.total * factor, output.loss.weight))


@pytest.mark.slow
def test_a_nan_stops_the_run_and_debug_mode_finds_its_line(finetune, tmp_path):
  options = {"loss": fails_at_step_5, "steps": 9, "checkpoint_every": 3}
  with pytest.raises(RunError, match=r"loss is not finite at step 5\. The checkpoint of step 3"):
    finetune(**options)
  assert all(np.isfinite(np.frombuffer(w, "f4")).all() for w in weights(tmp_path / "run").values())
  with pytest.raises(RunError, match=r"test_loop\.py:\d+ in fails_at_step_5: factor = jnp\.sqrt"):
    finetune(**options, debug_nans=True)


@pytest.mark.slow
def test_weights_that_overflow_in_the_last_update_are_not_saved(finetune, tmp_path):
  with pytest.raises(RunError, match=r"not finite after step 1\. Nothing was saved"):
    finetune(steps=1, learning_rate=1e39)


@pytest.mark.slow
def test_labels_that_the_vocabulary_cannot_spell_are_learnt(finetune, tmp_path):
  rows = [(text, {"Yes": "好", "no": "坏"}[label]) for text, label in sentiment_rows(64)]
  table = write_csv(tmp_path / "zh.csv", [("text", "label"), *rows])
  run = finetune(train=table, steps=100, learning_rate=0.01, dropout=0.0)
  exported = tlx.export(run, tmp_path / "export")
  assert tlx.predict(exported, ["the film 7 was bad", "the film 7 was good"]) == ["坏", "好"]


@pytest.mark.slow
def test_tensorboard_gets_each_row_and_a_profile(finetune):
  run = finetune(steps=12, profile=True)
  content, events = next(run.folder.glob("tensorboard/events.*")).read_bytes(), []
  while content:  # a record is its length, a checksum, the event and another checksum
    end = 12 + int.from_bytes(content[:8], "little")
    events.append(Event.FromString(content[12:end]))
    content = content[end + 4 :]
  losses = {e.step: v.simple_value for e in events for v in e.summary.value if v.tag == "loss"}
  assert losses == pytest.approx({row["step"]: row["loss"] for row in logged_rows(run)})
  (profile,) = run.folder.glob("tensorboard/plugins/profile/*/*.xplane.pb")
  assert b"_steps" in profile.read_bytes()
