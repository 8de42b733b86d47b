"""Log-likelihoods of given answers."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from tlx.core import hosts, placing, sharding
from tlx.core.ragged import Examples, Ragged
from tlx.core.types import Batch, Params
from tlx.data.packing import Packer
from tlx.inference.batching import by_length
from tlx.inference.generation import leave_room, start_decoding
from tlx.inference.rows import fitted
from tlx.layers.transformer import Cache
from tlx.models.model import Model
from tlx.models.network import Network
from tlx.objectives.losses import cross_entropy

_CANDIDATES_AT_ONCE, _TOKENS_AT_ONCE = 64, 2048


def score_candidates(model: Model, inputs: Ragged, candidates: Ragged) -> np.ndarray:
  """log p(candidate | input) as [N, C]. An input is encoded once for many candidates."""
  inputs = leave_room(model, inputs, int(candidates.lengths.max()))
  groups = -(-len(candidates) // _CANDIDATES_AT_ONCE)
  count = -(-len(candidates) // groups)
  padded = candidates.pad(groups * count, int(candidates.lengths.max()))
  scores_NC = np.zeros((len(inputs), len(padded[0])), np.float32)
  for indices, batch in by_length(inputs, count, sharding.row_shards(model.mesh)):
    placed = placing.place_rows(model.mesh, batch)
    for start in range(0, len(candidates), count):
      group = slice(start, start + count)
      scores_BC = _score(
        model.mesh, model.params, placed, padded[0][group], padded[1][group], model.network
      )
      scores_NC[indices, group] = hosts.whole(scores_BC)[: len(indices)]
  return scores_NC[:, : len(candidates)]


@sharding.jit_on_mesh(static_argnums=(4,))
def _score(
  params: Params, batch: Batch, tokens_CL: jax.Array, real_CL: jax.Array, network: Network
) -> jax.Array:
  rows, (count, length) = len(batch["inputs"]), tokens_CL.shape
  step, cache = start_decoding(network, params, batch, length, count)
  tokens = jnp.tile(tokens_CL, (rows, 1))

  def advance(cache: Cache, position: jax.Array) -> tuple[Cache, jax.Array]:
    logits, cache = step(tokens[:, position - 1], cache)
    return cache, cross_entropy(logits, tokens[:, position])[0].reshape(rows, count)

  _, nats_LBC = jax.lax.scan(advance, cache, jnp.arange(length))
  return -jnp.sum(nats_LBC * real_CL.T[:, None], axis=0)


def token_losses(
  model: Model, examples: Examples
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
  """For every target token, a batch at a time: its example's index, its id and −log p."""
  tokens = len(examples.inputs.values) + len(examples.targets.values)
  shards = sharding.row_shards(model.mesh)
  count = min(-(-tokens // (_TOKENS_AT_ONCE * shards)), examples.size)
  # Strided, so that batches are alike even if the source is sorted.
  groups = [np.arange(start, examples.size, count) for start in range(count)]
  sample = [examples.take(group) for group in groups[:512]]
  packer = Packer.plan(sample, row_multiple=shards, rungs=1)
  for group in groups:
    batch = packer(examples.take(group))
    placed = placing.place_rows(model.mesh, fitted(model, batch))
    nats_BL = hosts.whole(_token_losses(model.mesh, model.params, placed, model.network))
    rows, columns = np.nonzero(batch["target_segments"])
    numbers = batch["examples"][rows, batch["target_segments"][rows, columns] - 1]
    yield group[numbers - 1], batch["targets"][rows, columns], nats_BL[rows, columns]


@sharding.jit_on_mesh(static_argnums=(2,))
def _token_losses(params: Params, batch: Batch, network: Network) -> jax.Array:
  return cross_entropy(network.logits_for(params, batch), batch["targets"])[0]
