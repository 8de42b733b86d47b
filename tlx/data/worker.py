"""Runs TensorFlow code in a helper process, which is started once and ends with this one.

TensorFlow takes seconds to import, logs noise and claims accelerators' memory. Where the user's
own code has imported seqio already, their tasks exist only here, so the code runs here.
"""

import atexit
import functools
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterator
from typing import IO, Any

from tlx.core.errors import RunError, UserError

_READERS = "tlx.data.tensorflow_readers"
_QUIET = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "3"}


def stream(function: str, *args: Any) -> Iterator[Any]:
  """Yields what the named generator in `tensorflow_readers` yields."""
  if "seqio" in sys.modules:
    yield from getattr(importlib.import_module(_READERS), function)(*args)
    return
  process, log = _start()
  assert process.stdin and process.stdout
  kind = None
  try:
    pickle.dump((sys.path, os.getcwd(), dict(os.environ), function, args), process.stdin)  # noqa: PTH109
    process.stdin.flush()
    while True:
      kind, value = pickle.load(process.stdout)
      if kind == "item":
        yield value
      elif kind == "error":
        raise value
      else:
        return
  except (EOFError, BrokenPipeError) as error:
    log.seek(0)
    raise RunError(f"TensorFlow stopped:\n{log.read().decode(errors='replace')[-2000:]}") from error
  finally:
    if kind not in ("end", "error"):  # an unread answer would be taken for the next one
      stop()


def call(function: str, *args: Any) -> Any:
  (result,) = stream(function, *args)
  return result


@atexit.register
def stop() -> None:
  """Frees the helper's memory. The next call starts another, which imports modules afresh."""
  if _start.cache_info().currsize:
    process, log = _start()
    _start.cache_clear()
    with process, log:
      process.kill()


@functools.cache
def _start() -> tuple["subprocess.Popen[bytes]", IO[bytes]]:
  log = tempfile.TemporaryFile()  # noqa: SIM115
  command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
  pipe = subprocess.PIPE
  return subprocess.Popen(
    command, stdin=pipe, stdout=pipe, stderr=log, env=os.environ | _QUIET
  ), log


def serve() -> None:
  answers = os.fdopen(os.dup(1), "wb")
  os.dup2(2, 1)  # so that a print in the user's module cannot corrupt an answer
  while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
    sys.path[:], folder, environment, function, args = pickle.load(sys.stdin.buffer)
    os.chdir(folder)
    os.environ.update(environment | _QUIET)
    try:
      for item in getattr(importlib.import_module(_READERS), function)(*args):
        pickle.dump(("item", item), answers)
      pickle.dump(("end", None), answers)
    except UserError as error:
      pickle.dump(("error", error), answers)
    except Exception:
      pickle.dump(("error", RunError(f"Reading failed:\n{traceback.format_exc()}")), answers)
    answers.flush()
