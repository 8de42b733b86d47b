"""Mixed precision: bfloat16 enters matrix products, and all else stays in float32 or wider."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from tlx.core import meshes, sharding
from tlx.core.errors import UserError, suggest

DTYPES = ("float32", "bfloat16")
_VOCABULARY, _FEW_ROWS, _SLICES = 2**14, 128, 16


def resolve_dtype(dtype: str, mesh: Mesh) -> str:
  """Turns "auto" into the faster of float32 and bfloat16 on the mesh's devices."""
  if dtype == "auto":
    return "bfloat16" if meshes.is_imagined(mesh) or _has_bfloat16_units() else "float32"
  if dtype not in DTYPES:
    raise UserError(f"Unknown dtype {dtype!r}. {suggest(dtype, [*DTYPES, 'auto'])}")
  return dtype


def _has_bfloat16_units() -> bool:
  device = jax.local_devices()[0]
  if device.platform == "cpu":
    cpuinfo = Path("/proc/cpuinfo")
    return cpuinfo.exists() and "bf16" in cpuinfo.read_text()
  capability = str(getattr(device, "compute_capability", ""))
  return not capability.startswith(("5.", "6.", "7."))  # NVIDIA before Ampere


def matmul(a: jax.Array, b: jax.Array, dtype: str, *, transpose_b: bool = False) -> jax.Array:
  """`a @ b` over matching leading axes, with operands rounded to `dtype` and a wide result.

  Under "float32" nothing is rounded, so float64 stays float64.
  """
  if dtype == "float32":
    return _dot(a, b, -1, -1 if transpose_b else -2, precision="highest")
  return _bfloat16_matmul(a.astype(jnp.float32), b.astype(jnp.float32), transpose_b)


def sum_of_squares(x: jax.Array) -> jax.Array:
  """As a dot product, which unlike the squares is not first written out to memory."""
  return jnp.tensordot(x, x, x.ndim, precision="highest")


def _dot(
  a: jax.Array, b: jax.Array, a_axis: int, b_axis: int, precision: str | None = None
) -> jax.Array:
  batch = tuple(range(a.ndim - 2))
  axes = (((a.ndim + a_axis,), (b.ndim + b_axis,)), (batch, batch))
  return jax.lax.dot_general(a, b, axes, precision, jnp.result_type(a, b, jnp.float32))


# JAX's own rule would multiply the float32 cotangent in float32, at half the speed, and then
# round the weight's gradient to bfloat16. These rules are plain JAX, so they differentiate again.
@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _bfloat16_matmul(a: jax.Array, b: jax.Array, transpose_b: bool) -> jax.Array:
  return _forward(a, b, transpose_b)[0]


def _forward(
  a: jax.Array, b: jax.Array, transpose_b: bool
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
  a, b = _round(a), _round(b)
  product = _dot(a, b, -1, -1 if transpose_b else -2)
  if is_cpu() and product.shape[-1] >= _VOCABULARY:
    # Fused into a softmax's second derivative, it would read all of `b` again for every few rows.
    product = jax.lax.optimization_barrier(product)
  return product, (a, b)


def _backward(
  transpose_b: bool, operands: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
  a, b = operands
  cotangent = _round(cotangent)
  left, right = (cotangent, a) if transpose_b else (a, cotangent)
  a_bar = _long_dot(cotangent, b) if transpose_b else _dot(cotangent, b, -1, -1)
  return a_bar, _dot(left, right, -2, -2)


def _long_dot(a: jax.Array, b: jax.Array) -> jax.Array:
  """`a @ b`. For a few rows and a tall `b`, in slices whose columns stay in the CPU's cache."""
  if not is_cpu() or a.ndim > 2 or len(a) > _FEW_ROWS or len(b) < _VOCABULARY or len(b) % _SLICES:
    return _dot(a, b, -1, -2)
  parts = a.reshape(len(a), _SLICES, -1).swapaxes(0, 1)
  parts = jax.lax.optimization_barrier(parts.ravel()).reshape(parts.shape)
  return jax.lax.optimization_barrier(_dot(parts, b.reshape(_SLICES, -1, b.shape[1]), -1, -2)).sum(
    0
  )


def is_cpu() -> bool:
  """With whole weights, that is: reshaping one that is split would gather it."""
  if mesh := sharding.current_mesh():
    return meshes.device_of(mesh).platform == "cpu" and mesh.size == mesh.shape["data"]
  return jax.default_backend() == "cpu"


def _round(x: jax.Array) -> jax.Array:
  if not is_cpu():
    return x.astype(jnp.bfloat16)
  # By way of a flat array, since XLA's CPU backend widens an operand that it sees transposed.
  return x.ravel().astype(jnp.bfloat16).reshape(x.shape)


_bfloat16_matmul.defvjp(_forward, _backward)
