import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from tests.helpers import TINY, random_model
from tlx.layers import dropout
from tlx.layers.dropout import Dropout, keep_mask


def mask(seed, rate=0.1, shape=(1024, 1024)):
  return np.asarray(keep_mask(jnp.uint32(seed), shape, rate), float)


@pytest.mark.parametrize("rate", [0.1, 0.5])
@pytest.mark.parametrize("seed", [0, 1, 2**31])
def test_rows_and_columns_drop_binomial_numbers(rate, seed):
  for axis in (0, 1):
    z = (mask(seed, rate).sum(axis) - 1024 * (1 - rate)) / np.sqrt(1024 * rate * (1 - rate))
    assert 1e-4 < stats.chi2.cdf(np.sum(z**2), 1024) < 1 - 1e-4
    assert abs(z.mean()) < 4 / 32


def test_neighbours_and_neighbouring_seeds_are_uncorrelated():
  first = mask(7)
  shifted = [np.roll(first, lag, axis) for axis in (0, 1) for lag in (1, 2, 3, 16, 256)]
  for other in [*shifted, mask(8), mask(6), first.T]:
    assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 4.5 / 1024


def test_kept_values_are_scaled_so_that_the_mean_stays():
  dropped = np.asarray(Dropout(0.2).apply({}, jnp.ones((500, 500)), jnp.uint32(3)))
  assert set(np.unique(dropped)) == {0, 1.25}
  assert dropped.mean() == pytest.approx(1, abs=0.005)


def test_every_site_in_a_model_has_its_own_mask(tokenizer, monkeypatch):
  seeds = []

  def noting(seed, shape, rate):
    jax.debug.callback(lambda value: seeds.append(int(value)), seed)
    return keep_mask(seed, shape, rate)

  model = random_model(TINY, tokenizer, dropout=0.1)
  monkeypatch.setattr(dropout, "keep_mask", noting)
  jax.jit(model.apply)(model.params, model.tokenize(["a"], ["b"]), jax.random.key(0))
  jax.effects_barrier()
  # As in T5: each stack's input and output, 4 in an encoder layer and 6 in a decoder layer.
  assert len(seeds) == len(set(seeds)) == 2 * 2 + 2 * 4 + 2 * 6
