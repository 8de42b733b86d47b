"""A network over arrays, pictures or clips, with its linear readout."""

import itertools
import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from tlx.core import hosts, meshes, placing, sharding
from tlx.core.errors import UserError
from tlx.core.types import Batch, Context, Params
from tlx.data.labelled import array_batches
from tlx.data.media_files import as_examples
from tlx.inference.batching import over_first
from tlx.layers.segments import require_pooling, within
from tlx.models import Execution, Multimodal, Usage
from tlx.models.heads import READOUT
from tlx.models.media import MediaFamily, reads_frames
from tlx.models.model import ArrayOrigin, require_layers
from tlx.runs.array_goals import Classes, Transcripts
from tlx.runs.blueprint import Blueprint
from tlx.runs.written_answers import Answers

_BATCHES_IN_A_CALL = 8  # on a CPU
# With AVX2, Eigen's convolutions and tall products are 1.2 to 1.4 times as fast as YNNPACK's.
_BY_EIGEN = {"xla_cpu_experimental_ynn_fusion_type": ""}


@dataclass(frozen=True, eq=False, repr=False)
class ArrayModel:
  """What `tlx.load` returns for a model of images or audio, or a run on labelled arrays.

  The first two take a folder, or a list of paths or arrays. A small network takes an array of
  examples, whose bytes are scaled to run from 0 to 1.

  >>> tlx.load("google/vit-base-patch16-224").predict(["cat.jpg"])
  """

  blueprint: Blueprint
  params: Params
  mesh: Mesh
  usage: Usage
  execution: Execution

  @staticmethod
  def open(origin: ArrayOrigin, mesh: Mesh, execution: Execution) -> "ArrayModel":
    blueprint = Blueprint(origin.architecture, spec=origin.spec)
    shapes = blueprint.shapes(mesh) if origin.usage.labels else blueprint.own_shapes(mesh)
    return ArrayModel(blueprint, origin.read(shapes), mesh, origin.usage, execution)

  def features(self, inputs: Any) -> np.ndarray:
    """What the readout reads. Where that is each frame, their mean."""
    return self._rows(inputs, _features)

  def embed(self, inputs: Any, layers: Sequence[int] | None, pooling: str | None) -> np.ndarray:
    """The pooled states of `layers` side by side or, with neither setting, the `features`."""
    if layers is None and pooling is None:
      return self.features(inputs)
    if not isinstance(network := self.blueprint.architecture, MediaFamily):
      raise UserError("A small network has only its features. Drop the layers and the pooling.")
    require_pooling(pooling := pooling or network.pooling)
    require_layers(self.params, layers := (-1,) if layers is None else tuple(layers))
    return self._rows(inputs, _pooled_layers, layers, pooling)

  def outputs(self, inputs: Any) -> Any:
    """Logits, of `usage.labels` or of a denoiser's inputs. A CTC model's are a list of frames'."""
    if READOUT not in self.params or isinstance(self.blueprint.architecture, Multimodal):
      raise UserError("This model has no classifier. Fine-tune it, or use its features.")
    if not reads_frames(network := self.blueprint.architecture):
      return self._rows(inputs, _outputs)
    clips = as_examples(inputs, network, None)
    logits = dict(self.each(clips, _outputs))
    return [logits[n][: network.frames(size)] for n, size in enumerate(clips.lengths)]  # type: ignore[union-attr]

  def outputs_for(self, batch: Batch) -> np.ndarray:
    return hosts.whole(self._start(_outputs, [batch]))[0, : len(batch["weights"])]

  def predict(self, inputs: Any) -> list[str]:
    """A label, a transcript or an answer for each input."""
    return self.goal.predict(self, inputs)

  @property
  def goal(self) -> Classes | Transcripts | Answers:
    if isinstance(self.blueprint.architecture, Multimodal):
      return Answers(self.usage.max_new_tokens)
    if not (labels := self.usage.labels):
      raise UserError("This network has no labels. Fine-tune it, or use its features.")
    return (Transcripts if reads_frames(self.blueprint.architecture) else Classes)(labels)

  def each(self, examples: Any, compute: Callable[..., Any], *settings: Any) -> Iterator[Any]:
    """Each example's index and its part of the result. Files are read while the last call runs."""
    started = (
      (indices, self._start(compute, batches, *settings))
      for indices, batches in _calls(examples, self._room)
    )
    pending = next(started, None)
    while pending:
      (indices, results), pending = pending, next(started, None)
      for own, result in zip(indices, hosts.whole(results), strict=False):
        yield from zip(own.tolist(), result, strict=False)

  def __repr__(self) -> str:
    return f"ArrayModel({self.blueprint.architecture})"

  def _rows(self, inputs: Any, compute: Callable[..., Any], *settings: Any) -> np.ndarray:
    examples = as_examples(inputs, self.blueprint.architecture, self.blueprint.spec)
    if not len(examples):
      like = self._start(compute, [self.blueprint.one_example()], *settings)
      return np.zeros((0, *like.shape[2:]), like.dtype)
    rows = dict(self.each(examples, compute, *settings))
    return np.array([rows[number] for number in range(len(examples))])

  @property
  def _room(self) -> int:
    """The batches in a call."""
    is_cpu = meshes.device_of(self.mesh).platform == "cpu"
    return _BATCHES_IN_A_CALL if is_cpu and self.blueprint.reads_media else 1

  def _start(self, compute: Callable[..., Any], batches: Sequence[Batch], *settings: Any) -> Any:
    stacked = jax.tree.map(lambda *own: placing.pad_to(np.stack(own), (self._room,)), *batches)
    by_eigen = (
      self._room > 1 and self.execution.dtype == "float32" and platform.machine() == "x86_64"
    )
    how = (compute, self.blueprint, self.execution, settings)
    return (_run_by_eigen if by_eigen else _run)(
      self.mesh, *how, self.params, placing.place_rows(self.mesh, stacked, axis=1), len(batches)
    )


def _calls(examples: Any, room: int) -> Iterator[Any]:
  """A few batches of one shape at a time: the indices of each, and the batches."""
  for _, alike in itertools.groupby(array_batches(examples), lambda own: own[1]["inputs"].shape):
    yield from (zip(*call, strict=True) for call in itertools.batched(alike, room))


def _each_batch(
  compute: Callable[..., Any],
  blueprint: Blueprint,
  execution: Execution,
  settings: tuple[Any, ...],
  params: Params,
  batches: Batch,
  count: int,
) -> jax.Array:
  return over_first(
    count, batches, lambda batch: compute(blueprint, execution, params, batch, *settings)
  )


_run, _run_by_eigen = (
  sharding.jit_on_mesh((0, 1, 2, 3), compiler_options=own)(_each_batch) for own in (None, _BY_EIGEN)
)


def _outputs(blueprint: Blueprint, execution: Execution, params: Params, batch: Batch) -> jax.Array:
  return blueprint.base(execution).outputs(params, batch, Context())


def _features(blueprint: Blueprint, execution: Execution, params: Params, batch: Batch) -> Any:
  features = blueprint.base(execution).features(params, batch, Context())
  if not reads_frames(network := blueprint.architecture):
    return features
  is_real_NL = within(network.frames(batch["lengths"]), features)  # type: ignore[union-attr]
  return features.mean(axis=1, where=is_real_NL[..., None])


def _pooled_layers(
  blueprint: Blueprint,
  execution: Execution,
  params: Params,
  batch: Batch,
  layers: tuple[int, ...],
  pooling: str,
) -> jax.Array:
  every = blueprint.backbone(execution).run(
    "pooled_layers", blueprint.weights(params), batch, pooling
  )
  return jnp.hstack([every[layer] for layer in layers])
