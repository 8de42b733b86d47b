"""Slurm's variables and a TPU's metadata server, both made up here and pointing at 127.0.0.1."""

import http.server
import threading

import pytest

from tests.pods.cluster import Host, free_port, running

JOIN = "import jax, tlx.core.hosts as h; h.join(); print(h.number(), h.count(), jax.device_count())"
# As JAX finds things on a machine that has a TPU.
ON_A_TPU = """
import os, jax
from jax._src import cloud_tpu_init
from jax._src.clusters import cloud_tpu_cluster
cloud_tpu_init.running_in_cloud_tpu_vm = cloud_tpu_cluster.running_in_cloud_tpu_vm = True
os.environ.pop("TPU_SKIP_MDS_QUERY", None)
"""


@pytest.fixture
def metadata_server():
  """Makes one for a worker, and gives the variables that point at it and what it was asked."""
  servers = []

  def make(worker):
    answers = {
      "agent-worker-number": str(worker),
      "worker-network-endpoints": "a:a:127.0.0.1,b:b:127.0.0.1",
      "tpu-env": "TYPE: 'V4'",
    }
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
      def do_GET(self):
        asked.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(answers.get(self.path.rpartition("/")[2], "").encode())

    servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
    address = f"127.0.0.1:{servers[-1].server_port}"
    return {"GCE_METADATA_IP": address, "GCE_METADATA_HOST": address}, asked

  yield make
  for server in servers:
    server.shutdown()


def on_loopback():
  port = str(free_port())
  return {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}


def test_a_slurm_step_joins_by_itself():
  step = on_loopback() | {"SLURM_JOB_ID": "7", "SLURM_STEP_NODELIST": "127.0.0.1"}
  step |= {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"}
  tasks = [Host(["-c", JOIN], **step, SLURM_PROCID=n, SLURM_LOCALID=n) for n in "01"]
  with running(tasks):
    assert [task.succeed() for task in tasks] == ["0 2 2\n", "1 2 2\n"]


def test_a_tpu_pod_joins_by_itself(metadata_server):
  shared = on_loopback() | {"JAX_PLATFORMS": "cpu"}
  workers = [Host(["-c", ON_A_TPU + JOIN], **shared, **metadata_server(n)[0]) for n in range(2)]
  with running(workers):
    assert [worker.succeed() for worker in workers] == ["0 2 2\n", "1 2 2\n"]


@pytest.mark.slow
def test_a_plain_run_opens_no_connection_even_in_a_slurm_allocation(command, metadata_server):
  variables, asked = metadata_server(0)
  watch = """
import jax, runpy, sys
def refuse(event, args):
  if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
    print("network:", event, args)
    raise SystemExit(1)
sys.addaudithook(refuse)
sys.argv[1:] = sys.argv[3:]
runpy.run_module("tlx", run_name="__main__")
print(jax.distributed.is_initialized())
"""
  host = Host(["-c", watch, *command("run", 1)], **variables, SLURM_JOB_ID="7", SLURM_NTASKS="2")
  assert host.succeed() == '{"step": 1}\nFalse\n'
  assert not asked
