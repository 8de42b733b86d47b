import collections
import dataclasses

import jax
import numpy as np
import pytest
from PIL import Image

from tests.helpers import write_csv
from tlx import data
from tlx.core.errors import UserError
from tlx.core.ragged import Ragged
from tlx.data.labelled import Labelled, Pool, make_batch


def numbered(classes, each=6, first=0):
  """Example 100c + i is of class c."""
  labels = first + np.repeat(np.arange(classes), each)
  return (100 * labels + np.tile(np.arange(each), classes))[:, None].astype("f4"), labels


def equal(first, second):
  return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def test_an_episode_depends_on_its_seed_and_index_alone():
  episodes = data.FewShot(data.labelled_arrays(numbered(8)), ways=3)
  first, second = episodes.open("train"), episodes.open("train")
  batch = first.batch(1, range(5, 9))
  assert equal(jax.tree.map(lambda leaf: leaf[2], batch), second(1, 7))
  assert not equal(first(1, 7), first(2, 7))
  assert not equal(first(1, 7), first(1, 8))


def test_parts_are_disjoint_and_labels_give_nothing_away():
  examples = data.labelled_arrays(numbered(4), numbered(3, first=4))
  sampler = data.FewShot(examples, ways=3, shots=2, queries=3, unlabelled=1).open("train")
  labelled_as, first_query = collections.Counter(), collections.Counter()
  for index in range(600):
    support, query = sampler(0, index).values()
    seen = np.concatenate(
      [part["inputs"][:, 0] for part in (support, query, support["unlabelled"])]
    )
    assert len(set(seen)) == 18
    assert seen.max() < 400
    pairs = collections.Counter(
      (x // 100, y)
      for part in (support, query)
      for x, y in zip(part["inputs"][:, 0], part["targets"], strict=True)
    )
    assert sorted(pairs.values()) == [5, 5, 5]
    assert np.bincount(support["targets"]).tolist() == [2, 2, 2]
    labelled_as.update(list(pairs))
    first_query[query["targets"][0]] += 1
  assert len(labelled_as) == 12
  assert all(110 < count < 190 for count in labelled_as.values())
  assert all(160 < count < 240 for count in first_query.values())


def test_a_repeated_input_is_never_both_support_and_query():
  inputs, labels = numbered(2, each=2)
  examples = data.labelled_arrays((np.tile(inputs, (5, 1)), np.tile(labels, 5)))
  sampler = data.FewShot(examples, ways=2).open("train")
  for index in range(20):
    assert len({x for part in sampler(0, index).values() for x in part["inputs"][:, 0]}) == 4


@pytest.mark.parametrize(
  ("rows", "held_out", "options", "message"),
  [
    ("aaabbb", "", {"ways": 3}, r"3-way episodes need 3 classes, and .*train.csv has 2: 'a', 'b'"),
    ("aaabbc", "", {"shots": 2}, r"needs 3 different examples.*'b' has 2, 'c' has 1"),
    ("aaabbb", "", {"queries": 3}, r"1 for the support and 3 to query.*'a' has 3, 'b' has 3"),
    ("aabb", "BBcc", {}, r"share the classes 'B'"),
    ("aaAAbb", "", {}, r"both 'A' and 'a' as labels"),
  ],
)
def test_what_cannot_make_an_episode_is_named(
  tokenizer, tmp_path, rows, held_out, options, message
):
  files = [
    labels
    and write_csv(tmp_path / name, [("x", "y"), *((f"film {n}", y) for n, y in enumerate(labels))])
    for name, labels in (("train.csv", rows), ("dev.csv", held_out))
  ]
  episodes = data.FewShot(
    data.labelled_table(files[0], "x", "y", files[1]), **{"ways": 2} | options
  )
  with pytest.raises(UserError, match=message):
    episodes.open("train", data.Layout(tokenizer))


@pytest.mark.parametrize("seed", range(20))
def test_packed_texts_keep_their_tokens_and_their_columns(seed):
  rng = np.random.default_rng(seed)
  texts = Ragged.from_lists([rng.integers(0, 9, n) for n in rng.integers(1, 10 * seed + 3, 40)])
  chosen, multiple = rng.permutation(40)[: rng.integers(1, 40)], int(rng.integers(1, 4))
  batch = make_batch(texts, chosen, multiple, numbers=chosen)
  rows, real = len(batch["inputs"]), np.flatnonzero(batch["weights"])
  assert rows % multiple == 0
  assert sorted(batch["numbers"][real]) == sorted(chosen)
  for place in real:
    row, slot = divmod(place, len(batch["weights"]) // rows)
    own = batch["inputs"][row][batch["input_segments"][row] == slot + 1]
    assert own.tolist() == list(texts)[batch["numbers"][place]].tolist()


def test_a_sinusoids_support_and_query_lie_on_one_wave():
  for index in range(20):
    parts = data.Sinusoids(3, 5).open("train")(0, index).values()
    x, y = (np.concatenate([part[name] for part in parts]) for name in ("inputs", "targets"))
    (a, b), error, *_ = np.linalg.lstsq(np.hstack([np.sin(x), -np.cos(x)]), y[:, 0])
    assert error < 1e-9
    assert 0.1 <= np.hypot(a, b) <= 5
    assert 0 <= np.arctan2(b, a) <= np.pi


def texts_of(tokenizer, batch):
  rows = zip(batch["inputs"], batch["input_segments"], strict=True)
  return tokenizer.decode([row[own == s] for row, own in rows for s in set(own) - {0}])


@pytest.fixture
def tasks(tmp_path):
  def task(word, size):
    files = [
      write_csv(
        tmp_path / f"{word}{first}.csv",
        [("x", "y"), *((f"{word} {first + n % size}", "yes") for n in range(2 * size))],
      )
      for first in (100, 200)
    ]
    return data.table_task(files[0], "x", "y", files[1], name=word, target_kind="text")

  return [task("good", 6), task("bad", 8), task("film", 5)]


def test_each_episode_of_a_mixture_is_from_one_task_at_its_rate(tokenizer, tasks):
  episodes = data.TaskEpisodes(data.Mixture(tasks[:2], {"good": 3, "bad": 1}), 2, 3, tasks[2])
  sampler, drawn = episodes.open("train", data.Layout(tokenizer)), collections.Counter()
  for index in range(200):
    support, query = (texts_of(tokenizer, part) for part in sampler(0, index).values())
    assert (len(support), len(set(support + query))) == (2, 5)
    [task] = {text.split()[0] for text in support + query}
    drawn[task] += 1
  assert 130 < drawn["good"] < 170
  held_out = episodes.open("validation", data.Layout(tokenizer))(0, 0)
  assert all(text.startswith("film 2") for text in texts_of(tokenizer, held_out["query"]))
  only_train = dataclasses.replace(
    tasks[2], source=lambda split: tasks[2].source(split) * (split == "train")
  )
  held_out = dataclasses.replace(episodes, held_out=only_train).open(
    "validation", data.Layout(tokenizer)
  )
  assert all(text.startswith("film 1") for text in texts_of(tokenizer, held_out(0, 0)["query"]))
  with pytest.raises(UserError, match=r"needs 7 different examples.*train split of good has 6"):
    data.TaskEpisodes(tasks[0], 3, 4).open("train", data.Layout(tokenizer))


def test_trials_number_their_examples_and_keep_half_of_validation_back(tokenizer, tasks):
  trials = data.Trials(data.Mixture(tasks[:2]), batches=3, batch_size=2, queries=9, target="bad")
  episode = trials.open("train", data.Layout(tokenizer))(0, 0)
  expected = [f"good {100 + n % 6}" for n in range(12)] + [f"bad {100 + n % 8}" for n in range(16)]
  for step in range(3):
    batch = {name: array[step] for name, array in episode["support"].items()}
    assert texts_of(tokenizer, batch) == [
      expected[n] for n in batch["numbers"][batch["examples"] > 0]
    ]
  assert all(text.startswith("bad 2") for text in texts_of(tokenizer, episode["query"]))

  arrays = data.Trials(data.labelled_arrays(numbered(2), numbered(2)), queries=99)
  halves = [
    set(arrays.open(split)(0, 0)["query"]["inputs"][:, 0]) for split in ("train", "validation")
  ]
  assert (len(halves[0]), len(halves[0] | halves[1])) == (6, 12)


def test_an_unusually_long_text_widens_only_the_tokens():
  texts = Ragged.from_lists([[5] * (300 if n == 0 else 3) for n in range(3000)])
  examples = Labelled(lambda split, layout: Pool(split, texts, np.arange(3000) % 2))
  sampler = data.Trials(examples, batches=1, batch_size=2, queries=2).open("train")
  index = next(n for n in range(256, 10**4) if 0 in sampler(0, n)["support"]["numbers"])
  usual, wide = (sampler.batch(0, [n])["support"] for n in (0, index))
  assert usual["inputs"].shape[-1] < 300 < wide["inputs"].shape[-1]
  assert usual["targets"].shape == wide["targets"].shape == wide["weights"].shape == (1, 1, 2)


def test_arrays_load_from_a_file_and_bytes_are_scaled(tmp_path):
  images = np.arange(4, dtype=np.uint8).reshape(4, 1, 1) * 85
  np.savez(tmp_path / "a.npz", images=images, labels=list("aabb"))
  episode = data.FewShot(data.labelled_arrays(tmp_path / "a.npz"), 2).open("train")(0, 0)
  seen = np.sort([part["inputs"] for part in episode.values()], axis=None)
  np.testing.assert_allclose(seen, np.linspace(0, 1, 4), rtol=1e-6)
  np.savez(tmp_path / "b.npz", x=images)
  with pytest.raises(UserError, match=r"must be an \.npz file with images, labels"):
    data.labelled_arrays(tmp_path / "b.npz")


def test_omniglots_png_files_give_rotations_that_stay_in_their_characters_split(tmp_path):
  for number in range(1623):
    folder = tmp_path / f"omniglot/images_background/A{number // 50}/character{number % 50:02}"
    folder.mkdir(parents=True)
    page = np.ones((105, 105), bool)
    page[: 8 + number % 41, : 8 + number // 41] = False
    Image.fromarray(page).save(folder / f"{number:04}_01.png")
  pools = [data.omniglot(tmp_path).read(split, None) for split in ("train", "test")]
  assert [len(set(pool.labels)) for pool in pools] == [4 * 1100, 4 * 423]
  assert not set(pools[0].labels // 4) & set(pools[1].labels // 4)
  upright, turned = (pools[0].inputs[pools[0].labels == pools[0].labels[0] + n][0] for n in (0, 1))
  assert upright[0, 0] > 240 > upright[-1, -1] == 0
  np.testing.assert_array_equal(turned, np.rot90(upright))
