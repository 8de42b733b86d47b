"""Where tlx keeps what it can make again."""

import contextlib
import hashlib
import json
import os
import shutil
from pathlib import Path

import jax

from tlx.core import paths
from tlx.core.errors import UserError

_LOCAL, _COPIED = "~/.cache/tlx", ".copied"


def cache_dir(kind: str) -> Path:
  """On this host's disk, even if `TLX_CACHE_DIR` is a bucket."""
  folder = Path(_LOCAL if paths.is_remote(_root()) else _root()).expanduser() / kind
  try:
    folder.mkdir(parents=True, exist_ok=True)
  except OSError as error:
    raise UserError(f"Cannot make {folder}: {error.strerror}. Set TLX_CACHE_DIR.") from error
  return folder


def shared_dir(kind: str) -> Path:
  """In the bucket, if `TLX_CACHE_DIR` is one."""
  return paths.as_path(_root()) / kind if paths.is_remote(_root()) else cache_dir(kind)


def _root() -> str:
  return os.environ.get("TLX_CACHE_DIR") or _LOCAL


def keep_compiled_programs() -> None:
  """Turns on JAX's persistent compilation cache, unless the user has set up their own."""
  if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
    jax.config.update("jax_compilation_cache_dir", str(cache_dir("programs")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def local_copy(path: Path, kind: str = "copies", most_bytes: int | None = None) -> Path:
  """A file, or a folder's own files, on this host's disk. It is fetched again if it has changed.

  Beyond `most_bytes`, the copies of this kind that were asked for longest ago are deleted.
  """
  if not paths.is_remote(path):
    return path
  files = [path] if path.is_file() else [file for file in sorted(path.iterdir()) if file.is_file()]
  versions = json.dumps([[file.name, paths.remote_version(file)] for file in files])
  folder = cache_dir(kind) / hashlib.sha256(versions.encode()).hexdigest()[:32]
  if not (folder / _COPIED).exists():
    if most_bytes:
      _make_room(folder.parent, most_bytes)
    with paths.staging(folder) as scratch:
      for file in files:
        paths.copy_file(file, scratch / file.name)
  (folder / _COPIED).touch()
  return folder / path.name if files == [path] else folder


def _make_room(copies: Path, most_bytes: int) -> None:
  with contextlib.suppress(FileNotFoundError):  # another process is making room too
    for mark in sorted(copies.glob(f"*/{_COPIED}"), key=lambda mark: -mark.stat().st_mtime):
      most_bytes -= sum(file.stat().st_size for file in mark.parent.iterdir())
      if most_bytes < 0:
        mark.unlink()
        shutil.rmtree(mark.parent)
