import collections
import functools

import numpy as np
import pytest
from scipy import stats

from tests.helpers import random_examples
from tlx import data
from tlx.core.ragged import Examples, Ragged
from tlx.core.shares import apportion
from tlx.data.balancing import balanced_order
from tlx.data.packing import Packer, real_tokens
from tlx.objectives import SpanCorruption


def numbered(name, shard_sizes):
  def read(first, count):
    return (data.Example([f"{name}{n}"], ["a"]) for n in range(first, first + count))

  starts = np.cumsum([0, *shard_sizes]).tolist()
  shards = [
    data.Shard(functools.partial(read, *pair)) for pair in zip(starts, shard_sizes, strict=False)
  ]
  return data.Task(name, lambda split: shards if split == "train" else [])


@pytest.mark.parametrize("shard_sizes", [[50], [3, 0, 7, 5] * 10])
def test_each_epoch_holds_each_example_once_in_a_new_order(tokenizer, shard_sizes):
  size = sum(shard_sizes)
  batches = data.Batches(data.Mixture([numbered("a", shard_sizes)]), tokenizer, batch_size=7)
  seen = [text for step in range(size) for text in tokenizer.decode(batches.examples(step).inputs)]
  epochs = [tuple(seen[start : start + size]) for start in range(0, 7 * size, size)]
  assert all(sorted(epoch) == sorted(f"a{n}" for n in range(size)) for epoch in epochs)
  assert len(set(epochs)) == 7


def test_a_batch_depends_only_on_the_seed_and_the_step(tokenizer, tmp_path):
  (tmp_path / "text.txt").write_text(" ".join(map(str, range(900))))
  mixture = data.Mixture([numbered("a", [40]), data.text_task(str(tmp_path / "text.txt"))])
  make = functools.partial(data.Batches, mixture, tokenizer, batch_size=8, lengths=data.Lengths(32))
  walked = make()
  for step in (0, 1, 2, 10**9):
    np.testing.assert_equal(walked(step), make()(step))
  assert not np.array_equal(make(seed=1)(2)["inputs"], walked(2)["inputs"])


@pytest.mark.parametrize(
  ("rates", "weights"),
  [
    (data.equal, [1, 1, 1]),
    (data.proportional, [4, 16, 100]),
    (functools.partial(data.proportional, cap=20), [4, 16, 20]),
    (functools.partial(data.proportional, temperature=2), [2, 4, 10]),
    ({"a": 0, "b": 3, "c": 1}, [0, 3, 1]),
  ],
)
def test_tasks_appear_at_their_rates(tokenizer, rates, weights):
  tasks = [numbered("a", [4]), numbered("b", [16]), numbered("c", [100])]
  batches = data.Batches(data.Mixture(tasks, rates), tokenizer, batch_size=6)
  seen = collections.Counter(
    text[0] for step in range(200) for text in tokenizer.decode(batches.examples(step).inputs)
  )
  expected = 1200 * np.array(weights) / sum(weights)
  np.testing.assert_allclose([seen[name] for name in "abc"], expected, atol=2)


@pytest.mark.parametrize("seed", range(5))
def test_apportioned_counts_add_up_and_never_fall(seed):
  shares = np.random.default_rng(seed).dirichlet(np.full(6, 0.2)).tolist()
  counts = np.array([apportion(total, shares) for total in range(300)])
  np.testing.assert_array_equal(counts.sum(axis=1), np.arange(300))
  assert np.diff(counts, axis=0).min() >= 0


def test_balanced_batches_are_level_and_still_a_fair_sample():
  rng = np.random.default_rng(0)
  sizes = rng.geometric(0.05, 640)
  orders = [balanced_order(sizes, rng) for _ in range(400)]
  totals = sizes[orders[0]].reshape(-1, 32).sum(axis=1)
  assert totals.std() < 0.3 * sizes.std() * np.sqrt(32)
  for example in (sizes.argmin(), sizes.argmax(), 5):
    batch_of = [np.flatnonzero(order == example)[0] // 32 for order in orders]
    assert stats.chisquare(np.bincount(batch_of, minlength=20)).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(20))
def test_packing_keeps_every_example_whole_even_beyond_its_plan(seed):
  count = 1 + 3 * seed
  packer = Packer.plan(
    [random_examples(count, seed + n) for n in range(4)], rows=None if seed % 5 else count
  )
  examples = random_examples(count, 99, longest=(14 + 9 * seed, 6 + seed))
  batch = packer(examples)
  assert sorted(batch["examples"][batch["examples"] > 0]) == list(range(1, count + 1))
  for row, slot in np.argwhere(batch["examples"]):
    original = examples.take(batch["examples"][row, [slot]] - 1)
    for name, tokens in zip(("input", "target"), original, strict=True):
      (places,) = np.nonzero(batch[f"{name}_segments"][row] == slot + 1)
      np.testing.assert_array_equal(batch[f"{name}s"][row, places], tokens.values)
      assert np.all(np.diff(places) == 1)


def test_packing_needs_few_shapes_and_little_padding():
  sample = [random_examples(32, seed, (60, 20)) for seed in range(100)]
  batches = list(map(Packer.plan(sample), sample))
  assert len({(batch["inputs"].shape, batch["targets"].shape) for batch in batches}) <= 2
  room = sum(batch["inputs"].size + batch["targets"].size for batch in batches)
  assert sum(map(real_tokens, batches)) / room > 0.8
  full = Examples(*(Ragged.from_lists([[5] * length] * 8) for length in (512, 114)))
  assert Packer.plan([full]) == Packer(8, ((512, 114),))
  assert Packer.plan(sample, row_multiple=5).rows % 5 == 0


@pytest.mark.parametrize("seed", range(4))
def test_a_host_gets_its_rows_of_the_batch_and_reads_no_others(
  tokenizer, tmp_path, monkeypatch, seed
):
  (tmp_path / "text.txt").write_text(" ".join(map(str, range(3000))))
  tasks = [numbered("a", [30, 0, 45]), data.text_task(str(tmp_path / "text.txt"))]
  sizes = {"batch_size": 21 + seed, "rows": 7, "lengths": data.Lengths(24), "seed": seed}
  mixed = data.Batches(data.Mixture(tasks, data.equal), tokenizer, **sizes)
  for rows in np.array_split(np.random.default_rng(seed).permutation(9), 4):
    for step in (0, 77):
      padded = {name: np.pad(array, [(0, 2), (0, 0)]) for name, array in mixed(step).items()}
      np.testing.assert_equal(mixed(step, rows), {name: padded[name][rows] for name in padded})

  plain, read, take = data.Batches(data.Mixture(tasks[:1]), tokenizer, **sizes), [], Ragged.take

  def noted(self, indices):
    read.append(0 if self.values.flags.writeable else len(indices))  # the store's are read-only
    return take(self, indices)

  monkeypatch.setattr(Ragged, "take", noted)
  own = [plain(step, np.array([2])) for step in range(plain._block_steps)]
  assert sum(read) == 2 * sum(np.count_nonzero(batch["examples"]) for batch in own)


def test_an_objective_that_cannot_tell_its_lengths_gets_the_same_batches(tokenizer, tmp_path):
  class Silent:
    window, __call__ = SpanCorruption().window, SpanCorruption().__call__

  (text := tmp_path / "text.txt").write_text(" ".join(map(str, range(900))))
  told, silent = (
    data.Batches(data.Mixture([task]), tokenizer, batch_size=5, lengths=data.Lengths(32))
    for task in (data.text_task(text), data.text_task(text, objective=Silent()))
  )
  np.testing.assert_equal(silent(30), told(30))
