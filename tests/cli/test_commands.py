import json

import pytest

from tests.helpers import python, sentiment_rows, snapshot, write_csv
from tlx.cli import main


@pytest.fixture
def tlx_command(capsys, monkeypatch, tiny_folder, reviews):
  monkeypatch.chdir(reviews.parent)
  monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

  def run(line):
    main(line.replace("TINY", str(tiny_folder)).split())
    return capsys.readouterr().out

  return run


FINETUNE = "finetune TINY --train reviews.csv --input text --target label --out run"


def test_finetune_predict_eval_export_and_inspect(tlx_command, tmp_path):
  rows = [(text, "café", label) for text, label in sentiment_rows(70)]
  write_csv(tmp_path / "pairs.csv", [("a", "b", "y"), *rows])
  columns = "--input a --input b"
  trained = tlx_command(
    f"finetune TINY --train pairs.csv --eval pairs.csv {columns} --target y --out run "
    "--prefix mood --steps 40 --batch-size 8 --learning-rate 0.02 -b Run.dropout=0.0"
  )
  assert tlx_command("export run exported") == ""
  for model in ("run", "exported"):
    scored = json.loads(tlx_command(f"eval {model} --data pairs.csv {columns} --target y"))
    assert scored | {"step": 40} == json.loads(trained)
    lines = list(map(json.loads, tlx_command(f"predict {model} pairs.csv {columns}").splitlines()))
    assert [(line["a"], line["b"]) for line in lines] == [row[:2] for row in rows]
    hits = [line["prediction"] == row[2] for line, row in zip(lines, rows, strict=True)]
    assert sum(hits) / 70 == scored["accuracy"]
  swapped = tlx_command("predict run pairs.csv --input b --input a")
  assert swapped == tlx_command(f"predict run pairs.csv {columns}")
  assert "[table] input:  mood a: the film" in tlx_command("inspect run/config.gin")


@pytest.mark.slow
def test_pretrain_then_finetune_from_the_run(tlx_command, tmp_path, log):
  (tmp_path / "text.txt").write_text("the film was good\n" * 200)
  options = "--steps 60 --input-length 24 --out base"
  pretrained = tlx_command(
    f"pretrain TINY --from-scratch --text text.txt --eval text.txt {options}"
  )
  assert json.loads(pretrained)["text_token_loss"] < 4  # from ln 192 = 5.3
  tlx_command(FINETUNE.replace("TINY", "base") + " --steps 1")
  assert "Weights: random weights (seed 0)" in log.text
  assert f"Weights: {tmp_path}/base, step 60" in log.text


@pytest.mark.parametrize(
  ("line", "message"),
  [
    (FINETUNE.replace("reviews.csv", "absent.csv"), "There is no file"),
    (FINETUNE.replace("reviews.csv", "empty.csv"), "is empty"),
    (FINETUNE.replace("--input text", "--input txt"), "no column 'txt'. Its header holds: 'text'"),
    (FINETUNE.replace("--input text", "--input label"), "both an input and the target"),
    (FINETUNE.replace("TINY", "nobody/nothing"), "Unknown model 'nobody/nothing'"),
    (FINETUNE.replace("TINY", "./no/such/folder"), "Unknown model"),
    (FINETUNE.replace("TINY", "mine"), "holds no config.json"),
    (FINETUNE.replace("TINY", "t5-tiny"), "Add --from-scratch"),
    (FINETUNE.replace("--out run", "--out mine"), "holds something else"),
    (FINETUNE.replace("--out run", "--out reviews.csv"), "holds something else"),
    (FINETUNE.replace("--out run", "--out reviews.csv/run"), "Cannot make"),
    (FINETUNE + " --eval absent.csv", "There is no file"),
    (FINETUNE + " -b Run.step=3", "Did you mean 'steps'"),
    (FINETUNE + " -b STEPS=3", "Nothing uses the macro STEPS"),
    (FINETUNE + " --batch-size 0", "batch_size must be"),
    (FINETUNE + " --mesh data=2", "there are 1"),
    (FINETUNE + " --mesh 2x2", "is not like"),
    (FINETUNE + " --eval-every 5", "needs data to evaluate on"),
    ("pretrain TINY --text reviews.csv --out run --objective spans", "Unknown objective"),
    ("train absent.gin --out run", "There is no gin file"),
    ("predict TINY reviews.csv --input txt", "no column 'txt'"),
    ("eval TINY", "Give either --task"),
    ("eval TINY --task sst3", "Did you mean 'sst2'"),
    ("eval TINY --task sst2 --prefix x", "go with --data"),
    ("export TINY mine", "holds something else"),
  ],
)
def test_a_mistake_gives_one_message_and_changes_nothing(
  tlx_command, tmp_path, capsys, line, message
):
  (tmp_path / "empty.csv").touch()
  (tmp_path / "mine").mkdir()
  (tmp_path / "mine/run.json").write_text('{"mine": true}')
  before = snapshot(tmp_path)
  with pytest.raises(SystemExit) as stopped:
    tlx_command(line)
  output = capsys.readouterr()
  assert (stopped.value.code, output.out) == (2, "")
  assert message in output.err.splitlines()[-1]
  assert output.err.count("tlx: error: ") == 1
  assert snapshot(tmp_path) == before
  assert not (tmp_path / "run").exists()


def test_help_needs_no_jax_and_training_no_tensorflow(tiny_folder, reviews, tmp_path):
  script = f"""
import sys, tlx, tlx.cli
assert "jax" not in sys.modules
tlx.finetune({str(tiny_folder)!r}, train={str(reviews)!r}, input="text", target="label",
             out={str(tmp_path / "run")!r}, steps=1, batch_size=8)
print(sorted({{"tensorflow", "seqio", "torch", "transformers"}} & sys.modules.keys()))
"""
  assert python("-c", script) == "[]\n"
