"""The states of a frozen network's body, computed once for all epochs."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tlx.core.placing import pad_to
from tlx.core.types import Batch, Params
from tlx.data.media import Media, rung
from tlx.layers.segments import within
from tlx.models import Execution
from tlx.models.media import States
from tlx.runs.array_model import ArrayModel
from tlx.runs.blueprint import Blueprint

MOST_BYTES = 2**32


@dataclass(frozen=True, eq=False)
class FrozenStates:
  states: list[np.ndarray]  # of each example: [frames, layers, width]
  is_ragged: bool

  @staticmethod
  def of(model: ArrayModel, media: Media) -> "FrozenStates | None":
    """None if they would take too much memory."""
    network: Any = media.network
    body = functools.partial(_body, model.blueprint, model.execution)
    _, frames, *frame = jax.eval_shape(body, model.params, *network.example()).shape
    counts, is_pooled = np.full(len(media), frames), model.blueprint.backbone(model.execution).pools
    if is_ragged := media.lengths is not None and not is_pooled:
      counts = network.frames(media.lengths)
    if 4 * math.prod(frame) * int(counts.sum()) > MOST_BYTES:
      return None
    found = {n: np.array(own[: counts[n]]) for n, own in model.each(media, _body)}
    return FrozenStates([found[number] for number in range(len(media))], is_ragged)

  def batch(self, indices: np.ndarray) -> Batch:
    lengths_N = np.array([len(self.states[index]) for index in indices])
    width = rung(lengths_N.max(), 2) if self.is_ragged else lengths_N[0]
    states_NLKD = np.array([pad_to(self.states[index], (width,)) for index in indices])
    own_NL = within(lengths_N, states_NLKD).astype(np.int32)
    states = States(list(np.moveaxis(states_NLKD, 2, 0)), own_NL)
    return {"states": states, "weights": np.ones(len(indices), np.float32)}


def _body(blueprint: Blueprint, execution: Execution, params: Params, batch: Batch) -> jax.Array:
  layers, _ = blueprint.backbone(execution).run("body", blueprint.weights(params), batch)
  return jnp.stack(layers, axis=2)
