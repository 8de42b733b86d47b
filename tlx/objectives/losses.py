"""Losses over a network's outputs, for each example of a packed batch."""

import jax
import jax.numpy as jnp

from tlx.core.types import Batch, Context, LossOutput, Mean, Params
from tlx.models.encoder_decoder import EncoderDecoder


def cross_entropy(logits_V: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
  """−log softmax(logits)[target], and the log of the softmax's normaliser Z."""
  log_z = jax.nn.logsumexp(logits_V, axis=-1)
  # A comparison, not a gather: its gradient fuses with the softmax's and needs no scatter.
  is_target_V = jnp.arange(logits_V.shape[-1]) == targets[..., None]
  return log_z - jnp.sum(jnp.where(is_target_V, logits_V, 0), axis=-1), log_z


def per_example(values_BL: jax.Array, segments_BL: jax.Array) -> Mean:
  """Sums and token counts [B, L] whose column s is the row's example s + 1, or else zero."""

  def by_segment(values_L: jax.Array, segments_L: jax.Array) -> jax.Array:
    return jax.ops.segment_sum(values_L, segments_L, len(segments_L) + 1)[1:]

  total_BL = jax.vmap(by_segment)(values_BL, segments_BL)
  return Mean(total_BL, jax.vmap(by_segment)(jnp.ones_like(values_BL), segments_BL))


def text_to_text(
  network: EncoderDecoder,
  params: Params,
  batch: Batch,
  context: Context,
  *,
  z_loss: float = 1e-4,
  label_smoothing: float = 0.0,
) -> LossOutput:
  """Cross-entropy of each target token, plus T5's `z_loss` · log²Z, which keeps logits small."""
  logits_BLV = network.logits_for(params, batch, context.key)
  nats_BL, log_z_BL = cross_entropy(logits_BLV, batch["targets"])
  loss_BL = nats_BL + z_loss * log_z_BL**2
  if label_smoothing:
    loss_BL += label_smoothing * (log_z_BL - logits_BLV.mean(axis=-1) - nats_BL)
  segments_BL = batch["target_segments"]
  metrics = {"cross_entropy": per_example(nats_BL, segments_BL)}
  return LossOutput(per_example(loss_BL, segments_BL), metrics, context.state)
