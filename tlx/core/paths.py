"""Local paths and `gs://` ones, behind `pathlib`'s interface."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from tlx.core.errors import UserError
from tlx.core.types import Place

PARTIAL = ".tlx-partial"


def name_of(place: Place) -> str:
  return os.fspath(place) if isinstance(place, os.PathLike) else str(place)


def is_remote(place: Place) -> bool:
  return "://" in name_of(place)


def as_path(place: Place) -> Path:
  if not is_remote(place):
    return Path(place).expanduser()
  if not name_of(place).startswith("gs://"):
    raise UserError(f"{name_of(place)} is not a local path or a gs:// one. Copy it to either.")
  if special := set(name_of(place)) & set("*?[]#"):  # the library would take them for patterns
    raise UserError(f"{name_of(place)} holds {min(special)!r}. Give a name without * ? [ ] or #.")
  from upath import UPath

  os.environ.setdefault("EPATH_USE_TF", "0")  # or Orbax would load TensorFlow to reach the bucket
  # Other hosts write there too, so a remembered listing would be wrong.
  return cast(Path, UPath(name_of(place).rstrip("/"), use_listings_cache=False))


def remote_version(path: Path) -> list[Any]:
  """The size and checksums that the bucket keeps, so that nothing is downloaded."""
  info = cast(Any, path).stat().as_info()
  return [info.get(name) for name in ("size", "crc32c", "md5Hash")]


def make_folder(folder: Path) -> None:
  try:
    if not is_remote(folder):  # a bucket has only names with slashes in them
      folder.mkdir(parents=True, exist_ok=True)
  except OSError as error:
    raise UserError(f"Cannot make {folder}: {error.strerror}. Choose another place.") from error


def names_in(folder: Path) -> list[str]:
  return sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []


def files_under(folder: Path) -> list[str]:
  """Relative to `folder`, in order."""
  if is_remote(folder):
    root = cast(Any, folder).path
    found = cast(Any, folder).fs.find(root)
    return sorted(name.removeprefix(f"{root}/") for name in found if not name.endswith("/"))
  return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def remove(path: Path) -> None:
  """A file or a folder, if it is there."""
  if is_remote(path):
    with contextlib.suppress(FileNotFoundError):
      cast(Any, path).fs.rm(cast(Any, path).path, recursive=True)
  elif path.is_dir():
    shutil.rmtree(path)
  else:
    path.unlink(missing_ok=True)


def move_folder(source: Path, target: Path) -> None:
  source.rename(target, **{"recursive": True} if is_remote(source) else {})


def copy_file(source: Path, target: Path) -> None:
  """To or from a bucket, where an object appears only once it is whole."""
  if is_remote(source):
    cast(Any, source).fs.get_file(cast(Any, source).path, os.fspath(target))
  else:
    cast(Any, target).fs.put_file(os.fspath(source), cast(Any, target).path)


def flush(path: Path) -> None:
  """Returns once a file's contents, or a folder's names, would outlast a power cut."""
  if not is_remote(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
      os.fsync(descriptor)
    finally:
      os.close(descriptor)


def write_atomically(path: Path, content: str | bytes) -> None:
  """A kill leaves the old file or the new one."""
  content = content.encode() if isinstance(content, str) else content
  if is_remote(path):
    path.write_bytes(content)
    return
  partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}{PARTIAL}")
  try:
    partial.write_bytes(content)
    flush(partial)
    partial.replace(path)
  finally:
    partial.unlink(missing_ok=True)


@contextlib.contextmanager
def staging(folder: Path, last: str = "") -> Iterator[Path]:
  """A local folder whose files then go to `folder`. Once `last` is there, all of them are."""
  make_folder(folder)
  with tempfile.TemporaryDirectory(PARTIAL, dir=None if is_remote(folder) else folder) as scratch:
    yield Path(scratch)
    for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == last):
      if is_remote(folder):
        copy_file(file, folder / file.name)
      else:
        flush(file)
        file.replace(folder / file.name)
