"""Fused attention kernels. One is used only after it has matched plain attention on this device."""

import concurrent.futures
import functools
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

from tlx.core import hosts, meshes, sharding

Attend = Callable[..., jax.Array]
"""From queries, keys, values, a mask [B, L, M] and a bias [H, L, M] or None, to [B, H, L, K]."""

_log = logging.getLogger(__name__)
_MASKED, _TOLERANCE = -3e4, 0.03  # the tolerance is a few roundings to bfloat16


class Kernel(NamedTuple):
  name: str
  attend: Callable[..., jax.Array]  # of queries, keys, values and a bias [B, H, L, M], unscaled
  shortest: int  # below this length, plain attention's scores are small


def cudnn(*arrays: jax.Array, implementation: Any = "cudnn") -> jax.Array:
  queries, keys, values = (array.swapaxes(1, 2) for array in arrays[:3])
  return jax.nn.dot_product_attention(
    queries, keys, values, arrays[3], scale=1.0, implementation=implementation
  ).swapaxes(1, 2)


def tpu_flash(queries: jax.Array, keys: jax.Array, *others: jax.Array) -> jax.Array:
  from jax.experimental.pallas.ops.tpu import flash_attention as flash

  side = int(np.gcd.reduce([queries.shape[2], keys.shape[2], 512]))
  blocks = flash.BlockSizes(side, side, side, 1, *[side] * 7)
  return flash.flash_attention(queries, keys, *others, block_sizes=blocks)


KERNELS = {"gpu": Kernel("cuDNN", cudnn, 256), "tpu": Kernel("Pallas flash", tpu_flash, 1024)}


def verified_kernel(
  queries_BHLK: tuple[int, ...], keys_BHMK: tuple[int, ...], reference: Attend
) -> Attend | None:
  """For arrays of these shapes on the current mesh, if there is one."""
  mesh = sharding.current_mesh()
  if mesh is None or meshes.is_imagined(mesh):
    return None
  kernel = KERNELS.get(meshes.device_of(mesh).platform)
  if kernel is None or min(queries_BHLK[2], keys_BHMK[2]) < kernel.shortest:
    return None
  spec = sharding.spec(mesh, queries_BHLK, "rows", "heads", "", "")
  rows, heads, length, width = NamedSharding(mesh, spec).shard_shape(queries_BHLK)
  if not _passes_everywhere(kernel, reference, (min(rows, 2), heads, length, keys_BHMK[2], width)):
    return None
  on_each_device = jax.shard_map(
    kernel.attend, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
  )
  return functools.partial(_attend, on_each_device)


def _attend(
  attend: Callable[..., jax.Array],
  queries_BHLK: jax.Array,
  keys_BHMK: jax.Array,
  values_BHMK: jax.Array,
  mask_BLM: jax.Array,
  bias_HLM: jax.Array | None,
) -> jax.Array:
  bias_BHLM = jnp.where(mask_BLM[:, None], 0.0 if bias_HLM is None else bias_HLM, _MASKED)
  bias_BHLM = jnp.broadcast_to(bias_BHLM, (*queries_BHLK.shape[:3], keys_BHMK.shape[2]))
  arrays = (queries_BHLK, keys_BHMK, values_BHMK, bias_BHLM)
  return attend(*(array.astype(jnp.bfloat16) for array in arrays)).astype(jnp.float32)


@functools.cache
def _passes_everywhere(kernel: Kernel, reference: Attend, sizes: tuple[int, ...]) -> bool:
  with concurrent.futures.ThreadPoolExecutor(1) as thread:  # which is outside the caller's trace
    faults = hosts.together("kernel", thread.submit(_fault, kernel, reference, sizes).result)
  if fault := next(filter(None, faults), None):
    _log.info("Attention over %d × %d is plain, since %s %s", *sizes[2:4], kernel.name, fault)
  else:
    _log.info("Attention over %d × %d is fused: %s matches plain", *sizes[2:4], kernel.name)
  return not fault


def _fault(kernel: Kernel, reference: Attend, sizes: tuple[int, ...]) -> str | None:
  """How the kernel's output or any of its gradients differs, on packed rows."""
  rows, heads, length, memory, width = sizes
  rng = np.random.default_rng(0)
  queries, cotangent = rng.standard_normal((2, rows, heads, length, width), np.float32)
  keys, values = rng.standard_normal((2, rows, heads, memory, width), np.float32)
  bias = rng.standard_normal((heads, length, memory), np.float32)
  segments = [np.arange(n) * (2 + np.arange(rows)[:, None]) // n for n in (length, memory)]
  mask = segments[0][:, :, None] == segments[1][:, None]

  @functools.partial(jax.jit, static_argnums=0)
  def results(attend: Attend, mask: Any, cotangent: Any, *arrays: Any) -> list[jax.Array]:
    output, backward = jax.vjp(lambda q, k, v, b: attend(q, k, v, mask, b), *arrays)
    return [output, *backward(cotangent)]

  arguments = (mask, cotangent, queries * width**-0.5, keys, values, bias)
  try:
    found = jax.device_get(results(functools.partial(_attend, kernel.attend), *arguments))
  except Exception as error:  # kernels refuse shapes, chips and libraries in many ways
    return f"does not run ({str(error).strip().splitlines()[0]:.200})"
  names = [
    "output",
    *(f"gradient for the {part}" for part in ("queries", "keys", "values", "bias")),
  ]
  for name, theirs, ours in zip(names, found, results(reference, *arguments), strict=True):
    if not np.linalg.norm(theirs - ours) <= _TOLERANCE * np.linalg.norm(ours):
      return f"has the wrong {name}"
  return None
