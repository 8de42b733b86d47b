"""SIGTERM, which is how a scheduler says that a machine is about to be taken away."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from tlx.core import hosts


@contextlib.contextmanager
def on_sigterm(act: Callable[[], object]) -> Iterator[None]:
  with contextlib.ExitStack() as stack:
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
      before = signal.signal(signal.SIGTERM, lambda number, frame: act())
      stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL if before is None else before)
    yield


@contextlib.contextmanager
def noting_sigterm() -> Iterator[Callable[[], bool]]:
  """Yields a function that tells every host whether any has had the signal."""
  signals: list[bool] = []
  with on_sigterm(lambda: signals.append(True)):
    yield lambda: bool(hosts.most(len(signals)))
