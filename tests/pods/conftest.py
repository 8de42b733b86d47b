import pytest

import tlx
from tests.helpers import random_model
from tests.meta.problems import ONE_LAYER


@pytest.fixture(scope="session")
def tiny_folder(tokenizer, tmp_path_factory):
  """One layer, since every process compiles it."""
  return tlx.export(random_model(ONE_LAYER, tokenizer), tmp_path_factory.mktemp("one_layer"))


@pytest.fixture
def command(tiny_folder, reviews, tmp_path):
  """Python's arguments for a fine-tuning run in the folder of the given name."""

  def make(name, steps, *more):
    table = ["--train", reviews, "--input", "text", "--target", "label"]
    settings = ["--batch-size", 8, "--steps", steps, "--out", tmp_path / name]
    return ["-m", "tlx", "finetune", tiny_folder, *table, *settings, *more]

  return make
