"""A vector for each text, from the stack that reads inputs."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.ragged import Ragged
from tlx.core.types import Batch, Params
from tlx.inference.rows import one_target_each, run_packed
from tlx.layers import segments
from tlx.models.backbones import unit
from tlx.models.ensembles import require_single
from tlx.models.model import Model, require_layers
from tlx.models.network import Network


def embed(
  model: Model, inputs: Ragged, layers: Sequence[int], pooling: str, normalize: bool
) -> np.ndarray:
  """The pooled states of these layers, side by side. Layer 0 is the embedding, and -1 the last."""
  segments.require_pooling(pooling)
  require_single(model, "embed texts")
  require_layers(model.params, layers)
  if not len(inputs):
    return np.zeros((0, len(layers) * model.network.width), np.float32)
  examples = one_target_each(inputs)
  return run_packed(
    model, examples, _embed, layers=tuple(layers), pooling=pooling, normalize=normalize
  )


def _embed(
  network: Network,
  params: Params,
  batch: Batch,
  layers: tuple[int, ...],
  pooling: str,
  normalize: bool,
) -> jax.Array:
  own_BL, wanted_BS = batch["input_segments"], batch["target_segments"]
  every = network.layers_for(params, batch)
  states_BLD = jnp.concatenate([every[layer] for layer in layers], axis=-1)
  pooled_BSD = segments.pooled(states_BLD, wanted_BS, own_BL, pooling)
  return unit(pooled_BSD) if normalize else pooled_BSD
