import collections

import numpy as np
import pytest
from scipy import stats

from tlx.core.errors import UserError
from tlx.objectives import SpanCorruption


def test_512_input_tokens_come_from_568_and_give_114_targets(tokenizer):
  objective = SpanCorruption()
  assert objective.window(512) == 568
  inputs, targets = objective(np.full((3, 568), 5), np.random.default_rng(0), tokenizer)
  assert (set(inputs.lengths), set(targets.lengths)) == ({512}, {114})


@pytest.mark.parametrize("seed", range(30))
def test_filling_the_sentinels_gives_the_text_back(tokenizer, seed):
  rng = np.random.default_rng(seed)
  objective = SpanCorruption(rng.uniform(0.02, 0.9), rng.uniform(1, 8))
  texts = rng.integers(3, 70, (4, rng.integers(2, 100)))
  sentinels = tokenizer.sentinel_ids
  for text, inputs, targets in zip(texts, *objective(texts, rng, tokenizer), strict=True):
    assert inputs[-1] == targets[-1] == tokenizer.eos_id
    spans = np.split(targets[:-1], np.flatnonzero(np.isin(targets[:-1], sentinels)))[1:]
    assert [span[0] for span in spans] == list(sentinels[: len(spans)])
    fills = {span[0]: span[1:] for span in spans}
    assert all(map(len, fills.values()))
    np.testing.assert_array_equal(np.concatenate([fills.get(t, [t]) for t in inputs[:-1]]), text)


def test_every_placement_is_equally_likely(tokenizer):
  # 4 of 9 tokens in 2 spans: 3 ways to split the noise, and 4 to split the rest.
  texts = np.tile(np.arange(3, 12), (6000, 1))
  inputs, _ = SpanCorruption(0.45, 2)(texts, np.random.default_rng(0), tokenizer)
  counts = collections.Counter(row.tobytes() for row in inputs)
  assert len(counts) == 12
  assert stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_sentinels_come_from_the_vocabulary_not_the_embedding(tokenizer):
  assert list(tokenizer.sentinel_ids[[0, 99]]) == [len(tokenizer) - 1, len(tokenizer) - 100]
  with pytest.raises(UserError, match="has 100 sentinels"):
    SpanCorruption(0.5, 1)(np.ones((1, 500), int), np.random.default_rng(0), tokenizer)
