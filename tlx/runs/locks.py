"""Keeps two runs from writing one folder."""

import contextlib
import fcntl
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from tlx.core import hosts, paths
from tlx.core.errors import UserError

_log = logging.getLogger(__name__)
LOCK = ".tlx-lock"
_RENEWALS, _FREE = 10, b"free"  # in each `hosts.timeout()`; what a released lease says


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
  """The leader holds the lock for all hosts, and they check that they see the same folder."""
  is_remote = paths.is_remote(folder)
  with contextlib.ExitStack() as stack:
    token = hosts.on_leader(
      "lock", lambda: stack.enter_context(_leased(folder) if is_remote else _flocked(folder))
    )
    if token:
      hosts.together("lock", lambda: _require_visible(folder, token))
    yield


def _busy(folder: Path) -> UserError:
  return UserError(f"Another run is writing {folder}. Stop it, or wait.")


@contextlib.contextmanager
def _flocked(folder: Path) -> Iterator[str]:
  """A file, since NFS does not share a lock on a folder among machines."""
  with (folder / LOCK).open("a") as file:
    try:
      fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
      raise _busy(folder) from error
    except OSError as error:
      advice = "Mount it with flock, or choose another place."
      raise UserError(f"Cannot lock {folder}: {error.strerror}. {advice}") from error
    token = uuid.uuid4().hex if hosts.count() > 1 else ""
    file.truncate(0)
    file.write(token)
    file.flush()
    os.fsync(file.fileno())
    yield token


def _require_visible(folder: Path, token: str) -> None:
  deadline = time.monotonic() + hosts.timeout()  # NFS remembers for a while that a file was absent
  while not hosts.is_leader() and not (
    (folder / LOCK).exists() and (folder / LOCK).read_text() == token
  ):
    if time.monotonic() > deadline:
      raise UserError(f"{folder} is another folder on host 0. Use gs:// or a shared file system.")
    time.sleep(0.2)


@contextlib.contextmanager
def _leased(folder: Path) -> Iterator[str]:
  """A bucket has no locks. The holder keeps rewriting a numbered lease; the next makes the next."""
  leases, pause = folder / LOCK, hosts.timeout() / _RENEWALS
  newest = max(map(int, paths.names_in(leases)), default=0)
  if newest and (seen := (leases / str(newest)).read_bytes()) != _FREE:
    _log.info(
      "Waiting up to %d s to see whether another run is writing %s", hosts.timeout(), folder
    )
    for _ in range(_RENEWALS):
      time.sleep(pause)
      if (leases / str(newest)).read_bytes() not in (seen, _FREE):
        raise _busy(folder)
  own, done = leases / str(newest + 1), threading.Event()
  try:
    with own.open("xb") as file:  # the bucket lets only one contender make it
      file.write(uuid.uuid4().bytes)
  except FileExistsError as error:
    raise _busy(folder) from error

  def renew() -> None:
    while not done.wait(pause):
      with contextlib.suppress(Exception):  # the next turn tries again
        if (leases / str(newest + 2)).exists():
          _log.error("Another run has taken over %s, so this one ends", folder)
          os._exit(1)
        own.write_bytes(uuid.uuid4().bytes)

  (renewer := threading.Thread(target=renew, daemon=True)).start()
  try:
    yield ""
  finally:
    done.set()
    renewer.join()
    own.write_bytes(_FREE)
