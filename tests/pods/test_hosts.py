import json
import shutil
import signal

import numpy as np
import pytest

import tlx
from tests.helpers import assert_close, logged_rows, sentiment_rows, weights, write_csv
from tests.pods.cluster import PATIENCE, Host, free_port, pod, run_pod, running, wait_until
from tests.runs.test_resuming import flip_a_bit
from tlx.core import hosts
from tlx.core.errors import UserError

QUICKLY = {"TLX_HOST_TIMEOUT": "10"}


@pytest.fixture(scope="module")
def take_tour(tiny_folder, tmp_path_factory):
  inputs = tmp_path_factory.mktemp("inputs")
  write_csv(inputs / "reviews.csv", [("text", "label"), *sentiment_rows(67)])
  for number in range(4):
    (inputs / f"{number}.txt").write_text(" ".join(map(str, range(number, 700, 4))))
  for name, letters in {"letters": "abc", "others": "xy"}.items():
    rows = [(letter * (1 + n) + f" {n}", letter) for letter in letters for n in range(7)]
    write_csv(inputs / f"{name}.csv", [("text", "label"), *rows])

  def take(count, mesh, **options):
    out = tmp_path_factory.mktemp("out")
    args = ["-m", "tests.pods.tour", tiny_folder, inputs, out, json.dumps(mesh)]
    run_pod(count, args, TLX_CACHE_DIR=str(out / "cache"), **options)
    return json.loads((out / "found.json").read_text()), out

  return take


@pytest.fixture(scope="module")
def alone(take_tour):
  return take_tour(1, {})


@pytest.mark.slow
@pytest.mark.parametrize(
  ("count", "mesh", "held", "options"),
  [
    (2, {"fsdp": 4}, 1 / 2, {"JAX_NUM_CPU_DEVICES": "2"}),
    (4, {"data": 2, "model": 2}, 1 / 2, {}),
  ],
)
def test_many_hosts_give_one_hosts_batches_scores_and_answers(
  take_tour, alone, count, mesh, held, options
):
  (found, out), (expected, expected_out) = take_tour(count, mesh, **options), alone
  assert found["batches"] == expected["batches"]
  assert len(set(found["batches"][0])) == 5
  assert found["answers"] == expected["answers"]
  assert found["scores"] == pytest.approx(expected["scores"], rel=1e-5)
  for name in ("losses", "few_shot"):
    np.testing.assert_allclose(found[name], expected[name], rtol=1e-4)
  assert_close(*(tlx.load(each / "exported").params for each in (out, expected_out)))
  assert found["held"] == held
  assert sum(found["filled"]) == sum(expected["filled"])
  assert min(found["filled"]) >= 4 // count


def saved_steps(folder):
  return [int(path.parent.name) for path in folder.glob("checkpoints/*/checksums.json")]


@pytest.mark.slow
def test_a_pod_resumes_exactly_after_a_death_a_sigterm_and_a_flipped_bit(command, tmp_path):
  count, steps, run = 2, 20, tmp_path / "run"
  options = ("--mesh", f"fsdp={count}", "-b", "Run.dtype='float32'", "--learning-rate", 3e-4)
  printed = run_pod(count, command("whole", steps, *options))
  assert printed == ['{"step": 20}\n'] + [""] * (count - 1)

  with pod(count, command("run", steps, *options, "--checkpoint-every", 2), **QUICKLY) as hosts:
    wait_until(lambda: max(saved_steps(run), default=0) >= 4, hosts)
    hosts[-1].kill()
    assert all(host.wait(PATIENCE) for host in hosts)

  with pod(count, command("run", steps, *options)) as hosts:
    wait_until(lambda: "Training " in hosts[0].log, hosts)
    hosts[-1].send_signal(signal.SIGTERM)
    assert [host.succeed() for host in hosts] == [""] * count
    assert "Weights: resuming" in hosts[0].log
    assert f"SIGTERM: stopped at step {max(saved_steps(run))}." in hosts[0].log
    assert not (run / "results.json").exists()

  for fewer in (2, 1) if count == 4 else ():
    shutil.copytree(run, tmp_path / f"on {fewer}")
    run_pod(fewer, command(f"on {fewer}", steps, *options[2:], "--mesh", f"model={fewer}"))
    assert_close(*(tlx.load(tmp_path / name).params for name in (f"on {fewer}", "whole")), 1e-3)

  newest = run / f"checkpoints/{max(saved_steps(run))}"
  summed_by_host_1 = list(json.loads((newest / "checksums.json").read_text()))[1::count]
  flip_a_bit(max((newest / name for name in summed_by_host_1), key=lambda f: f.stat().st_size))
  run_pod(count, command("run", steps, *options))
  assert list(run.glob(f"checkpoints/{newest.name}.damaged.*"))
  assert weights(run) == weights(tmp_path / "whole")
  assert logged_rows(run)[-1]["tokens"] == logged_rows(tmp_path / "whole")[-1]["tokens"]


@pytest.mark.parametrize(
  ("other", "message"),
  [
    (["--seed", 1], "seed was 0 and is now 1"),
    pytest.param(["--out", "elsewhere"], "is another folder on host 0", marks=pytest.mark.slow),
  ],
)
def test_hosts_that_differ_all_stop_before_training(command, tmp_path, monkeypatch, other, message):
  monkeypatch.chdir(tmp_path)
  joining = ["--coordinator", f"127.0.0.1:{free_port()}", "--processes", 2, "--process-id"]
  commands = [command("run", 5, *joining, 0), command("run", 5, *joining, 1, *other)]
  with running([Host(each, **QUICKLY) for each in commands]) as pair:
    assert [host.wait(PATIENCE) for host in pair] == [2, 2]
    assert all(message in host.log and "Traceback" not in host.log for host in pair)
  assert not saved_steps(tmp_path / "run")


@pytest.mark.parametrize(
  ("given", "message"),
  [
    (("127.0.0.1:1", 2, None), "together"),
    (("127.0.0.1", 2, 0), "HOST:PORT"),
    (("127.0.0.1:1", 2, 2), "none has the id 2"),
  ],
)
def test_wrong_ways_to_join_are_refused(given, message):
  with pytest.raises(UserError, match=message):
    hosts.join(*given)
