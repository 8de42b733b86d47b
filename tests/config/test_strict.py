import sys

import numpy as np
import optax
import pytest

import tlx
from tests.helpers import logged_rows
from tlx.config import files, strict
from tlx.core import meshes, selectors
from tlx.core.errors import UserError
from tlx.models.model import abstract_params

MINE = """
import gin
from tlx import data, objectives

@gin.configurable
def weight(value=1.0):
  return value

def loss(network, params, batch, context, scale=1.0):
  output = objectives.text_to_text(network, params, batch, context, z_loss=0)
  return output._replace(loss=output.loss._replace(total=output.loss.total * scale * weight()))

def report(step, model, offset=0):
  return {"later": step + offset}

def parse(row, prefix=""):
  return data.Example([prefix + row], ["a"])

def source(split):
  return [data.Shard(lambda: ["x"])] * (split == "train")
"""


@pytest.fixture
def config(tiny_folder, reviews, tmp_path):
  """Writes a user's gin file, beside a base file and a module of their own."""
  (tmp_path / "mine.py").write_text(MINE)
  (tmp_path / "base.gin").write_text(
    f"""{files.HEADER}
RATE = 0.01
SPARE = 1
training.adamw.b2 = 0.5
runs.Run:
  model = {str(tiny_folder)!r}
  data = @data.table_task()
  learning_rate = %RATE
  steps = 2
  batch_size = 8
data.table_task:
  train = {str(reviews)!r}
  inputs = ['text']
  target = 'label'
"""
  )

  def write(text=""):
    path = tmp_path / "run.gin"
    path.write_text(f"{files.HEADER}import optax\nimport mine\ninclude 'base.gin'\n{text}\n")
    return path

  return write


@pytest.mark.slow
@pytest.mark.parametrize("given_with_b", [False, True])
@pytest.mark.parametrize(
  ("line", "message"),
  [
    ("RATF = 0.1", "Nothing uses the macro RATF.* Did you mean 'RATE'"),
    ("SPARE = 2", "Nothing uses the macro SPARE"),
    ("runs.Run.seed = %RAET", "%RAET has no value. Did you mean 'RATE'"),
    ("runs.Run.stesp = 3", "parameter named 'stesp'. Did you mean 'steps'"),
    ("runs.Rum.steps = 3", "no attribute Rum"),
    ("trainer.Run.steps = 3", "'trainer' was not provided by an import"),
    ("runs.Run.steps = [3", "Cannot use"),
    ("runs.Run.steps = 'many'", "Run.steps must be a whole number or None"),
    ("runs.Run.remat = 'False'", "remat must be True or False"),
    ("runs.Run.optimizer = 'adamw'", "must be a function"),
    ("runs.Run.architecture = 't5-tiny'", "must be of type Architecture"),
    ("runs.Run.mesh = 'data=1'", "must be a dict"),
    ("runs.Run.batch_size = None", "must be a whole number"),
    ("data.table_task.labels = [0, 1]", "must be a list whose items are each text"),
    ("data.table_task.labels = ['Yes', 'maybe']", "not among the labels: no"),
    ("training.adafactor.clip_rms = '1'", "must be a number"),
    ("inference.Decoding.beams = 4", "decoding needs data to evaluate on"),
    ("runs.Run.seed = 1\nruns.Run.seed = 2", "Run.seed is set twice"),
    ("training.cosine_decay.floor = 0.1", "Nothing uses training.cosine_decay.floor"),
    ("eval/training.adafactor.clip_rms = 0.1", "Nothing uses eval/training.adafactor.clip_rms"),
    ("training.adafactor.learning_rate = 0.1", "is overridden by its caller"),
    ("training.linear_decay.steps = 5", "is overridden by its caller"),
    ("mine.weight.value = 2.0", "Nothing uses mine.weight.value"),
    ("runs.Run.data = @data.builtin()", "missing 1 required positional argument: 'name'"),
    ("include 'nowhere.gin'", "Unable to open file: nowhere.gin"),
  ],
)
def test_a_binding_that_would_do_nothing_is_refused(config, tmp_path, line, message, given_with_b):
  path, bindings = (config(), [line]) if given_with_b else (config(line), [])
  with pytest.raises(UserError, match=message) as error:
    tlx.train(path, tmp_path / "run", bindings)
  assert "\n" not in str(error.value)
  assert not (tmp_path / "run").exists()


def test_a_binding_that_a_later_include_or_option_hides_is_refused(config):
  with pytest.raises(UserError, match=r"Run\.steps, .* is overridden"):
    tlx.inspect(config("runs.Run.steps = 5\ninclude 'base.gin'"))
  with pytest.raises(UserError, match="given twice"):
    tlx.inspect(config(), ["Run.steps = 5"], steps=6)


def test_overrides_beat_the_file_and_may_retire_its_bindings(config):
  path = config("training.adafactor.clip_rms = 0.5\nN = 4\nruns.Run.steps = %N")
  assert tlx.inspect(path).steps == 4
  assert tlx.inspect(path, ["N = 6"]).steps == 6
  assert tlx.inspect(path, ["Run.optimizer = @optax.lion"], epochs=2).steps == 16


@pytest.mark.slow
def test_a_users_own_functions_take_their_bindings(config, tmp_path):
  path = config(
    "runs.Run.loss = @mine.loss\nmine.loss.scale = 2.0\nmine.weight.value = 3.0\n"
    "runs.Run.callbacks = [@mine.report]\nmine.report.offset = 10"
  )
  run = tlx.train(path, tmp_path / "run")
  row = logged_rows(run)[-1]
  assert row["loss"] == pytest.approx(6 * row["cross_entropy"])
  assert row["later"] == 12
  assert "mine.report.offset = 10" in (run.folder / "config.gin").read_text()
  with pytest.raises(UserError, match=r"mine\.weight\.value was 3"):
    tlx.train(path, run.folder, ["mine.weight.value = 4.0"])
  saved = run.folder / "config.gin"
  with pytest.MonkeyPatch.context() as patch:
    patch.chdir(tmp_path)
    assert tlx.train(saved, run.folder, ["mine.report.offset = 5"], steps=3).metrics["step"] == 3
  assert str(tmp_path) not in sys.path


def test_a_changed_binding_of_a_users_reader_refills_the_store(config):
  path = config(
    "runs.Run.data = @data.Task()\n"
    "data.Task:\n  name = 'own'\n  source = @mine.source\n  parse = @scoped/mine.parse"
  )
  for prefix in "ab":
    facts = tlx.inspect(path, [f"scoped/mine.parse.prefix = '{prefix}'"], examples=1)
    assert facts.tasks["own"].samples[0][0] == f"{prefix}x</s>"


@pytest.mark.slow
def test_an_override_beats_a_value_saved_under_a_macro(tiny_folder, tmp_path):
  (tmp_path / "text.txt").write_text("the film was good " * 50)
  run = tlx.pretrain(
    tiny_folder, text=tmp_path / "text.txt", out=tmp_path / "run", steps=1, input_length=20
  )
  facts = tlx.inspect(run.folder / "config.gin", ["SpanCorruption.rate = 0.5"])
  assert facts.tasks["text"].samples[0][1].count("<extra_id_") > 2


PUBLISHED_SIZES = {
  "t5-small": 60_506_624,
  "t5-base": 222_903_552,
  "t5-large": 737_668_096,
  "t5-3b": 2_851_598_336,
  "t5-11b": 11_307_321_344,
  "t5-1.1-small": 76_961_152,
  "t5-1.1-base": 247_577_856,
  "t5-1.1-large": 783_150_080,
  "t5-1.1-xl": 2_849_757_184,
  "t5-1.1-xxl": 11_135_332_352,
}


@pytest.mark.parametrize("name", PUBLISHED_SIZES)
def test_each_size_has_the_released_checkpoints_parameter_count(config, name):
  path = config(f"include 'models/{name}.gin'")
  with strict.parsed(path.read_text(), path=path) as parsed:
    architecture = parsed.build().architecture
  assert selectors.count(abstract_params(architecture, meshes.make_mesh())) == PUBLISHED_SIZES[name]


def test_a_value_given_in_python_is_not_passed_off_as_a_default(finetune, tmp_path):
  with pytest.raises(UserError, match=r"Nothing uses training\.adafactor\.clip_rms"):
    finetune(optimizer=optax.sgd, bindings=["adafactor.clip_rms = 2.0"])
  config = finetune(optimizer=optax.sgd, steps=np.int64(1)).folder / "config.gin"
  with pytest.raises(UserError, match="%OPTIMIZER_GIVEN_IN_PYTHON has no value"):
    tlx.inspect(config)
  assert tlx.inspect(config, ["Run.optimizer = @adamw"]).steps == 1
