"""The one way to pick parameters: shell-style patterns over paths such as `encoder/layer_0/*`."""

import fnmatch
from collections.abc import Sequence
from typing import Any

import jax
from flax import traverse_util

from tlx.core.errors import UserError, listing
from tlx.core.types import Params

Selector = str | Sequence[str]


def flatten(params: Params) -> dict[str, Any]:
  return traverse_util.flatten_dict(params, sep="/")


def unflatten(leaves: dict[str, Any]) -> Params:
  return traverse_util.unflatten_dict(leaves, sep="/")


def matches(params: Params, selector: Selector) -> Params:
  """A tree of booleans, true where any pattern matches."""
  paths = list(flatten(params))
  chosen = {path for pattern in _patterns(selector) for path in _filter(paths, pattern)}
  return unflatten({path: path in chosen for path in paths})


def select(params: Params, selector: Selector) -> Params:
  """As `matches`, but a pattern that matches nothing raises."""
  paths = list(flatten(params))
  for pattern in _patterns(selector):
    if not _filter(paths, pattern):
      raise UserError(f"No parameter matches {pattern!r}. Paths look like: {listing(paths)}.")
  return matches(params, selector)


def split(params: Params, selector: Selector) -> tuple[Params, Params]:
  """The selected parameters, and the rest."""
  chosen, leaves = flatten(select(params, selector)), flatten(params)
  return (
    unflatten({path: leaf for path, leaf in leaves.items() if chosen[path]}),
    unflatten({path: leaf for path, leaf in leaves.items() if not chosen[path]}),
  )


def merge(first: Params, second: Params | None) -> Params:
  """Undoes `split`."""
  return unflatten(flatten(first) | flatten(second or {}))


def count(params: Params) -> int:
  return sum(leaf.size for leaf in jax.tree.leaves(params))


def _patterns(selector: Selector) -> Sequence[str]:
  return [selector] if isinstance(selector, str) else selector


def _filter(paths: Sequence[str], pattern: str) -> list[str]:
  if pattern in paths:  # a whole path stands for itself, whatever its characters
    return [pattern]
  return [path for path in paths if fnmatch.fnmatchcase(path, pattern)]
