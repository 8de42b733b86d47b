import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.helpers import assert_close
from tlx.core import meshes, selectors
from tlx.core.errors import UserError
from tlx.core.fingerprints import describe
from tlx.core.precision import matmul
from tlx.core.ragged import Ragged


@pytest.mark.parametrize("seed", range(5))
def test_ragged_arrays_act_as_lists(seed):
  rng = np.random.default_rng(seed)
  lists = [rng.integers(0, 9, n).tolist() for n in rng.integers(0, 9, 20)]
  ragged, indices = Ragged.from_lists(lists), rng.integers(0, 20, 30)
  assert [row.tolist() for row in ragged.take(indices)] == [lists[i] for i in indices]
  cut = [row if len(row) <= 4 else row[:3] + row[-1:] for row in lists]
  assert [row.tolist() for row in ragged.truncate(4)] == cut
  tokens, real = ragged.pad(22, 9)
  assert [row[mask > 0].tolist() for row, mask in zip(tokens, real, strict=True)] == [
    *lists,
    [],
    [],
  ]


def test_split_and_merge_undo_each_other():
  params = {"encoder": {"a": {"kernel": 1, "scale": 2}}, "head": {"kernel": 3}}
  chosen, rest = selectors.split(params, "*/kernel")
  assert chosen == {"encoder": {"a": {"kernel": 1}}, "head": {"kernel": 3}}
  assert selectors.merge(chosen, rest) == params
  with pytest.raises(UserError, match="No parameter matches 'decoder"):
    selectors.select(params, ["head/*", "decoder/*"])


@pytest.mark.slow
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_bfloat16_products_have_the_float32_derivatives_to_second_order(transpose_b, batch):
  rng = np.random.default_rng(0)
  a = rng.normal(size=(*batch, 5, 7)).astype("f4")
  b = rng.normal(size=(*batch, 4, 7) if transpose_b else (*batch, 7, 4)).astype("f4")

  def derivatives(product):
    grad = jax.grad(lambda a, b: jnp.sum(product(a, b) ** 2), (0, 1))
    twice = jax.grad(lambda a, b: jnp.sum(grad(a, b)[1] ** 2), (0, 1))
    return grad(a, b), jax.jvp(grad, (a, b), (a, b))[1], twice(a, b)

  ours = derivatives(functools.partial(matmul, dtype="bfloat16", transpose_b=transpose_b))
  assert_close(ours, derivatives(lambda a, b: a @ (b.mT if transpose_b else b)), 0.03)
  assert {leaf.dtype.name for leaf in jax.tree.leaves(ours)} == {"float32"}


def test_a_mesh_must_cover_the_devices():
  with pytest.raises(UserError, match="covers 4 devices and there are 1"):
    meshes.make_mesh({"data": 2, "model": 2})
  with pytest.raises(UserError, match="cannot have rows=1"):
    meshes.make_mesh({"rows": 1})


def test_fingerprints_see_a_notebook_functions_code_constants_and_helpers():
  def fingerprint(prefix="a", helper="x.lower()", default=1):
    cell = {"__name__": "notebook", "PREFIX": prefix}
    exec(f"def helper(x): return {helper}\ndef f(x, n={default}): return PREFIX + helper(x)", cell)
    return describe(cell["f"], code=True)

  assert fingerprint() == fingerprint()
  for change in ({"prefix": "b"}, {"helper": "x.upper()"}, {"default": 2}):
    assert fingerprint(**change) != fingerprint()
