"""Episodes as a pure function of a seed and an index."""

import functools
import itertools
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np

from tlx.core.episodes import Episode, Spec
from tlx.data.splits import Lengths
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import Template

_PLANNING_EPISODES, _GROWTH = 256, 1.5


class Layout(NamedTuple):
  """How text becomes rows of tokens. Arrays need none of it."""

  tokenizer: Tokenizer | None = None
  lengths: Lengths = Lengths()
  row_multiple: int = 1


@dataclass(frozen=True, eq=False)
class Sampler:
  """One split's episodes: `sampler(seed, index)`. There is no iterator state."""

  split: str
  spec: Spec
  draw: Callable[[np.random.Generator], Episode]
  content: object  # JSON that is equal for equal data and settings
  template: Template | None = None

  def __call__(self, seed: int, index: int) -> Episode:
    return self.draw(np.random.default_rng([seed, zlib.crc32(self.split.encode()), index]))

  def batch(self, seed: int, indices: Sequence[int]) -> Episode:
    """Stacked on a new first axis. Text is padded to one shape or, rarely, a wider one."""
    episodes = stack([self(seed, index) for index in indices])
    if self.spec.input_shape is not None:
      return episodes
    leaves, structure = jax.tree.flatten(episodes)
    for growth in itertools.count():
      widths = [math.ceil(width * _GROWTH**growth) for width in self._widths]
      if all(leaf.ndim < 3 or leaf.shape[-1] <= n for leaf, n in zip(leaves, widths, strict=True)):
        break
    return jax.tree.unflatten(
      structure,
      [
        _pad_to(leaf, (*leaf.shape[:-1], width)) if leaf.ndim > 2 else leaf
        for leaf, width in zip(leaves, widths, strict=True)
      ],
    )

  @functools.cached_property
  def _widths(self) -> list[int]:
    sample = (jax.tree.leaves(self(0, index)) for index in range(_PLANNING_EPISODES))
    return np.max([[leaf.shape[-1] for leaf in leaves] for leaves in sample], axis=0).tolist()


@runtime_checkable
class Episodes(Protocol):
  """A source of tasks to meta-learn from."""

  def open(self, split: str, layout: Layout) -> Sampler | None:
    """The episodes of "train", "validation" or "test"; None if there is no such split."""
    ...


def stack(trees: Sequence[Any]) -> Any:
  """Pads with zeros where shapes differ."""

  def stacked(*arrays: np.ndarray) -> np.ndarray:
    shape = tuple(map(max, zip(*(array.shape for array in arrays), strict=True)))
    return np.array([_pad_to(array, shape) for array in arrays])

  return jax.tree.map(stacked, *trees)


def _pad_to(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
  if array.shape == shape:
    return array
  return np.pad(
    array, [(0, wanted - size) for size, wanted in zip(array.shape, shape, strict=True)]
  )
