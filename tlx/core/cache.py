"""Where tlx keeps what it can make again, and how it writes files that a kill cannot tear."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import jax

from tlx.core.errors import UserError

PARTIAL = ".tlx-partial"


def cache_dir(kind: str) -> Path:
  root = os.environ.get("TLX_CACHE_DIR") or "~/.cache/tlx"
  folder = Path(root).expanduser() / kind
  try:
    folder.mkdir(parents=True, exist_ok=True)
  except OSError as error:
    raise UserError(f"Cannot make {folder}: {error.strerror}. Set TLX_CACHE_DIR.") from error
  return folder


def keep_compiled_programs() -> None:
  """Turns on JAX's persistent compilation cache, unless the user has set up their own."""
  if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
    jax.config.update("jax_compilation_cache_dir", str(cache_dir("programs")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
  """A file that takes the place of `path` once it is whole."""
  partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
  with partial.open("wb") as file:
    yield file
    file.flush()
    os.fsync(file.fileno())
  partial.replace(path)


def write_atomically(path: Path, text: str) -> None:
  with replacing(path) as file:
    file.write(text.encode())
