"""A gradient whose own gradient is taken forward over reverse.

A Hessian is symmetric, so its product with a vector is a `jvp` of the gradient, which stores no
activations between the inner step and the outer backward pass. Kemaev et al. 2025 (MixFlow-MG),
arXiv:2505.00793.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from tlx.core import closures
from tlx.core.types import Mean, Params

Sums = Callable[[Params], Mean]
"""A loss's total and weight, as scalars."""

Gradient = Callable[[Sums, Params], tuple[Mean, Params]]


def plain(sums: Sums, params: Params) -> tuple[Mean, Params]:
  """The sums, and the gradient of their total."""
  (total, weight), grads = jax.value_and_grad(lambda p: tuple(sums(p)), has_aux=True)(params)
  return Mean(total, weight), grads


def detached(sums: Sums, params: Params) -> tuple[Mean, Params]:
  """The same, taken for a constant by any outer gradient."""
  return jax.lax.stop_gradient(
    plain(*jax.lax.stop_gradient((closures.hoist(sums, params), params)))
  )


def forward_over_reverse(sums: Sums, params: Params) -> tuple[Mean, Params]:
  """The same, with an exact outer gradient for `params` and all that `sums` closes over."""
  return _gradient(closures.hoist(sums, params), params)


_gradient = jax.custom_vjp(plain)


def _forward(sums: Any, params: Any) -> tuple[tuple[Mean, Params], Any]:
  moving, fixed = closures.perturbed(sums)
  params = closures.combine(*closures.perturbed(params))
  return plain(closures.combine(moving, fixed), params), (moving, fixed, params)


def _backward(residuals: Any, cotangents: Any) -> tuple[Any, Params]:
  moving, fixed, params = residuals

  def gradients(seeds: Mean, params: Params) -> tuple[Any, Params]:
    return jax.vjp(lambda m, p: closures.combine(m, fixed)(p), moving, params)[1](seeds)

  # Moving the seeds adds the first-order terms of whatever used the sums themselves.
  tangents = closures.dense(cotangents)
  seeds = optax.tree.zeros_like(tangents[0])
  seeds = seeds._replace(total=jnp.ones_like(seeds.total))
  return jax.jvp(gradients, (seeds, params), tuple(tangents))[1]


_gradient.defvjp(_forward, _backward, symbolic_zeros=True)
