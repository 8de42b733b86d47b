"""Answers "how should I adapt this model to my data?" by trying."""

import itertools
import json
import logging
import os
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tlx.api.training import ONLY_CHECK, as_list, finetune
from tlx.config import files
from tlx.core import meshes, paths, selectors
from tlx.core.checks import require_at_least
from tlx.core.errors import RunError, Stopped, UserError, listing, suggest
from tlx.core.types import Place
from tlx.runs.folder import RESULTS, RunFolder, refuse_unless_empty
from tlx.runs.run import NOT_FOR_FROZEN
from tlx.studies import Comparison, Trial
from tlx.training.reporting import logged_rows
from tlx.training.stopping import on_sigterm
from tlx.tuning.tuner import NoTransformerError

TUNINGS = ("frozen", "lora", "adapter", "prefix", "full")

_log = logging.getLogger(__name__)
_TRIAL, _MARK = "trial.json", ".tlx-comparison"
_ONLY_FOR_STEPS = (*NOT_FOR_FROZEN, "keep_best", "patience", "lower_is_better")


def compare(
  model: Place,
  *,
  train: Place,
  eval: Place,
  out: Place,
  tuning: str | Sequence[str] = (),
  seeds: int = 3,
  metric: str | None = None,
  **options: Any,
) -> Comparison:
  """Fine-tunes with each `tuning` and seed, for the same steps, and scores the runs on `eval`.

  `options` are those of `finetune`. Each run has a process of its own, so that its peak memory is
  its own. The same call again resumes.

  >>> print(tlx.compare("google-t5/t5-small", train="train.csv", eval="dev.csv", input="text",
  ...                   target="label", steps=300, out="out/compared"))
  """
  require_at_least(1, seeds=seeds)
  names = _by_folder_name(list(map(os.fspath, as_list(tuning) or TUNINGS)))
  if "seed" in options:
    raise UserError("compare runs the seeds 0, 1, ... Say how many with seeds.")
  if not ((folder := paths.as_path(out)) / _MARK).exists():
    refuse_unless_empty(folder, "Choose a new or empty folder for the comparison.")
  options |= {"model": model, "train": train, "eval": eval}
  plans = {name: options | {"tuning": own} for name, own in names.items()}
  plans |= {"frozen": _without_steps(plans["frozen"])} if "frozen" in plans else {}
  for name, (cause, is_own) in _in_own_process(_mistakes, plans).items():
    if tuning or not is_own:
      raise UserError(f"With {name}: {cause}")
    _log.warning("%s left out: %s", "Frozen features are" if name == "frozen" else name, cause)
    del plans[name]
  paths.make_folder(folder)
  (folder / _MARK).write_bytes(b"")

  trials: dict[str, list[Trial]] = {}
  failures = {}
  for seed, name in itertools.product(range(seeds), plans):
    if name in failures:
      continue
    _log.info("Comparing: %s, seed %d", name, seed)
    own = plans[name] | {"seed": seed, "out": folder / f"{name}-{seed}"}
    try:
      trial = Trial(*_in_own_process(_trial, own))
    except RunError as error:  # such as a lack of memory, which the others may not meet
      failures[name] = f"With {name}: {error}"
      trials.pop(name, None)
      continue
    trials.setdefault(name, []).append(trial)
    if (metric := metric or next(iter(trial.metrics))) not in trial.metrics:
      raise UserError(f"{name} reports no {metric!r}. {suggest(metric, trial.metrics)}")
  if trials and metric:
    steps = max(trial.steps for own in trials.values() for trial in own)
    budget = f"{steps:,} steps, " * bool(steps) + f"{seeds} seed" + "s" * (seeds > 1)
    title = f"{paths.name_of(model)} on {'/'.join(paths.as_path(eval).parts[-2:])}, {budget}"
    (comparison := Comparison.of(title, metric, trials)).write(folder)
  if failures:
    others = [f"The others are compared in {folder / 'table.md'}."] if trials else []
    raise RunError("\n".join([*failures.values(), *others]))
  return comparison


def _by_folder_name(tunings: Sequence[str]) -> dict[str, str]:
  for each in tunings:
    files.tuning(each)  # which refuses an unknown one before any has run
  names = [Path(each).stem if each.endswith(".gin") else each.lower() for each in tunings]
  if twice := sorted({name for name in names if names.count(name) > 1}):
    raise UserError(f"Each tuning needs a name of its own, and {listing(twice)} is given twice.")
  return dict(zip(names, tunings, strict=True))


def _without_steps(options: dict[str, Any]) -> dict[str, Any]:
  """Frozen features take none, and refuse the settings that are about them."""
  about_steps = re.compile(rf"\s*(runs\.)?Run\.({'|'.join(_ONLY_FOR_STEPS)})\b")
  bindings = [line for line in as_list(options.get("bindings", ())) if not about_steps.match(line)]
  kept = {name: value for name, value in options.items() if name not in _ONLY_FOR_STEPS}
  return kept | {"bindings": bindings}


def _in_own_process(function: Callable[[Any], Any], options: Mapping[str, Any]) -> Any:
  request = json.dumps(options, default=_as_plain)
  with tempfile.TemporaryDirectory() as scratch:
    reply = Path(scratch, "reply.json")
    code = f"import sys, {__name__} as it; it.serve(it.{function.__name__}, *sys.argv[1:])"
    child = subprocess.Popen([sys.executable, "-c", code, request, reply])
    with child, on_sigterm(child.terminate):
      status = child.wait()
    if status in (0, -signal.SIGTERM) and not reply.exists():
      raise Stopped
    if status:
      raise RunError(f"Its process ended with status {status}.")
    answer = json.loads(reply.read_text())
  if "error" in answer:
    raise (UserError if answer["is_users"] else RunError)(answer["error"])
  return answer["result"]


def _as_plain(value: Any) -> Any:
  if isinstance(value, np.generic):
    return value.item()
  if not (isinstance(value, os.PathLike) or paths.is_remote(value)):
    raise UserError(f"compare cannot pass {value!r:.60} to another process. Give it as a binding.")
  return paths.name_of(value)


def serve(function: Callable[[Any], Any], request: str, reply: str) -> None:
  """The other end of `_in_own_process`."""
  try:
    answer = {"result": function(json.loads(request))}
  except (UserError, RunError, OSError, jax.errors.JaxRuntimeError) as error:
    answer = {"error": str(error).strip().split("\n")[0], "is_users": isinstance(error, UserError)}
  except KeyboardInterrupt:
    sys.exit(130)
  Path(reply).write_text(json.dumps(answer))


def _mistakes(plans: Mapping[str, dict[str, Any]]) -> dict[str, tuple[str, bool]]:
  """By tuning: the cause, and whether the others are free of it.

  Frozen features go last, so that a mistake in all is not taken for theirs.
  """
  logging.getLogger("tlx").setLevel(logging.ERROR)  # the runs will say the rest
  causes = {}
  for name in sorted(plans, key=lambda name: name == "frozen"):
    try:
      finetune(**plans[name], out=ONLY_CHECK)
    except UserError as error:
      is_own = name == "frozen" or isinstance(error, NoTransformerError)
      causes[name] = str(error), is_own
      if not is_own:
        break
  return causes


def _trial(options: dict[str, Any]) -> Trial:
  folder, began = paths.as_path(options["out"]), time.perf_counter()
  earlier, had_finished = logged_rows(folder)[-1:], (folder / RESULTS).exists()
  metrics = finetune(**options).metrics  # which also checks that a finished run is this one
  rows = logged_rows(folder)
  if had_finished and rows[-1:] == earlier and (folder / _TRIAL).exists():
    return Trial(**json.loads((folder / _TRIAL).read_bytes()))._replace(metrics=metrics)
  seconds = time.perf_counter() - began + sum(row["seconds"] for row in earlier)
  saved = RunFolder(folder).saved()
  assert saved
  blueprint = saved.blueprint()
  trained, _ = selectors.split(blueprint.shapes(meshes.imagined()), blueprint.tuned)
  times = [row["seconds_per_step"] for row in rows[1:] or rows]
  steps, median = (int(rows[-1]["step"]), statistics.median(times)) if rows else (0, None)
  trial = Trial(metrics, steps, selectors.count(trained), seconds, median, _peak_bytes())
  paths.write_atomically(folder / _TRIAL, json.dumps(trial._asdict(), indent=2) + "\n")
  return trial


def _peak_bytes() -> int:
  """Of an accelerator, or else of this process."""
  if stats := jax.local_devices()[0].memory_stats():
    return stats["peak_bytes_in_use"]
  if sys.platform == "darwin":
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
  # On Linux that would count the parent's peak too.
  return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
