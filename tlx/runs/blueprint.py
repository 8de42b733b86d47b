"""Which parameters a run has and which of them train: all that training and use must agree on."""

import functools
from dataclasses import dataclass
from typing import cast

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import Mesh

from tlx.core import meshes, selectors, sharding
from tlx.core.episodes import TEXT, Spec
from tlx.core.selectors import Selector
from tlx.core.types import Batch, Params
from tlx.meta import Base, Method, batching
from tlx.meta.method import OWN
from tlx.models import Architecture, Backbone, Execution, backbones
from tlx.models.model import abstract_params, build_network
from tlx.tuning import Tuner


@dataclass(frozen=True, eq=False)
class Blueprint:
  """The network's own parameters, plus what a tuner, a readout and a method add to them."""

  architecture: Architecture | Backbone
  tuner: Tuner | None = None
  trainable: Selector | None = None  # of the network's own; by default all, unless there is a tuner
  method: Method | None = None
  spec: Spec | None = None
  transductive: bool = False

  @property
  def reads_text(self) -> bool:
    return isinstance(self.architecture, Architecture)

  def own_shapes(self, mesh: Mesh) -> Params:
    if isinstance(self.architecture, Architecture):
      return abstract_params(self.architecture, mesh)
    return sharding.placed_like(mesh, jax.eval_shape(self.random_backbone, jax.random.key(0)), {})

  def shapes(self, mesh: Mesh) -> Params:
    own = self.own_shapes(mesh)
    return sharding.placed_like(mesh, jax.eval_shape(self.complete, own, jax.random.key(0)), own)

  def random_backbone(self, key: jax.Array) -> Params:
    network = cast(Backbone, self.architecture).build("float32")
    return nn.unbox(network.init(key, self._one_example(), None, None)["params"])

  def complete(self, own: Params, key: jax.Array) -> Params:
    """All parameters, from the network's own."""
    return selectors.merge(own, self._tuned(own, key))

  @functools.cached_property
  def tuned(self) -> list[str]:
    """The paths of the parameters that a loss is a function of. The rest are frozen."""
    own = self.own_shapes(meshes.imagined())
    return list(selectors.flatten(jax.eval_shape(self._tuned, own, jax.random.key(0))))

  def episodes_at_once(self, params: Params, available: int, mesh: Mesh) -> int:
    tuned, frozen = map(selectors.count, selectors.split(params, self.tuned))
    return batching.episodes_at_once(tuned, frozen, available, meshes.device_of(mesh).platform)

  def weights(self, params: Params) -> Params:
    return self.tuner.weights(params) if self.tuner else params

  def merged(self, params: Params) -> Params:
    """The network's own parameters, with the tuner's folded in."""
    own = selectors.flatten(self.own_shapes(meshes.imagined()))
    leaves = selectors.flatten(self.tuner.merged(params) if self.tuner else params)
    return selectors.unflatten({path: leaves[path] for path in own})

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
      backbone = self.architecture.build(execution.dtype)
      return cast(jax.Array, backbone.apply({"params": weights}, batch, key, reference))
    network = build_network(self.architecture, execution)
    if self._pools_text:
      return backbones.pooled_text(network, weights, batch, key)
    return network.logits_for(weights, batch, key)

  @property
  def _pools_text(self) -> bool:
    return self.reads_text and self.spec is not None and self.spec.kind != TEXT

  def _tuned(self, own: Params, key: jax.Array) -> Params:
    keys = jax.random.split(key, 3)
    if self._pools_text:
      network = build_network(cast(Architecture, self.architecture), Execution())
      own = {part: own[part] for part in network.reader_parts if part in own}
    tuned = self.tuner.init(own, keys[0]) if self.tuner else {}
    if self.trainable or not self.tuner:
      tuned = selectors.merge(tuned, selectors.split(own, self.trainable or "*")[0])
    if self.method:
      base = self.base(Execution())
      tuned |= base.init(keys[1])
      tuned = selectors.merge(tuned, {OWN: self.method.init(base, tuned, keys[2])})
    return tuned

  @functools.cached_property
  def _width(self) -> int:
    if self.reads_text and not self._pools_text:
      return 0
    run = functools.partial(self._run, Execution(), key=None, reference=None)
    return jax.eval_shape(run, self.own_shapes(meshes.imagined()), self._one_example()).shape[1]

  def _one_example(self) -> Batch:
    assert self.spec
    weights, token = np.ones(1, np.float32), np.ones((1, 1), np.int32)
    if self.spec.input_shape is None:
      return {"inputs": token, "input_segments": token, "weights": weights}
    return {"inputs": np.zeros((1, *self.spec.input_shape), np.float32), "weights": weights}
