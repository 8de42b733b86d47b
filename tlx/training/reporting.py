"""A run's rows of metrics, to `metrics.jsonl`, TensorBoard and the terminal."""

import contextlib
import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from tlx.core.cache import write_atomically

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 15

Row = Mapping[str, float]


def summarise(values: Row) -> str:
  return ", ".join(f"{name} {value:.4g}" for name, value in values.items())


@contextlib.contextmanager
def reporter(
  folder: Path, start: int, steps: int, unit: str = "tokens"
) -> Iterator[Callable[[Row], None]]:
  """Yields a function that records a row. Rows after `start` are from lost steps, and go."""
  from tensorboardX import SummaryWriter

  path = folder / "metrics.jsonl"
  lines = path.read_text().splitlines(keepends=True) if path.exists() else []
  kept = [line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= start]
  write_atomically(path, "".join(kept))
  last_line = 0.0

  def record(row: Row) -> None:
    nonlocal last_line
    file.write(json.dumps(row) + "\n")
    step = int(row["step"])
    for name in row.keys() - {"step"}:
      events.add_scalar(name, row[name], step)
    status = f"loss {row['loss']:.4g}"
    if step > 1:  # the first step's time is compilation
      status += f", {row['tokens_per_second']:,.0f} {unit}/s"
    bar.set_postfix_str(status, refresh=False)
    bar.update(step - bar.n)
    if bar.disable and (time.monotonic() - last_line > _SECONDS_BETWEEN_LINES or step == steps):
      last_line, left = time.monotonic(), (steps - step) * row["seconds_per_step"]
      status += f", {tqdm.format_interval(left)} left" if 1 < step < steps else ""
      _log.info("Step %d of %d: %s", step, steps, status)

  with (
    path.open("a", buffering=1) as file,
    SummaryWriter(str(folder / "tensorboard"), purge_step=start + 1, flush_secs=10) as events,
    tqdm(total=steps, initial=start, unit="step", disable=None) as bar,
    logging_redirect_tqdm([logging.getLogger("tlx")]),
  ):
    yield record
