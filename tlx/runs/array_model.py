"""A small network over arrays, with its linear readout."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from tlx.core import hosts, placing
from tlx.core.errors import UserError
from tlx.core.types import Batch, Context, Params
from tlx.data.labelled import make_batch
from tlx.models import Execution, Usage
from tlx.runs.blueprint import Blueprint

_AT_ONCE = 512


@dataclass(frozen=True, eq=False, repr=False)
class ArrayModel:
  """What `tlx.load` returns for a run on labelled arrays. Bytes are scaled to run from 0 to 1."""

  blueprint: Blueprint
  params: Params
  mesh: Mesh
  usage: Usage
  execution: Execution

  def features(self, inputs: Any) -> np.ndarray:
    return self._compute(inputs, 0)

  def outputs(self, inputs: Any) -> np.ndarray:
    """Logits, of `usage.labels` or of a denoiser's inputs."""
    return self._compute(inputs, 1)

  def predict(self, inputs: Any) -> list[str]:
    if not (labels := self.usage.labels):
      raise UserError("This network was trained without labels. Use its features.")
    return [labels[best] for best in self.outputs(inputs).argmax(axis=1)]

  def __repr__(self) -> str:
    return f"ArrayModel({self.blueprint.architecture})"

  def _compute(self, inputs: Any, part: int) -> np.ndarray:
    assert self.blueprint.spec
    array, shape = np.asarray(inputs), tuple(self.blueprint.spec.input_shape or ())
    if array.dtype.kind not in "biuf" or math.prod(array.shape[1:]) != math.prod(shape):
      raise UserError(f"Each input must be numbers of the shape {shape}, not {array.shape[1:]}.")
    array, parts = array.reshape(len(array), *shape), []
    for start in range(0, max(len(array), 1), _AT_ONCE):
      rows = make_batch(array, np.arange(start, min(start + _AT_ONCE, len(array))))
      padded = {name: placing.pad_to(own, (_AT_ONCE,)) for name, own in rows.items()}
      placed = placing.place_rows(self.mesh, padded)
      computed = _run(self.blueprint, self.execution, self.params, placed)[part]
      parts.append(hosts.whole(computed)[: len(rows["weights"])])
    return np.concatenate(parts)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(blueprint: Blueprint, execution: Execution, params: Params, batch: Batch) -> Any:
  base = blueprint.base(execution)
  features_ND = base.features(params, batch, Context())
  return features_ND, base.readout(params, features_ND)
