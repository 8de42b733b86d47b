"""A second copy of some weights, as a state keeps for an anchor or a teacher."""

import jax
import jax.numpy as jnp

from tlx.core.types import Params


def copied(tree: Params) -> Params:
  """With buffers of its own, since the train step writes over the original's.

  XLA drops a bare copy. On a GPU, a program that returns one array twice and reuses its inputs'
  memory then gets other outputs wrong.
  """
  return jax.tree.map(jnp.copy, jax.lax.optimization_barrier(tree))
