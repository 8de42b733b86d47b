"""Real processes on 127.0.0.1, standing in for the hosts of a pod."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time

from tests.helpers import ROOT

PATIENCE = 240  # seconds, after which a run is taken to hang


def free_port():
  with socket.create_server(("127.0.0.1", 0)) as server:
    return server.getsockname()[1]


class Host(subprocess.Popen):
  def __init__(self, args, **environment):
    self._files = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
    env = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, *map(str, args)]
    super().__init__(command, stdout=self._files[0], stderr=self._files[1], env=env)

  @property
  def output(self):
    return os.pread(self._files[0].fileno(), 2**24, 0).decode()

  @property
  def log(self):
    return os.pread(self._files[1].fileno(), 2**24, 0).decode()

  def succeed(self):
    assert self.wait(PATIENCE) == 0, self.log[-4000:]
    return self.output


@contextlib.contextmanager
def running(hosts):
  try:
    yield hosts
  finally:
    for host in hosts:
      host.kill()
      host.wait()


def pod(count, args, each=lambda number: {}, **environment):
  """`count` hosts that each run Python with `args`, and with the options that join them."""
  address = f"127.0.0.1:{free_port()}"
  joining = ["--coordinator", address, "--processes", count, "--process-id"]
  return running(
    [Host([*args, *joining, number], **environment | each(number)) for number in range(count)]
  )


def run_pod(count, args, **options):
  """What each host prints."""
  with pod(count, args, **options) as hosts:
    wait_until(lambda: all(host.poll() == 0 for host in hosts), hosts)
    return [host.output for host in hosts]


def wait_until(condition, hosts):
  deadline = time.monotonic() + PATIENCE
  while not condition():
    if any(host.poll() for host in hosts) or time.monotonic() > deadline:
      raise AssertionError("\n".join(host.log[-3000:] for host in hosts))
    time.sleep(0.002)
