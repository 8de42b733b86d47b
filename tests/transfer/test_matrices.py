import itertools
import json

import numpy as np
import pytest
from scipy import stats

import tlx
from tests.helpers import snapshot, write_csv
from tlx.api.task_lists import file_names
from tlx.cli import main
from tlx.core.errors import UserError
from tlx.studies.groups import best_groups
from tlx.studies.transfer import Transfer


@pytest.fixture
def domains(tmp_path):
  """The second domain's labels are the first's, reversed."""
  files = []
  for name, answers in (("films", ["yes", "no"]), ("irony", ["no", "yes"])):
    rows = [
      (f"the film {n} was {w}", a)
      for n in range(8)
      for w, a in zip(["good", "bad"], answers, strict=True)
    ]
    files.append(write_csv(tmp_path / f"{name}.csv", [("text", "label"), *rows]))
  return {
    "train": files,
    "eval": files,
    "input": "text",
    "target": "label",
    "out": tmp_path / "out",
  }


@pytest.mark.slow
def test_the_command_writes_what_was_trained_on_by_what_was_scored(shallow, domains, capsys):
  command = ["transfer", str(shallow("distilbert")), "--input", "text", "--target", "label"]
  command += [
    word for file in map(str, domains["train"]) for word in ("--train", file, "--eval", file)
  ]
  command += ["--out", str(domains["out"]), "--steps", "25", "--seeds", "2", "--batch-size", "8"]
  main([*command, "--learning-rate", "0.01", "-b", "Run.dropout=0.0"])
  results = json.loads((domains["out"] / "results.json").read_text())
  assert results["matrix"] == [[1, 0], [0, 1]] and results["trained_on"] == ["films", "irony"]
  untrained = results["baseline_scores"][0][1]
  assert results["gain"][0][1] == -np.mean(untrained) and len(untrained) == 2
  assert "| films       | 1.000 ± 0.000" in capsys.readouterr().out
  assert (domains["out"] / "figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(
  ("options", "runs"),
  [
    ({"how": "with"}, ["films", "irony", "films,irony"]),
    ({"shots": 2, "source": "films"}, ["films", "films@2", "irony@2", "films~irony@2"]),
    (
      {"adapt_steps": 2, "source": "films"},
      ["films", "films@text", "irony@text", "films@text~films", "irony@text~films"],
    ),
  ],
  ids=["with", "before", "adapted"],
)
def test_each_kind_trains_each_run_once(options, runs, shallow, domains):
  options |= domains | {
    "steps": 2,
    "seeds": 1,
    "batch_size": 4,
    "metric": "loss",
    "input_length": 16,
  }
  options["bindings"], model = [f"Run.batch_size = {options.pop('batch_size')}"], shallow("gpt2")
  matrix = tlx.transfer(model, **options)
  assert {path.name for path in (domains["out"] / "runs").iterdir()} == {f"{n}-0" for n in runs}
  cell = ("films", "irony")
  assert matrix.gains[cell].value == matrix.baselines[cell][0] - matrix.scores[cell][0] != 0
  if options.get("how") == "with":
    before = {
      path: own for path, own in snapshot(domains["out"]).items() if "checkpoints" in path.parts
    }
    assert tlx.transfer(model, **options).matrix == matrix.matrix
    assert tlx.load(domains["out"] / "runs/films,irony-0/tasks/irony.safetensors").architecture.head
    assert before.items() <= snapshot(domains["out"]).items()


def test_only_a_fall_beyond_the_noise_is_negative_transfer():
  alone, scores = [0.70, 0.72, 0.71], {("a", "b"): [0.60, 0.62, 0.61], ("b", "a"): [0.5, 0.7, 0.8]}
  metrics = dict.fromkeys("ab", "accuracy")
  matrix = Transfer("with", "ab", "ab", metrics, scores, dict.fromkeys(scores, alone))
  worse = [
    cell
    for cell, own in scores.items()
    if stats.ttest_ind(own, alone, equal_var=False).pvalue < 0.05
  ]
  assert matrix.negative == worse == [("a", "b")]
  assert "Negative transfer: a → b." in str(matrix)
  assert "With 2 models: a (+0.000); b (+0.000)." in str(matrix)


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_the_best_of_every_choice_of_models(seed):
  rng, tasks = np.random.default_rng(seed), "abcd"
  gains = {pair: rng.normal() for pair in itertools.permutations(tasks, 2)}
  models = [own for size in range(1, 5) for own in itertools.combinations(tasks, size)]

  def gain(task, model):
    return (
      np.mean([gains[other, task] for other in model if other != task] or [0])
      if task in model
      else -np.inf
    )

  found = best_groups(tasks, gains)
  for count in (1, 2, 3):
    best = max(
      sum(max(gain(t, m) for m in own) for t in tasks)
      for own in itertools.combinations(models, count)
    )
    groups = found[max(each for each in found if each <= count)]
    assert sum(group.gain for group in groups) == pytest.approx(best)
    assert sorted(task for group in groups for task in group.serves) == list(tasks)


def test_files_are_named_by_what_tells_them_apart():
  assert file_names(["a/books/train.tsv.gz", "a/kitchen/train.tsv"]) == ["books", "kitchen"]
  assert file_names(["x/xquad.en.json", "x/xquad.zh.json"]) == ["en", "zh"]
  assert file_names(["train.csv", "dev.csv"]) == ["task_1", "task_2"]


@pytest.mark.slow
def test_mistakes_come_before_any_folder(shallow, domains):
  for changes, message in (
    ({"eval": domains["eval"][:1]}, "Each --train needs an --eval"),
    ({"source": "film"}, "Did you mean 'films'"),
    ({"how": "with", "shots": 2}, "--shots goes with"),
    ({"train": domains["train"][:1], "how": "before"}, "two or more tasks"),
    ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
    ({"bindings": ["LoRA.rank = 2"]}, "Nothing uses"),
  ):
    with pytest.raises(UserError, match=message):
      tlx.transfer(shallow("t5"), **domains | changes)
  assert not domains["out"].exists()
