import itertools

import numpy as np
import pytest

from tests.families import tokenizer_for
from tlx import objectives
from tlx.core import marks

TOKENS = np.random.default_rng(0).integers(10, 60, (400, 100)).astype(np.int32)


def test_masked_lm_asks_for_its_share_and_hides_most_of_it():
  tokenizer = tokenizer_for("bert")
  inputs, targets = objectives.MaskedLM()(TOKENS, np.random.default_rng(1), tokenizer)
  shown = inputs.values.reshape(400, 102)[:, 1:-1]
  asked = marks.is_marked(shown)
  assert set(asked.sum(axis=1)) == {15} and asked.any(axis=0).all()
  np.testing.assert_array_equal(targets.values, TOKENS[asked])
  np.testing.assert_array_equal(shown[~asked], TOKENS[~asked])
  ids = marks.ids(shown[asked])
  shares = [np.mean(ids == tokenizer.mask_id), np.mean(ids == targets.values)]
  assert shares == pytest.approx([0.8, 0.1], abs=0.02)


def test_infilling_puts_one_mask_for_each_span_and_asks_for_all_the_text():
  tokenizer, text = tokenizer_for("bart"), np.tile(np.arange(10, 110, dtype=np.int32), (50, 1))
  inputs, targets = objectives.Infilling()(text, np.random.default_rng(1), tokenizer)
  np.testing.assert_array_equal(targets.values.reshape(50, 102)[:, 1:-1], text)
  for row in inputs:
    kept = set(row[1:-1].tolist()) - {tokenizer.mask_id}
    masked = (token if token in kept else tokenizer.mask_id for token in text[0].tolist())
    assert len(kept) == 70
    assert row[1:-1].tolist() == [token for token, _ in itertools.groupby(masked)]
