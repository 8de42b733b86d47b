"""Lets a hand-written gradient rule reach the arrays that a function closes over."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def hoist(function: Callable[..., Any], *args: Any) -> jax.tree_util.Partial:
  """`function`, traced once for such `args`, as a pytree whose leaves are all that it closes over.

  `jax.closure_convert` leaves integers in the closure, where `vmap` and `scan` leak them.
  """
  traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
  program, structure = traced.jaxpr, jax.tree.structure(shapes)

  def call(closed_over: list[Any], *args: Any) -> Any:
    return jax.tree.unflatten(
      structure, jax.core.eval_jaxpr(program, closed_over, *jax.tree.leaves(args))
    )

  return jax.tree_util.Partial(call, list(traced.consts))


def perturbed(primals: Any) -> tuple[Any, Any]:
  """Splits the argument of a `custom_vjp` with symbolic zeros: what needs a gradient, and the rest.

  Frozen weights are among the rest, so no memory is spent on their gradients.
  """
  return (
    jax.tree.map(lambda leaf: leaf.value if leaf.perturbed else None, primals),
    jax.tree.map(lambda leaf: None if leaf.perturbed else leaf.value, primals),
  )


def combine(first: Any, second: Any) -> Any:
  """Joins two trees that have None where the other has a leaf."""
  return jax.tree.map(lambda a, b: b if a is None else a, first, second, is_leaf=_is_none)


def dense(cotangents: Any) -> Any:
  """With arrays in place of symbolic zeros, and None for integers, which have no gradient."""

  def array(leaf: Any) -> Any:
    if not jnp.issubdtype(leaf.dtype, jnp.inexact):
      return None
    is_zero = isinstance(leaf, jax.custom_derivatives.SymbolicZero)
    return jnp.zeros(leaf.shape, leaf.dtype) if is_zero else leaf

  return jax.tree.map(array, cotangents)


def floating(tree: Any) -> tuple[Any, Any]:
  """The leaves that can have a gradient, and the rest."""
  floats = dense(tree)
  return floats, jax.tree.map(lambda leaf, kept: leaf if kept is None else None, tree, floats)


def _is_none(leaf: Any) -> bool:
  return leaf is None
