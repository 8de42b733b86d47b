"""Losses over a network's outputs, for each example of a packed batch."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tlx.core import meshes, sharding
from tlx.core.types import Batch, Context, LossOutput, Mean, Params
from tlx.models.network import Network

MOST_LOGITS = 2**26
"""That a device holds at once in training: 256 MiB, where all of them could take many GiB.

A lone CPU holds four times as many, having more memory to spare than time to compute them again.
"""


def cross_entropy(logits_V: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
  """−log softmax(logits)[target], and the log of the softmax's normaliser Z."""
  peak_1 = jax.lax.stop_gradient(logits_V).max(axis=-1, keepdims=True)
  log_z = jnp.log(jnp.exp(logits_V - peak_1).sum(axis=-1)) + peak_1[..., 0]
  return log_z - _at(logits_V, targets[..., None]), log_z


@jax.custom_jvp
def _at(logits_V: jax.Array, targets_1: jax.Array) -> jax.Array:
  """A gather whose derivative is a comparison's, which unlike a scatter fuses with the softmax."""
  return jnp.take_along_axis(logits_V, targets_1, axis=-1, mode="clip")[..., 0]


@_at.defjvp
def _at_slope(primals: tuple[jax.Array, jax.Array], tangents: Any) -> tuple[jax.Array, jax.Array]:
  is_target_V = jnp.arange(primals[0].shape[-1]) == primals[1]
  return _at(*primals), jnp.where(is_target_V, tangents[0], 0).sum(axis=-1)


def per_example(values_BL: jax.Array, segments_BL: jax.Array) -> Mean:
  """Sums and token counts [B, L] whose column s is the row's example s + 1, or else zero."""

  def by_segment(values_L: jax.Array, segments_L: jax.Array) -> jax.Array:
    return jax.ops.segment_sum(values_L, segments_L, len(segments_L) + 1)[1:]

  total_BL = jax.vmap(by_segment)(values_BL, segments_BL)
  return Mean(total_BL, jax.vmap(by_segment)(jnp.ones_like(values_BL), segments_BL))


def in_chunks(function: Callable[..., Any], chunks: int, *arrays_BL: jax.Array) -> Any:
  """`function` on a few positions at a time. The backward pass computes each chunk again."""
  if chunks <= 1:
    return function(*arrays_BL)
  rows, length = arrays_BL[0].shape[:2]
  size = math.ceil(length / chunks)

  def split(array: jax.Array) -> jax.Array:
    array = jnp.pad(array, [(0, 0), (0, -length % size)] + [(0, 0)] * (array.ndim - 2))
    return array.reshape(rows, -1, size, *array.shape[2:]).swapaxes(0, 1)

  one = jax.checkpoint(lambda parts: function(*parts), prevent_cse=False)
  results = jax.lax.map(one, list(map(split, arrays_BL)))
  return jax.tree.map(lambda parts: parts.swapaxes(0, 1).reshape(rows, -1)[:, :length], results)


def _most_logits() -> int:
  if (mesh := sharding.current_mesh()) is None:
    return MOST_LOGITS
  is_lone_cpu = mesh.size == 1 and meshes.device_of(mesh).platform == "cpu"
  return MOST_LOGITS * (4 if is_lone_cpu else mesh.size)


def text_to_text(
  network: Network,
  params: Params,
  batch: Batch,
  context: Context,
  *,
  z_loss: float = 1e-4,
  label_smoothing: float = 0.0,
) -> LossOutput:
  """Cross-entropy of each target token, plus T5's `z_loss` · log²Z, which keeps logits small."""

  def losses(hidden_BLD: jax.Array, targets_BL: jax.Array) -> tuple[jax.Array, jax.Array]:
    logits_BLV = network.logits_from(params, hidden_BLD)
    nats_BL, log_z_BL = cross_entropy(logits_BLV, targets_BL)
    loss_BL = nats_BL + z_loss * log_z_BL**2
    if label_smoothing:
      loss_BL += label_smoothing * (log_z_BL - logits_BLV.mean(axis=-1) - nats_BL)
    return loss_BL, nats_BL

  hidden_BLD, targets_BL = network.hidden_for(params, batch, context.key), batch["targets"]
  chunks = math.ceil(targets_BL.size * network.vocab_size / _most_logits())
  loss_BL, nats_BL = in_chunks(losses, chunks, hidden_BLD, targets_BL)
  segments_BL = batch["target_segments"]
  metrics = {"cross_entropy": per_example(nats_BL, segments_BL)}
  return LossOutput(per_example(loss_BL, segments_BL), metrics, context.state)
