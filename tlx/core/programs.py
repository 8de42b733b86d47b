"""A traced program as one list of operations, without those that a compiler would drop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jax.extend.core import Literal


@dataclass(eq=False, slots=True)
class Node:
  """One array, and the operation that makes it.

  Besides JAX's own names, `kind` is "input"; "alias" for another view of its first input; "buffer"
  for what a loop carries or stacks; "slice" for a turn's part of a stack; or "loop" for its end.
  """

  kind: str
  shape: tuple[int, ...]
  itemsize: int
  inputs: Sequence["Node"] = ()
  params: dict[str, Any] = field(default_factory=dict)
  times: int = 1  # that it runs in a step
  is_recomputed: bool = False

  @property
  def bytes(self) -> int:
    return math.prod(self.shape) * self.itemsize

  @property
  def flops(self) -> int:
    """Of a matrix product. No other operation has enough to count."""
    if self.kind != "dot_general":
      return 0
    (summed, _), _ = self.params["dimension_numbers"]
    return 2 * self.times * math.prod([*self.shape, *(self.inputs[0].shape[i] for i in summed)])


class Program(NamedTuple):
  inputs: list[Node]
  nodes: list[Node]  # in the order that they run
  outputs: list[Node]

  @property
  def flops(self) -> int:
    return sum(node.flops for node in self.nodes)

  @property
  def model_flops(self) -> int:
    """Without what rematerialisation repeats."""
    return sum(node.flops for node in self.nodes if not node.is_recomputed)


def flatten(jaxpr: Any) -> Program:
  """A loop's body appears once. One whose length is not fixed counts as one turn."""
  inputs = [_node("input", var.aval) for var in _open(jaxpr).invars]
  unroller = _Unroller()
  outputs = unroller.run(jaxpr, inputs, 1, False)
  needed = set(outputs)
  for node in reversed(unroller.nodes):
    if node in needed:
      needed.update(node.inputs)
  return Program(inputs, [node for node in unroller.nodes if node in needed], outputs)


class _Unroller:
  def __init__(self) -> None:
    self.nodes: list[Node] = []
    self._seen: dict[Any, list[Node]] = {}
    self._literals: dict[Any, Node] = {}

  def run(self, jaxpr: Any, inputs: Sequence[Node], times: int, is_recomputed: bool) -> list[Node]:
    jaxpr = _open(jaxpr)
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(var: Any) -> Node:
      if isinstance(var, Literal):
        return self._literals.setdefault((var.aval, str(var.val)), _node("input", var.aval))
      return known.get(var) or known.setdefault(var, _node("input", var.aval))

    for equation in jaxpr.eqns:
      again = is_recomputed or "rematted_computation" in str(equation.source_info.name_stack)
      results = self._apply(equation, list(map(read, equation.invars)), times, again)
      known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))

  def _apply(self, equation: Any, inputs: list[Node], times: int, again: bool) -> list[Node]:
    kind, params = equation.primitive.name, equation.params
    if kind in ("scan", "while"):
      return self._loop(equation, inputs, times, again)
    if kind == "cond":
      return self.run(params["branches"][-1], inputs[1:], times, again)
    if kind == "optimization_barrier" or params.get("differentiated"):  # shares nothing with before
      inputs = [self._add(Node("alias", node.shape, node.itemsize, [node])) for node in inputs]
    if kind == "optimization_barrier":
      return inputs
    if (body := params.get("jaxpr") or params.get("call_jaxpr")) and kind != "reduce":
      copies = params["mesh"].size if kind == "shard_map" else 1
      return self.run(body, inputs, times * copies, again)
    key = (kind, *inputs, *map(_hashable, params.items()))
    if key not in self._seen:
      self._seen[key] = [
        self._add(_node(kind, var.aval, inputs, params, times, again)) for var in equation.outvars
      ]
    return self._seen[key]

  def _loop(self, equation: Any, inputs: list[Node], times: int, again: bool) -> list[Node]:
    params = equation.params
    if equation.primitive.name == "while":
      inputs, body = inputs[params["cond_nconsts"] :], params["body_jaxpr"]
      fixed, carried = params["body_nconsts"], len(equation.outvars)
    else:
      body, (fixed, carried) = params["jaxpr"], _scan_parts(equation)
    views = [self._add(Node("alias", node.shape, node.itemsize, [node])) for node in inputs[:fixed]]
    starts = [[node] for node in inputs[fixed : fixed + carried]]
    starts += [[]] * (len(equation.outvars) - carried)
    buffers = [
      self._add(_node("buffer", var.aval, start))
      for var, start in zip(equation.outvars, starts, strict=True)
    ]
    stacks = inputs[fixed + carried :]
    slices = [self._add(Node("slice", node.shape[1:], node.itemsize, [node])) for node in stacks]
    arguments = [*views, *buffers[:carried], *slices]
    results = self.run(body, arguments, times * params.get("length", 1), again)
    writes = [
      self._add(Node("alias", buffer.shape, buffer.itemsize, [buffer, result]))
      for buffer, result in zip(buffers, results, strict=True)
    ]
    end = self._add(Node("loop", (), 0, [*views, *stacks, *writes]))
    return [self._add(Node("alias", node.shape, node.itemsize, [node, end])) for node in writes]

  def _add(self, node: Node) -> Node:
    self.nodes.append(node)
    return node


def _scan_parts(equation: Any) -> tuple[int, int]:
  """How many of a scan's inputs are fixed, and how many are carried. Stacks have an extra axis."""
  body = _open(equation.params["jaxpr"])

  def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

  carried = unstacked(equation.outvars, body.outvars)
  return unstacked(equation.invars, body.invars) - carried, carried


def _node(kind: str, aval: Any, *facts: Any) -> Node:
  return Node(kind, aval.shape, aval.dtype.itemsize, *facts)


def _open(jaxpr: Any) -> Any:
  return getattr(jaxpr, "jaxpr", jaxpr)


def _hashable(value: Any) -> Any:
  try:
    hash(value)
  except TypeError:
    return repr(value)
  return value
