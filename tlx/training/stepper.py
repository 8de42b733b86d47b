"""Runs a learner's step on the devices, several steps to a call.

Each call allocates its scratch memory afresh, which on a CPU costs a third of a step. The number
of steps is an argument of one program, so results do not depend on how steps are grouped.
"""

import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from tlx.core import sharding
from tlx.core.types import Batch
from tlx.training.learner import Learner, Metrics, TrainState

_MAX_STEPS, _MAX_SECONDS = 10, 10.0  # of one call, so that Ctrl-C and the log stay prompt


class Taken(NamedTuple):
  batch: Batch
  metrics: Metrics


class Stepper:
  def __init__(
    self,
    learner: Learner,
    batches: Callable[[int], Batch],
    mesh: Mesh,
    like: TrainState,
    *,
    seed: int = 0,
    row_multiple: int = 1,
    donate: bool = True,
  ) -> None:
    self._learner, self._batches, self._mesh = learner, batches, mesh
    self._seed, self._row_multiple = seed, row_multiple
    self._ready: dict[int, Batch] = {}
    self._steps_at_once = 1
    shardings = (sharding.of(like), sharding.replicated(mesh))
    self._compiled = jax.jit(self._steps, donate_argnums=(0,) * donate, out_shardings=shardings)

  def advance(self, state: TrainState, start: int, limit: int) -> tuple[TrainState, list[Taken]]:
    """Takes at least one step from `start`, and at most `limit`."""
    began = time.perf_counter()
    self._prepare(start, min(limit, self._steps_at_once))
    upcoming = [self._ready[start + i] for i in range(min(limit, self._steps_at_once))]
    shapes = jax.tree.map(np.shape, upcoming[0])
    group = list(itertools.takewhile(lambda b: jax.tree.map(np.shape, b) == shapes, upcoming))
    filled = group + group[:1] * (_MAX_STEPS - len(group))
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *filled)
    placed = sharding.shard_rows(self._mesh, stacked, self._row_multiple, axis=1)
    state, metrics = self._compiled(state, placed, len(group), self._seed)

    self._prepare(start + len(group), self._steps_at_once)  # while the devices work
    metrics = jax.device_get(metrics)
    seconds = (time.perf_counter() - began) / len(group)
    self._steps_at_once = int(np.clip(_MAX_SECONDS / seconds, 1, _MAX_STEPS))
    return state, [Taken(batch, _nth(metrics, i)) for i, batch in enumerate(group)]

  def repeat(self, state: TrainState, batch: Batch) -> None:
    """Runs one step outside any compiled program, for debugging."""
    self._step(state, sharding.shard_rows(self._mesh, batch, self._row_multiple), self._seed)

  def _prepare(self, start: int, count: int) -> None:
    self._ready = {step: batch for step, batch in self._ready.items() if step >= start}
    for step in sorted(set(range(start, start + count)) - self._ready.keys()):
      self._ready[step] = self._batches(step)

  def _step(self, state: TrainState, batch: Batch, seed: int) -> tuple[TrainState, Metrics]:
    return self._learner.step(state, batch, jax.random.fold_in(jax.random.key(seed), state.step))

  def _steps(
    self, state: TrainState, batches: Batch, count: int, seed: int
  ) -> tuple[TrainState, Metrics]:
    step = jax.jit(self._step)  # traced once for both uses

    def advance(index: int, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
      state, metrics = step(carry[0], _nth(batches, index), seed)
      return state, jax.tree.map(lambda each, new: each.at[index].set(new), carry[1], metrics)

    _, shapes = step.eval_shape(state, _nth(batches, 0), seed)
    empty = jax.tree.map(lambda shape: jnp.zeros(_MAX_STEPS, shape.dtype), shapes)
    return jax.lax.fori_loop(0, count, advance, (state, empty))


def _nth(tree: Any, index: int) -> Any:
  return jax.tree.map(lambda leaf: leaf[index], tree)
