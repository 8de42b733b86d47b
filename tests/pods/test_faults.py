import json
import random
import signal
import subprocess
import sys
import time

import pytest

from tests.helpers import logged_rows, weights
from tests.pods.cluster import PATIENCE, Host, running, wait_until
from tests.pods.test_hosts import saved_steps
from tlx.core.errors import Stopped


def complete_steps(run):
  return [step for step in saved_steps(run) if not (run / f"checkpoints/{step}.partial").exists()]


@pytest.mark.slow
def test_kill_9_at_any_moment_loses_no_checkpoint(command, finetune, tmp_path):
  kills = 8
  run, rng, steps = tmp_path / "run", random.Random(kills), 30 * kills
  args, newest, torn = command("run", steps, "--checkpoint-every", 2), 0, 0

  def saves():
    return {path.name for path in run.glob("checkpoints/*.partial")}

  for kill in range(kills):
    before = saves()
    with running([Host(args)]) as (host,):
      if kill == 0:
        wait_until(run.exists, [host])
      elif kill % 4 == 3:  # as it verifies, restores or compiles
        wait_until(lambda: "Targets are" in host.log, [host])
        time.sleep(rng.uniform(0, 2))
      else:  # in a save or a deletion, or in the steps after one
        wait_until(lambda: saves() - before, [host])  # noqa: B023
        time.sleep(rng.uniform(0, 0.5) * (kill > 1))
    assert host.returncode == -9
    assert max(complete_steps(run), default=0) >= newest
    assert "damaged" not in host.log
    newest, torn = max(complete_steps(run), default=0), torn + bool(saves())
  assert torn
  log = Host(command("run", steps, "--checkpoint-every", steps // 2))
  log.succeed()
  assert not newest or f"from step {newest}\n" in log.log
  assert weights(run) == weights(finetune("whole", steps=steps))
  logged = [row["step"] for row in logged_rows(run)]
  assert logged == sorted(set(logged))


@pytest.mark.slow
def test_sigterm_saves_and_the_run_resumes_exactly(finetune, tmp_path):
  def send(step, model):
    if step == 10:
      signal.raise_signal(signal.SIGTERM)

  with pytest.raises(Stopped) as stopped:
    finetune(steps=50, callbacks=[send])
  assert stopped.value.code is None
  assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
  (step,) = saved_steps(tmp_path / "run")
  assert 10 <= step <= 20
  assert weights(finetune(steps=50)) == weights(finetune("whole", steps=50))


@pytest.mark.parametrize("most_bytes", [9000, pytest.param(300, marks=pytest.mark.slow)])
def test_a_full_disk_is_one_message_and_costs_no_checkpoint(command, finetune, most_bytes):
  """The system refuses to write past a limit on a file's size, as it does on a full disk."""
  constant = "Run.schedule = @training.constant"
  run = finetune(steps=4, bindings=[constant], keep_checkpoints=1)
  limited = f"""
import resource, runpy, sys
resource.setrlimit(resource.RLIMIT_FSIZE, ({most_bytes},) * 2)
sys.argv[1:] = sys.argv[3:]
runpy.run_module("tlx", run_name="__main__")
"""
  args = command("run", 8, "-b", constant, "-b", "Run.keep_checkpoints = 1")
  done = subprocess.run([sys.executable, "-c", limited, *map(str, args)], capture_output=True)
  assert done.returncode == 1
  assert done.stderr.splitlines()[-1].startswith(b"tlx: error:")
  assert b"File too large" in done.stderr
  assert complete_steps(run.folder) == [4]
  resumed = finetune(steps=8, bindings=[constant])
  assert weights(resumed) == weights(finetune("whole", steps=8, bindings=[constant]))


@pytest.mark.slow
def test_a_second_process_cannot_write_the_folder(command, finetune, tmp_path):
  def intrude(step, model):
    if step == 1:
      assert (other := Host(command("run", 6))).wait(PATIENCE) == 2
      assert "Another run is writing" in other.log

  run = finetune(callbacks=[intrude])
  assert json.loads((run.folder / "results.json").read_text()) == {"step": 6}
