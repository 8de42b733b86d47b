"""Statistics against SciPy's, and a report from a folder of made-up results."""

import base64
import csv
import html.parser
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import tlx
from tlx.studies import estimates
from tlx.studies.lab import Lab
from tlx.studies.results import Results

HOSTILE = "=1+1 <script>&amp; [a](b) | \\input{x} $y_1$ 100%"
ACCURACIES = {"usual": [0.70, 0.71, 0.72], HOSTILE: [0.80, 0.81, 0.83], "_noisy": [0.5, 0.9, None]}


@pytest.mark.parametrize("seed", range(5))
def test_intervals_are_students_and_welchs(seed):
  rng = np.random.default_rng(seed)
  ours, theirs = (rng.normal(size=rng.integers(2, 6)) * rng.uniform(0.1, 2) for _ in range(2))
  for found, test in (
    (estimates.mean_of(ours), stats.ttest_1samp(ours, 0)),
    (estimates.difference(ours, theirs), stats.ttest_ind(ours, theirs, equal_var=False)),
  ):
    bounds = found.value - found.interval, found.value + found.interval
    assert bounds == pytest.approx(test.confidence_interval())
    assert found.exceeds_noise == (test.pvalue < 0.05)


def test_a_power_law_is_recovered_and_one_size_alone_fits_nothing():
  rng = np.random.default_rng(0)
  sizes, compute = 10 ** rng.uniform(3, 9, (2, 20))
  exact = estimates.exponents(9 * sizes**-0.07 * compute**-0.05, sizes, compute)
  assert [each.value for each in exact] == pytest.approx([9, -0.07, -0.05])
  losses = compute**-0.05 * rng.lognormal(0, 0.1, 20)
  line = stats.linregress(np.log(compute), np.log(losses))
  expected = line.slope, line.stderr * stats.t.ppf(0.975, 18)
  assert estimates.exponents(losses, compute)[1] == pytest.approx(expected)
  assert estimates.exponents(losses, np.ones(20), compute) is None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
  lab, variants = Lab(tmp_path_factory.mktemp("lab")), {}
  for number, (variant, accuracies) in enumerate(ACCURACIES.items()):
    runs = [f"run-{number}-{seed}" for seed in range(3)]
    variants[variant] = {
      "settings": {"tune": {"Run.steps": "2", "text_task.column": repr(variant)}},
      "ensemble": None,
      "seeds": [{"a": {"scored": run, "runs": {"tune": run}}} for run in runs],
    }
    for run, accuracy in zip(runs, accuracies, strict=True):
      if accuracy is None:
        lab.note_failure(run, HOSTILE)
        continue
      lab.finish(run, {"accuracy": accuracy, "f1": 0.5, "loss": 2.0**-number}, 4**number)
      rows = ({"step": step, "loss": 1 / step, "tokens": step} for step in (1, 2))
      (lab.folder(run) / "metrics.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in rows))
  scores = {"plain": "a/accuracy", HOSTILE: ["a/accuracy", ["a/f1", "a/f1"]]}
  record = {"title": HOSTILE, "note": HOSTILE, "scale": None, "stages": ["tune"], "fit": "loss"}
  record |= {"baseline": "usual", "scores": scores, "published": {"usual": 0.9}}
  lab.enter("study", record | {"variants": variants})
  tlx.report(lab.path)
  return lab.path


def test_the_table_has_means_marks_and_what_is_missing(folder):
  text = (folder / "report.md").read_text()
  usual, better, noisy = (
    [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[2:-1]] for line in text.splitlines()[4:7]
  )
  assert usual == ["0.710 ± 0.025", "0.605 ± 0.012", "baseline", "0.9"]
  assert better[0] == "0.813 ± 0.038 †" and better[2].startswith("+0.103 ± ")
  assert noisy[0] == "0.700 ± 2.541 (2 of 3)"
  assert "1 of 9 runs have not finished" in text and "compute^(-0.5000" in text
  assert not re.search(r"(?<!\\)[<\[$]", text)


def test_each_metric_is_named_by_its_task_or_stage_and_none_is_mixed_with_another(tmp_path):
  lab, cells = Lab(tmp_path), {}
  for value, task in enumerate("ab"):
    lab.finish(task, {"loss": value, "step_1/loss": value, f"{task}2/f1": value, "step": 9}, 1)
    cells[task] = {"scored": task, "runs": {"first": "shared", "last": task}}
  lab.finish("shared", {"loss": 5}, 1)
  variants = {"only": {"seeds": [cells]}}
  record = {"title": "", "scale": None, "scores": None, "baseline": "only", "variants": variants}
  scores = Results("", record, lab).scores["only"]
  assert {name: score.mean.value for name, score in scores.items()} == {
    **dict.fromkeys(["a/loss", "a/step_1/loss", "a2/f1"], 0),
    **dict.fromkeys(["b/loss", "b/step_1/loss", "b2/f1"], 1),
    "first/loss": 5,
  }


def test_text_stays_text_in_csv_and_latex(folder):
  rows = list(csv.DictReader((folder / "report.csv").read_text().splitlines()))
  assert {row["variant"] for row in rows} == {"usual", f"'{HOSTILE}", "_noisy"}
  assert float(rows[-2]["difference"]) == pytest.approx(-0.01)
  latex = (folder / "report.tex").read_text()
  assert r"\textbackslash{}input\{x\} \$y\_1\$ 100\%" in latex
  assert r"\input" not in latex and not re.search(r"(?<!\\)[%_<]", latex)


def test_the_page_is_whole_by_itself_and_its_text_stays_text(folder):
  tags, texts = [], []

  class Reader(html.parser.HTMLParser):
    handle_data = staticmethod(texts.append)

    def handle_starttag(self, tag, attributes):
      tags.append((tag, dict(attributes)))

  Reader().feed((folder / "report.html").read_text())
  assert not {"script", "link", "a"} & {tag for tag, _ in tags}
  assert {HOSTILE, repr(HOSTILE), "text_task.column"} <= set(texts) and "Run.steps" not in texts
  curves, _ = (
    own["src"].removeprefix("data:image/svg+xml;base64,") for x, own in tags if x == "img"
  )
  assert set(ACCURACIES) <= set(ElementTree.fromstring(base64.b64decode(curves)).itertext())
