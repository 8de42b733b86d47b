"""The one transformer: a `Block` of parts, and a `Stack` of blocks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from tlx.core.errors import UserError
from tlx.core.types import Params
from tlx.layers.attention import KeyValues, segment_mask
from tlx.layers.dropout import Dropout, Seed, fold, own_seed

Part = Callable[..., Any]
"""Makes a module, such as `functools.partial(MLP, hidden=2048)`."""


class Memory(NamedTuple):
  """An encoder's output, for a decoder to attend to."""

  states_BMD: jax.Array
  segments_BM: jax.Array


class Cache(NamedTuple):
  """What a decoder keeps between tokens. Each row of the memory serves W rows of the past."""

  position: jax.Array
  past: list[KeyValues]  # a layer each
  memory: list[KeyValues]
  memory_segments_BM: jax.Array


class View(NamedTuple):
  """What every layer of a stack may see."""

  mask_BLM: jax.Array
  bias_HLM: jax.Array
  memory_BMD: jax.Array | None = None
  memory_mask_BLM: jax.Array | None = None
  position: jax.Array | None = None  # where a decode step writes into the cache


class Block(nn.Module):
  """Self-attention, cross-attention if given, and an MLP: each x + dropout(f(norm(x)))."""

  make_norm: Part
  make_attention: Part
  make_mlp: Part
  make_cross_attention: Part | None = None
  dropout: float = 0.0

  def setup(self) -> None:
    self.attention_norm, self.attention = self.make_norm(), self.make_attention()
    if self.make_cross_attention:
      self.cross_norm, self.cross_attention = self.make_norm(), self.make_cross_attention()
    self.mlp_norm, self.mlp = self.make_norm(), self.make_mlp()
    self.drops = [Dropout(self.dropout) for _ in range(3)]

  def __call__(
    self,
    x_BLD: jax.Array,
    view: View,
    seed: Seed = None,
    past: KeyValues | None = None,
    memory: KeyValues | None = None,
  ) -> tuple[jax.Array, KeyValues | None]:
    normed = self.attention_norm(x_BLD)
    source = self.attention.project(normed)
    if past is not None:
      source = past = jax.tree.map(
        lambda old, new: jax.lax.dynamic_update_slice_in_dim(
          old, new.astype(old.dtype), jnp.asarray(view.position), axis=2
        ),
        past,
        source,
      )
    x_BLD += self.drops[0](self.attention(normed, source, view.mask_BLM, view.bias_HLM, seed), seed)

    if view.memory_mask_BLM is not None:
      memory = memory or self.project_memory(view.memory_BMD)
      # Beams of one example become its queries, so they share one copy of its memory.
      queries = self.cross_norm(x_BLD).reshape(len(memory.keys_BHMK), -1, x_BLD.shape[-1])
      attended = self.cross_attention(queries, memory, view.memory_mask_BLM, None, seed)
      x_BLD += self.drops[1](attended.reshape(x_BLD.shape), seed)

    return x_BLD + self.drops[2](self.mlp(self.mlp_norm(x_BLD), seed), seed), past

  def project_memory(self, memory_BMD: jax.Array | None) -> KeyValues:
    return self.cross_attention.project(memory_BMD)


class Stack(nn.Module):
  """Blocks in sequence, then a norm.

  Parameters are `layer_0`, `layer_1`, ... whether or not `scan` is on. One block is traced and
  applied to each layer's parameters, so depth adds little to start-up.
  """

  layers: int
  make_block: Part
  make_norm: Part
  make_positions: Part
  causal: bool = False
  dropout: float = 0.0
  remat: bool = False
  scan: bool = False

  def setup(self) -> None:
    self.positions, self.norm = self.make_positions(), self.make_norm()
    self.drop_input, self.drop_output = Dropout(self.dropout), Dropout(self.dropout)

  def __call__(
    self,
    x_BLD: jax.Array,
    segments_BL: jax.Array,
    memory: Memory | None = None,
    seed: Seed = None,
  ) -> jax.Array:
    length = x_BLD.shape[1]
    mask_BLM = segment_mask(segments_BL, segments_BL)
    if self.causal:
      mask_BLM &= jnp.tri(length, dtype=bool)
    view = View(mask_BLM, self.positions(length))
    if memory is not None:
      memory_mask_BLM = segment_mask(segments_BL, memory.segments_BM)
      view = view._replace(memory_BMD=memory.states_BMD, memory_mask_BLM=memory_mask_BLM)
    if self.is_initializing():
      init = jax.jit(self._block().init)
      for index in range(self.layers):
        params = init(self.make_rng("params"), x_BLD, view)["params"]
        self.put_variable("params", f"layer_{index}", params)

    apply = self._block_function()
    if self.remat:
      apply = jax.checkpoint(apply, prevent_cse=not self.scan)
    layer_seeds = None if seed is None else fold(own_seed(self, seed), jnp.arange(self.layers))
    x_BLD = self.drop_input(x_BLD, seed)
    if self.scan:
      if len(set(map(jax.tree.structure, self._layer_params()))) > 1:
        raise UserError(
          "scan_layers needs layers that are alike. Give a tuner the same targets in each."
        )
      stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *self._layer_params())
      x_BLD, _ = jax.lax.scan(
        lambda x, layer: apply(layer[0], x, view, layer[1]), x_BLD, (stacked, layer_seeds)
      )
    else:
      for index, params in enumerate(self._layer_params()):
        x_BLD, _ = apply(params, x_BLD, view, None if layer_seeds is None else layer_seeds[index])
    return self.drop_output(self.norm(x_BLD), seed)

  def start(self, memory: Memory, length: int, beams: int) -> Cache:
    """An empty cache for `length` tokens, with the memory's keys and values made once."""
    project = self._block_function("project_memory")
    projected = [project(params, memory.states_BMD) for params in self._layer_params()]
    rows, heads, _, head_width = projected[0].keys_BHMK.shape
    empty = jnp.zeros((rows * beams, heads, length, head_width), projected[0].keys_BHMK.dtype)
    past = [KeyValues(empty, empty)] * self.layers
    return Cache(jnp.int32(0), past, projected, memory.segments_BM)

  def step(self, x_B1D: jax.Array, cache: Cache) -> tuple[jax.Array, Cache]:
    """The output for one more token."""
    length = cache.past[0].keys_BHMK.shape[2]
    view = View(
      mask_BLM=(jnp.arange(length) <= cache.position)[None, None],
      bias_HLM=self.positions(length, cache.position),
      memory_mask_BLM=cache.memory_segments_BM[:, None] > 0,
      position=cache.position,
    )
    apply, past = self._block_function(), []
    for params, own, memory in zip(self._layer_params(), cache.past, cache.memory, strict=True):
      x_B1D, own = apply(params, x_B1D, view, None, own, memory)
      past.append(own)
    return self.norm(x_B1D), cache._replace(position=cache.position + 1, past=past)

  def _block(self) -> Block:
    return self.make_block(parent=None)

  def _block_function(self, method: str = "__call__") -> Callable[..., Any]:
    block = self._block()
    return jax.jit(lambda params, *args: block.apply({"params": params}, *args, method=method))

  def _layer_params(self) -> list[Params]:
    return [nn.unbox(self.get_variable("params", f"layer_{i}")) for i in range(self.layers)]
