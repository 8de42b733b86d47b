"""Checks settings against their annotations, since gin passes on whatever was typed."""

import functools
import inspect
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tlx.core.errors import UserError

_WORDS = {
  bool: "True or False",
  int: "a whole number",
  float: "a number",
  str: "text in quotes",
  type(None): "None",
  Callable: "a function (in gin, @name with no brackets)",
  Mapping: "a dict",
}


def check_fields(settings: Any) -> None:
  """For a dataclass's `__post_init__`."""
  _check(type(settings), vars(settings))


def checked[Function: Callable[..., Any]](function: Function) -> Function:
  signature = inspect.signature(function)

  @functools.wraps(function)
  def call(*args: Any, **kwargs: Any) -> Any:
    _check(function, dict(zip(signature.parameters, args, strict=False)) | kwargs)
    return function(*args, **kwargs)

  call.__signature__ = signature  # type: ignore[attr-defined]  # gin reads the defaults here
  return typing.cast(Function, call)


def require_at_least(minimum: int, **counts: int | None) -> None:
  for name, count in counts.items():
    if count is not None and count < minimum:
      raise UserError(f"{name} must be at least {minimum}, not {count!r}.")


def require_positive(**values: float | None) -> None:
  for name, value in values.items():
    if value is not None and value <= 0:
      raise UserError(f"{name} must be above 0, not {value!r}.")


def require_share(**values: float) -> None:
  for name, value in values.items():
    if not 0 <= value < 1:
      raise UserError(f"{name} must be at least 0 and below 1, not {value}.")


def require_unit(**values: float) -> None:
  for name, value in values.items():
    if not 0 <= value <= 1:
      raise UserError(f"{name} must be from 0 to 1, not {value}.")


def require_seed(seed: int) -> None:
  if not 0 <= seed < 2**31:
    raise UserError(f"seed must be from 0 to 2**31 - 1, not {seed}.")


def _check(owner: Any, values: Mapping[str, Any]) -> None:
  hints = typing.get_type_hints(owner)
  for name, value in values.items():
    if not _fits(value, hints.get(name, Any)):
      raise UserError(f"{owner.__name__}.{name} must be {_words(hints[name])}, not {value!r:.80}.")


def _fits(value: Any, hint: Any) -> bool:
  kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
  if kind in (types.UnionType, typing.Union):
    return any(_fits(value, part) for part in parts)
  if kind is Sequence:
    return isinstance(value, list | tuple) and all(_fits(item, parts[0]) for item in value)
  if kind is Mapping:
    return isinstance(value, Mapping) and all(_fits(item, parts[1]) for item in value.values())
  if kind in (int, float):
    wanted = numbers.Integral if kind is int else numbers.Real
    return isinstance(value, wanted) and not isinstance(value, bool) and math.isfinite(value)  # type: ignore[arg-type]
  return kind is Any or isinstance(value, kind)


def _words(hint: Any) -> str:
  kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
  if kind in (types.UnionType, typing.Union):
    return " or ".join(_words(part) for part in parts if typing.get_origin(part) is not os.PathLike)
  if kind is Sequence:
    return f"a list whose items are each {_words(parts[0])}"
  return _WORDS.get(kind) or f"of type {kind.__name__} (in gin, @name() with brackets)"
