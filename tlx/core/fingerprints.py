"""Stable descriptions of files, settings and code, to tell when any of them has changed."""

import dataclasses
import functools
import hashlib
import inspect
import json
import re
import sysconfig
import types
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

BOUND_SETTINGS = "tlx_bound_settings"
"""The attribute under which a configuration system notes what it passes to a function."""

_HASH_CONTENT_UP_TO = 2**30
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


def digest(*parts: Any) -> str:
  """A short name for JSON values."""
  return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def checksum(path: Path) -> int:
  """CRC-32, which reads as fast as a disk and catches every flipped bit."""
  crc = 0
  with path.open("rb") as file:
    while block := file.read(2**22):
      crc = zlib.crc32(block, crc)
  return crc


def describe_files(paths: Sequence[Path]) -> list[Any]:
  """Contents, or for a corpus too large to read at every start, where and when it last changed."""
  stats = [path.stat() for path in paths]
  if sum(stat.st_size for stat in stats) <= _HASH_CONTENT_UP_TO:
    return [_sha256(path) for path in paths]
  return [
    (str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    for path, stat in zip(paths, stats, strict=True)
  ]


def _sha256(path: Path) -> str:
  with path.open("rb") as file:
    return hashlib.file_digest(file, "sha256").hexdigest()


def describe(value: Any, *, code: bool = False, _open: tuple[int, ...] = ()) -> Any:
  """A JSON value that is equal for equal settings. With `code`, source code counts too."""
  if value is None or isinstance(value, str | int | float):
    return value
  if id(value) in _open:
    return "..."
  inner = functools.partial(describe, code=code, _open=(*_open, id(value)))
  if isinstance(value, Mapping):
    return {str(key): inner(item) for key, item in value.items()}
  if isinstance(value, list | tuple):
    return [inner(item) for item in value]
  if isinstance(value, set | frozenset):
    return sorted(map(inner, value), key=str)
  if isinstance(value, functools.partial):
    return {"call": inner(value.func), "args": inner(value.args), **inner(value.keywords)}
  if isinstance(value, types.MethodType):
    return {"call": inner(value.__func__), "self": inner(value.__self__)}
  if isinstance(value, types.FunctionType):
    return inner(_function_facts(value, code))
  if isinstance(value, type | types.ModuleType):
    return [value.__name__, _source(value)] if code else value.__name__
  if dataclasses.is_dataclass(value):
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return inner({"class": type(value), **fields})
  if hasattr(value, "__array__") and (array := np.asarray(value)).dtype != object:
    return [array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
  if hasattr(value, "__dict__") and _is_users(type(value)):
    return inner({"class": type(value), **vars(value)})
  return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _function_facts(wrapper: Any, code: bool) -> dict[str, Any]:
  function = inspect.unwrap(wrapper)
  noted = inspect.unwrap(wrapper, stop=lambda layer: hasattr(layer, BOUND_SETTINGS))
  facts = {"function": function.__qualname__, **getattr(noted, BOUND_SETTINGS, {})}
  if not isinstance(function, types.FunctionType):
    return facts
  if function.__closure__:
    facts["closure"] = [cell.cell_contents for cell in function.__closure__]
  if code:
    facts["source"] = _source(function)
    if _is_users(function):  # a notebook has no file, and a constant may come from elsewhere
      bodies = list(_nested_code(function.__code__))
      names = {name for body in bodies for name in body.co_names} & function.__globals__.keys()
      facts["globals"] = {name: function.__globals__[name] for name in names}
      facts["defaults"] = (function.__defaults__, function.__kwdefaults__)
      facts["code"] = [
        (body.co_code, body.co_names, [c for c in body.co_consts if not inspect.iscode(c)])
        for body in bodies
      ]
  return facts


def _nested_code(body: types.CodeType) -> Iterator[types.CodeType]:
  yield body
  for constant in body.co_consts:
    if inspect.iscode(constant):
      yield from _nested_code(constant)


def _file_of(value: Any) -> str:
  return getattr(inspect.getmodule(value), "__file__", None) or ""


def _source(value: Any) -> str | None:
  path = Path(_file_of(value))
  return _sha256(path) if path.suffix == ".py" and path.is_file() else None


def _is_users(value: Any) -> bool:
  return not (value.__module__ or "").startswith("tlx.") and not _file_of(value).startswith(
    _LIBRARIES
  )
