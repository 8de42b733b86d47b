"""Which networks take which objectives, and that the unusual pairs train."""

import dataclasses

import numpy as np
import pytest

import tlx
from tests.helpers import TINY, logged_rows, weights
from tlx import data, objectives, training
from tlx.core.errors import UserError
from tlx.runs import Run
from tlx.runs.kinds import make_job

ONE_LAYER = dataclasses.replace(TINY, encoder_layers=1, decoder_layers=1)
UNIFIED = objectives.Combined([objectives.CausalLM(), objectives.MaskedUnits()])


@pytest.fixture
def make_run(tiny_folder, tmp_path):
  (text := tmp_path / "text.txt").write_text("the film was good. " * 100)

  def make(layout, objective, **settings):
    task = data.text_task(text, text, objective=objective)
    shape = dataclasses.replace(ONE_LAYER, layout=layout)
    return Run(
      task, str(tiny_folder), architecture=shape, input_length=16, batch_size=8, **settings
    )

  return make


@pytest.mark.parametrize(
  ("layout", "objective", "cause"),
  [
    (None, UNIFIED, "MaskedUnits is for encoders"),
    ("language_model", objectives.NextSentence(), "NextSentence is for encoders"),
    ("prefix_lm", objectives.PermutationLM(), "PermutationLM is for encoders"),
    ("encoder", UNIFIED, "writes no text"),
    (
      "encoder",
      objectives.Combined([objectives.MaskedLM(), objectives.PermutationLM()]),
      "joins no",
    ),
  ],
)
def test_an_objective_that_a_network_cannot_take_is_refused(make_run, layout, objective, cause):
  with pytest.raises(UserError, match=cause):
    make_job(make_run(layout, objective))


def test_a_decoders_positions_hold_both_sides_of_an_example(folder_of, make_run):
  run = make_run(None, objectives.Deshuffling())
  run = dataclasses.replace(run, model=str(folder_of("gpt2")), architecture=None, input_length=512)
  assert 120 < make_job(run).batches.examples(0).lengths.sum(axis=0).max() <= 130


@pytest.mark.slow
@pytest.mark.parametrize(
  ("layout", "objective"), [("prefix_lm", UNIFIED), ("encoder", objectives.PermutationLM(0.3))]
)
def test_it_learns_and_resumes_exactly(make_run, tmp_path, layout, objective):
  run = make_run(layout, objective, steps=60, learning_rate=0.05, schedule=training.constant)
  whole = tlx.train(run, tmp_path / "whole")
  assert whole.metrics["loss"] < np.log(5) + 0.2 < logged_rows(whole)[0]["loss"]  # of five tokens
  tlx.train(run, tmp_path / "parts", steps=25)
  assert weights(tlx.train(run, tmp_path / "parts")) == weights(whole)
