"""Which parameters a run has and which of them train: all that training and use must agree on."""

import collections
import functools
from dataclasses import dataclass, replace
from typing import Any, cast

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh

from tlx.core import meshes, selectors, sharding
from tlx.core.episodes import TEXT, Spec
from tlx.core.errors import UserError, listing
from tlx.core.selectors import Selector
from tlx.core.types import Batch, Params
from tlx.layers.convolution import RUNNING
from tlx.layers.words import SPELLING
from tlx.meta import Base, Method, batching
from tlx.meta.method import OWN
from tlx.models import Architecture, Backbone, Execution, backbones
from tlx.models.family import Family
from tlx.models.heads import TASK_LAYERS
from tlx.models.media import MediaFamily
from tlx.models.model import AnyOrigin, abstract_params, build_network
from tlx.tuning import Tuner
from tlx.tuning.combined import packs


@dataclass(frozen=True, eq=False)
class Blueprint:
  """The network's own parameters, plus what a tuner, a readout and a method add to them."""

  architecture: Architecture | MediaFamily | Backbone
  tuner: Tuner | None = None
  trainable: Selector | None = None  # of the network's own; by default all, unless there is a tuner
  method: Method | None = None
  spec: Spec | None = None
  transductive: bool = False

  @property
  def reads_text(self) -> bool:
    return isinstance(self.architecture, Architecture)

  @property
  def reads_media(self) -> bool:
    return isinstance(self.architecture, MediaFamily)

  @property
  def starting_tuner(self) -> Tuner | None:
    return self.tuner.for_episodes() if self.tuner and self.method else self.tuner

  def with_outputs(self, outputs: int) -> "Blueprint":
    """For another number of classes."""
    if self.spec:
      return replace(self, spec=replace(self.spec, outputs=outputs))
    model = cast(Architecture, self.architecture)
    assert model.head
    return replace(self, architecture=model.with_head(replace(model.head, outputs=outputs)))

  def with_network(self, network: MediaFamily) -> "Blueprint":
    """One that has the same parameters, and reads another size."""
    spec = self.spec and replace(self.spec, input_shape=network.input_shape)
    return replace(self, architecture=network, spec=spec)

  def own_shapes(self, mesh: Mesh) -> Params:
    if isinstance(self.architecture, Family):
      return abstract_params(self.architecture, mesh)
    return sharding.placed_like(mesh, jax.eval_shape(self.random_backbone, jax.random.key(0)), {})

  def shapes(self, mesh: Mesh) -> Params:
    own = self.own_shapes(mesh)
    _ = self.tuned  # which checks a tuner's targets, before any are packed
    every = jax.eval_shape(lambda own: self.complete(self._pack(own), jax.random.key(0)), own)
    return sharding.placed_like(mesh, every, own)

  def read_own(self, origin: AnyOrigin, mesh: Mesh) -> Params:
    """The network's own parameters as they are held. To be packed, they come a layer at a time."""
    own = self.own_shapes(mesh)
    if not (self.tuner and packs(self.tuner)):
      return origin.read(own)
    parts: dict[str, Params] = collections.defaultdict(dict)
    for path, shape in selectors.flatten(own).items():
      is_apart = origin.in_parts and "/layer_" in path
      parts["/".join(path.split("/")[:2]) if is_apart else ""][path] = shape
    held: Params = {}
    for part in map(selectors.unflatten, parts.values()):
      shapes = sharding.placed_like(mesh, jax.eval_shape(self._pack, part), own)
      packed = jax.device_put(self._pack(origin.read(part)), sharding.of(shapes))
      held = selectors.merge(held, jax.block_until_ready(packed))
    return held

  def backbone(self, execution: Execution) -> Any:
    """The module, for anything but text."""
    if isinstance(self.architecture, Family):
      return build_network(self.architecture, execution)
    return self.architecture.build(execution.dtype)

  def random_backbone(self, key: jax.Array) -> Params:
    network = self.backbone(Execution())
    return nn.unbox(network.init(key, self.one_example(), None, None)["params"])

  def complete(self, held: Params, key: jax.Array) -> Params:
    """All parameters, from the network's own as they are held."""
    own = self.tuner.unpack(held) if self.tuner else held
    tuned = self._tuned(own, key)
    packed = selectors.flatten(own).keys() - selectors.flatten(held).keys()
    if clash := sorted(packed & selectors.flatten(tuned).keys()):
      raise UserError(f"Packed weights cannot train: {listing(clash)}. Leave them out of one set.")
    return selectors.merge(held, tuned)

  @functools.cached_property
  def tuned(self) -> list[str]:
    """The paths of the parameters that a loss is a function of. The rest are frozen."""
    own = self.own_shapes(meshes.imagined())
    return list(selectors.flatten(jax.eval_shape(self._tuned, own, jax.random.key(0))))

  def count(self, params: Params | jax.Array) -> int:
    """A packed weight counts as one."""
    unpack = self.tuner.unpack if self.tuner else dict
    return selectors.count(jax.eval_shape(unpack, {"all": params}))

  def episodes_at_once(self, params: Params, available: int, mesh: Mesh) -> int:
    tuned, frozen = map(selectors.count, selectors.split(params, self.tuned))
    return batching.episodes_at_once(tuned, frozen, available, meshes.device_of(mesh).platform)

  def weights(self, params: Params) -> Params:
    return self.tuner.weights(params) if self.tuner else params

  def merged(self, params: Params) -> Params:
    """What the network reads in use: its own parameters, with the tuner's folded in or beside."""
    merged = self.tuner.merged(params) if self.tuner else params
    return {part: merged[part] for part in self.own_shapes(meshes.imagined())}

  def base(self, execution: Execution) -> Base:
    assert self.spec
    return Base(functools.partial(self._run, execution), self.spec, self._width, self.transductive)

  def _run(
    self,
    execution: Execution,
    params: Params,
    batch: Batch,
    key: jax.Array | None,
    reference: Batch | None,
  ) -> jax.Array:
    weights = self.weights(params)
    if not isinstance(self.architecture, Architecture):
      features = self.backbone(execution).apply({"params": weights}, batch, key, reference)
      return backbones.at_fixed_length(features) if self.method and self.reads_media else features
    network = build_network(self.architecture, execution)
    if self._pools_text:
      return backbones.pooled_text(network, weights, batch, key)
    return network.logits_for(weights, batch, key)

  def _pack(self, own: Params) -> Params:
    return self.tuner.pack(own) if self.tuner else own

  @property
  def _pools_text(self) -> bool:
    return self.reads_text and self.spec is not None and self.spec.kind != TEXT

  def _tuned(self, own: Params, key: jax.Array) -> Params:
    keys = jax.random.split(key, 3)
    if self._pools_text:
      network = build_network(cast(Architecture, self.architecture), Execution())
      own = {part: own[part] for part in network.reader_parts if part in own}
    tuned: Params = {}
    if tuner := self.starting_tuner:
      tuned = selectors.merge(tuner.init(own, keys[0]), selectors.split(own, tuner.trains(own))[0])
    if self.trainable or not self.tuner:
      tuned = selectors.merge(tuned, selectors.split(own, self.trainable or "*")[0])
    if self.reads_media and (top := TASK_LAYERS.rstrip("/")) in own:
      tuned = selectors.merge(tuned, {top: own[top]})
    is_fixed = selectors.flatten(selectors.matches(tuned, [SPELLING, *RUNNING * self.reads_media]))
    tuned = selectors.split(tuned, [path for path in is_fixed if is_fixed[path]])[1]
    if self.method or not self.reads_text:
      tuned |= self.base(Execution()).init(keys[1])
    if self.method:
      own_params = self.method.init(self.base(Execution()), tuned, keys[2])
      tuned = selectors.merge(tuned, {OWN: own_params})
    return tuned

  @functools.cached_property
  def _width(self) -> int:
    if self.reads_text and not self._pools_text:
      return 0
    run = functools.partial(replace(self, tuner=None)._run, Execution(), key=None, reference=None)
    return jax.eval_shape(run, self.own_shapes(meshes.imagined()), self.one_example()).shape[-1]

  def one_example(self) -> Batch:
    assert self.spec
    if isinstance(self.architecture, MediaFamily):
      return self.architecture.example()[0]
    weights, token = np.ones(1, np.float32), np.ones((1, 1), np.int32)
    if self.spec.input_shape is None:
      return {"inputs": token, "input_segments": token, "weights": weights}
    return {"inputs": np.zeros((1, *self.spec.input_shape), np.float32), "weights": weights}
