"""A step's memory and traffic on any mesh, from one trace of it.

Each array is split over a set of mesh axes, which it takes from its inputs or from a sharding
constraint. An axis that a constraint takes away was summed over, and that costs traffic. Memory is
the peak of the arrays that a compiler would write out, rather than fuse into their users.
"""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tlx.core import meshes, sharding
from tlx.core.programs import Node, Program

Axes = frozenset[str]
ROWS = "rows"  # stands for the axes of `sharding.RULES["rows"]` together

_VIEWS = {"alias", "sharding_constraint", "reshape", "squeeze", "stop_gradient", "copy", "loop"}
_WRITTEN = ("dot_general", "reduce", "arg", "scatter", "sort", "conv_", "cum", "buffer", "gather")
_GAPS = 1.15  # arrays of many sizes do not pack tightly
_COSTLY = {"exp", "log", "tanh", "logistic", "erf", "pow", "random_bits", "threefry2x32"}


class Footprint:
  def __init__(self, program: Program, input_axes: Sequence[Axes]) -> None:
    self._collectives: collections.Counter[tuple[str, str, Axes]] = collections.Counter()
    self._axes = collections.defaultdict(frozenset, zip(program.inputs, input_axes, strict=True))
    self._gathered: set[Node] = set()
    self._split(program)
    self._changes = self._lifetimes(program)

  def scratch_bytes(self, sizes: Mapping[str, float]) -> int:
    """The peak on one device, beyond the step's arguments. `sizes` are those of the axes."""
    levels = sum(changes / _parts(axes, sizes) for axes, changes in self._changes.items())
    return int(_GAPS * np.max(np.cumsum(levels), initial=0))

  def traffic(self, sizes: Mapping[str, float]) -> dict[str, float]:
    """The bytes that one device sends along each mesh axis, with ring collectives."""
    sent = dict.fromkeys(meshes.AXES, 0.0)

    def ring(axis: str, size: float) -> None:
      sent[axis] += size * (1 - 1 / sizes[axis])

    for (kind, over, rest), total in self._collectives.items():
      size = total / _parts(rest - {"fsdp"}, sizes)
      if over == ROWS:  # scattered along fsdp if it can stay so, and then summed along data
        ring("fsdp", size if "fsdp" in rest else 2 * size)
        ring("data", 2 * size / sizes["fsdp"])
      else:
        ring(over, size if kind == "gather" else 2 * size)
    return sent

  def _split(self, program: Program) -> None:
    for node in program.nodes:
      sources = node.inputs[:1] if node.kind == "alias" else node.inputs
      axes = frozenset().union(*(self._axes[source] for source in sources))
      if node.kind == "sharding_constraint":
        self._constrain(node, axes)
        continue
      if ROWS in axes and "fsdp" in axes:  # a weight meets the rows, and must be whole
        for weight in node.inputs:
          if "fsdp" in self._axes[weight]:
            self._note("gather", "fsdp", weight.bytes * node.times, self._axes[weight])
            self._gathered.add(weight)
        axes -= {"fsdp"}
      self._axes[node] = axes if node.shape else frozenset()

  def _constrain(self, node: Node, before: Axes) -> None:
    spec = node.params["sharding"].spec
    after = axes_of(spec)
    if any(place is spec.UNCONSTRAINED for place in spec) and ROWS not in after:
      after |= before - {"model"}
    for lost in before - after:
      self._note("gather" if lost == "fsdp" else "sum", lost, node.bytes * node.times, after)
    self._axes[node] = after
    if "fsdp" in before - after:
      self._gathered.add(node)
      return
    while node.inputs[0].kind not in ("input", "alias", "sharding_constraint"):
      self._axes[node := node.inputs[0]] = after  # it was made only to be placed so
      if node.kind not in ("reshape", "transpose", "convert_element_type"):
        break

  def _note(self, kind: str, over: str, size: int, rest: Axes) -> None:
    self._collectives[kind, over, rest] += size

  def _lifetimes(self, program: Program) -> dict[Axes, np.ndarray]:
    """By how an array is split, the bytes that come and go at each moment."""
    users = collections.Counter(source for node in program.nodes for source in set(node.inputs))
    operands = {s for node in program.nodes if node.kind == "dot_general" for s in node.inputs}
    reads: dict[Node, frozenset[Node]] = collections.defaultdict(frozenset)  # written arrays
    spans: dict[Node, list[int]] = {}

    def touch(arrays: Iterable[Node], moment: int) -> None:
      for array in arrays:
        spans[array][1] = moment

    for moment, node in enumerate(program.nodes):
      behind = frozenset().union(*(reads[source] for source in node.inputs))
      is_copied = node in operands and behind and node.inputs[0] not in spans
      if node.kind in _VIEWS and not (is_copied or node in self._gathered):
        reads[node] = reads[node.inputs[0]] if node.kind != "loop" else frozenset()
        touch(behind if node.kind in ("alias", "loop") else (), moment)
        continue
      is_shared = users[node] > 1 and (
        node.kind in _COSTLY or sum(array.bytes for array in behind) > 1.5 * node.bytes
      )
      if node in operands or node in self._gathered or is_shared or node.kind.startswith(_WRITTEN):
        touch(behind, moment)
        reads[node], spans[node] = frozenset([node]), [moment, moment]
      else:
        reads[node] = behind
    for output in program.outputs:
      touch(reads[output], len(program.nodes) - 1)

    changes: dict[Axes, np.ndarray] = collections.defaultdict(
      lambda: np.zeros(len(program.nodes) + 1)
    )
    for array, (first, last) in spans.items():
      axes = self._axes[array] - ({"fsdp"} if array in self._gathered else set())
      changes[axes][[first, last + 1]] += array.bytes, -array.bytes
    return changes


def axes_of(spec: Any) -> Axes:
  """Of a `PartitionSpec`."""
  places = [place for place in spec if isinstance(place, str | tuple)]
  named = (ROWS if place == sharding.RULES[ROWS] else place for place in places)
  return frozenset(
    name for place in named for name in ([place] if isinstance(place, str) else place)
  )


def _parts(axes: Axes, sizes: Mapping[str, float]) -> float:
  return math.prod(sizes[axis] for axis in axes)
