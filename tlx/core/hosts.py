"""Many hosts: joining them through JAX's distributed runtime, and agreeing among them.

Every host runs the same program, so each of these functions must be called by all of them, in the
same order for each topic. On one host they cost nothing.
"""

import collections
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax._src import cloud_tpu_init, distributed
from jax.experimental import multihost_utils

from tlx.core.errors import RunError, UserError

_log = logging.getLogger(__name__)
_WEEK_MS = 7 * 24 * 3600 * 1000  # a slow host is waited for; a dead one fails its heartbeat
_rounds: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
_is_settled = False


def join(
  coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
  """Makes this process one of many. Call it before JAX is used.

  With no arguments it finds a Cloud TPU pod or a Slurm step, and otherwise does nothing; the other
  functions of tlx call it so. `processes=1` keeps a Slurm task by itself.
  """
  global _is_settled
  given = {"coordinator_address": coordinator, "num_processes": processes, "process_id": process_id}
  is_given = any(value is not None for value in given.values())
  if not is_given and (_is_settled or jax.distributed.is_initialized()):
    return
  options = None if processes == 1 else _checked(given) if is_given else _detected()
  if options is not None:
    _start(options)
  _is_settled = True


def timeout() -> int:
  """The seconds of silence after which a host is taken for dead."""
  text = os.environ.get("TLX_HOST_TIMEOUT") or "100"
  if not text.isdecimal() or not int(text):
    raise UserError(f"TLX_HOST_TIMEOUT is {text!r}. Give a whole number of seconds.")
  return int(text)


def count() -> int:
  return jax.process_count() if jax.distributed.is_initialized() else 1


def number() -> int:
  return jax.process_index() if jax.distributed.is_initialized() else 0


def is_leader() -> bool:
  """The one host that writes files and logs."""
  return number() == 0


def together[T](topic: str, work: Callable[[], T]) -> list[T]:
  """Each host's result, which must be JSON. If any host fails, all do."""
  if count() == 1:
    return [work()]
  try:
    own: dict[str, Any] = {"result": work()}
  except Exception as error:
    _exchange(topic, {"error": str(error), "is_users": isinstance(error, UserError)})
    raise
  outcomes = _exchange(topic, own)
  for host, outcome in enumerate(outcomes):
    if "error" in outcome:
      raise (UserError if outcome["is_users"] else RunError)(f"Host {host}: {outcome['error']}")
  return [outcome["result"] for outcome in outcomes]


def on_leader[T](topic: str, work: Callable[[], T]) -> T:
  """The leader does the work, and all get its result."""
  result: Any = together(topic, lambda: work() if is_leader() else None)[0]
  return result


def most(values: Any) -> np.ndarray:
  """The greatest of the hosts' values, element by element. It is cheap enough for every step."""
  values = np.asarray(values)
  return values if count() == 1 else multihost_utils.process_allgather(values).max(axis=0)


def whole(array: Any) -> np.ndarray:
  """All of an array whose parts may lie on other hosts."""
  if isinstance(array, jax.Array) and not (array.is_fully_addressable or array.is_fully_replicated):
    return multihost_utils.process_allgather(array, tiled=True)
  return np.asarray(array)


def _exchange(topic: str, value: Any) -> list[Any]:
  """Through the coordinator and not the devices, so that any thread may do it."""
  client: Any = distributed.global_state.client
  turn = next(_rounds[topic])
  client.key_value_set(f"tlx/{topic}/{turn}/{number():06}", json.dumps(value))
  client.wait_at_barrier(f"tlx/{topic}/{turn}", _WEEK_MS)
  client.key_value_delete(f"tlx/{topic}/{turn - 1}/{number():06}")
  return [json.loads(text) for _, text in sorted(client.key_value_dir_get(f"tlx/{topic}/{turn}"))]


def _checked(given: dict[str, Any]) -> dict[str, Any]:
  address, processes, process_id = given.values()
  if None in given.values():
    raise UserError("Give --coordinator, --processes and --process-id together.")
  host, _, port = address.rpartition(":")
  if not (host and port.isdecimal() and 0 < int(port) < 2**16):
    raise UserError(f"The coordinator {address!r} is not like HOST:PORT, such as 10.0.0.1:8476.")
  if not 0 <= process_id < processes:
    raise UserError(f"Of {processes} processes, none has the id {process_id}. Ids start at 0.")
  return given | {"cluster_detection_method": "deactivate"} | _listening(host, port)


def _listening(host: str, port: str) -> dict[str, Any]:
  """JAX would listen on every interface, even for a run that stays on this machine."""
  is_loopback = host == "localhost" or host.startswith("127.")
  return {"coordinator_bind_address": f"{host}:{port}"} if is_loopback else {}


def _detected() -> dict[str, Any] | None:
  """From variables and chips alone. JAX's own search may ask a metadata server."""
  if cloud_tpu_init.running_in_cloud_tpu_vm:
    return {}
  tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
  if tasks == 1:
    return None
  options: dict[str, Any] = {"cluster_detection_method": "slurm"}
  if tasks == int(os.environ.get("SLURM_STEP_NUM_NODES", 0)):
    options["local_device_ids"] = []  # all of the node's GPUs, where JAX would take only one
  return options


def _start(options: dict[str, Any]) -> None:
  # That service would swallow SIGTERM, which the train loop handles by itself.
  jax.config.update("jax_enable_preemption_service", False)
  seconds = timeout()
  try:
    jax.distributed.initialize(
      **options, heartbeat_timeout_seconds=seconds, shutdown_timeout_seconds=seconds
    )
  except (RuntimeError, ValueError) as error:
    if not options and jax.process_count() == 1:  # a TPU that is part of no pod
      return
    raise UserError(
      f"Cannot join the other hosts: {error} Call tlx.join() once, before JAX is used."
    ) from error
  if not is_leader():
    logging.getLogger("tlx").setLevel(logging.ERROR)
  _log.info("Hosts: %d, with %d devices", count(), jax.device_count())
