"""A run's rows of metrics, to `metrics.jsonl`, TensorBoard and the terminal."""

import contextlib
import json
import logging
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from tlx.core import hosts, paths

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_UPLOADS = 15, 60
_METRICS, _EVENTS = "metrics.jsonl", "tensorboard"

Row = Mapping[str, float]


class Reporter(NamedTuple):
  """By default it does nothing, as on every host but the leader."""

  record: Callable[[Row], None] = lambda row: None
  keep: Callable[[], None] = lambda: None  # makes the rows so far outlast this host
  profile: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext


def summarise(values: Row) -> str:
  return ", ".join(f"{name} {value:.4g}" for name, value in values.items())


def logged_rows(folder: Path) -> list[dict[str, float]]:
  """So far. A line that a kill cut short is left out."""
  text = log.read_text() if (log := folder / _METRICS).exists() else ""
  return [json.loads(line) for line in text.split("\n")[:-1]]


@contextlib.contextmanager
def reporting(folder: Path, start: int, steps: int, unit: str = "tokens") -> Iterator[Reporter]:
  """Rows after `start` are from lost steps, and go."""
  if not hosts.is_leader():
    yield Reporter()
    return
  lines = (folder / _METRICS).read_bytes().splitlines(True) if (folder / _METRICS).exists() else []
  while lines and not (lines[-1].endswith(b"\n") and json.loads(lines[-1])["step"] <= start):
    lines.pop()
  with contextlib.ExitStack() as stack:
    local, upload = stack.enter_context(_appendable(folder))
    paths.write_atomically(local / _METRICS, b"".join(lines))
    file = stack.enter_context((local / _METRICS).open("a", buffering=1))
    add_event = stack.enter_context(_events(local / _EVENTS, start))
    show = stack.enter_context(_terminal(start, steps, unit))

    def record(row: Row) -> None:
      file.write(json.dumps(row) + "\n")
      add_event(row)
      show(row)
      upload(_SECONDS_BETWEEN_UPLOADS)

    yield Reporter(record, lambda: upload(0), lambda: _profiling(local / _EVENTS))


@contextlib.contextmanager
def _appendable(folder: Path) -> Iterator[tuple[Path, Callable[[float], None]]]:
  """A local folder, and for a bucket, a function that uploads it if enough seconds have passed."""
  if not paths.is_remote(folder):
    yield folder, lambda seconds: None
    return
  uploaded = 0.0
  sizes: dict[str, int] = {}

  def upload(seconds: float) -> None:
    nonlocal uploaded
    if time.monotonic() - uploaded >= seconds:
      uploaded = time.monotonic()
      for name in paths.files_under(local):
        if sizes.get(name) != (size := (local / name).stat().st_size):
          paths.copy_file(local / name, folder / name)
          sizes[name] = size

  with tempfile.TemporaryDirectory() as scratch:
    local = Path(scratch)
    try:
      yield local, upload
    finally:
      upload(0)


@contextlib.contextmanager
def _events(folder: Path, start: int) -> Iterator[Callable[[Row], None]]:
  """Written at once: `SummaryWriter`'s thread dies on a full disk, and its queue then blocks."""
  from tensorboardX.proto.event_pb2 import Event, SessionLog
  from tensorboardX.proto.summary_pb2 import Summary
  from tensorboardX.record_writer import RecordWriter

  def write(**fields: Any) -> None:
    writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
    writer.flush()

  def add(row: Row) -> None:
    values = [Summary.Value(tag=name, simple_value=row[name]) for name in row if name != "step"]
    write(step=int(row["step"]), summary=Summary(value=values))

  folder.mkdir(exist_ok=True)
  name = f"events.out.tfevents.{time.time():.3f}.{socket.gethostname()}"
  with contextlib.closing(RecordWriter(str(folder / name))) as writer:
    write(file_version="brain.Event:2")
    write(step=start + 1, session_log=SessionLog(status=SessionLog.START))  # hides lost steps
    yield add


@contextlib.contextmanager
def _terminal(start: int, steps: int, unit: str) -> Iterator[Callable[[Row], None]]:
  last_line = 0.0

  def show(row: Row) -> None:
    nonlocal last_line
    step, status = int(row["step"]), f"loss {row['loss']:.4g}"
    if step > 1:  # the first step's time is compilation
      status += f", {row['tokens_per_second']:,.0f} {unit}/s"
      status += f", MFU {row['mfu']:.1%}" if "mfu" in row else ""
    bar.set_postfix_str(status, refresh=False)
    bar.update(step - bar.n)
    if bar.disable and (time.monotonic() - last_line > _SECONDS_BETWEEN_LINES or step == steps):
      last_line, left = time.monotonic(), (steps - step) * row["seconds_per_step"]
      status += f", {tqdm.format_interval(left)} left" if 1 < step < steps else ""
      _log.info("Step %d of %d: %s", step, steps, status)

  with (
    tqdm(total=steps, initial=start, unit="step", disable=None) as bar,
    logging_redirect_tqdm([logging.getLogger("tlx")]),
  ):
    yield show


@contextlib.contextmanager
def _profiling(folder: Path) -> Iterator[None]:
  with jax.profiler.trace(folder):
    yield
  _log.info("The profile is in the run's %s folder. Open it with XProf", _EVENTS)
