"""What common accelerators can do, by their makers' figures."""

from typing import NamedTuple

from tlx.core.errors import UserError, suggest


class Device(NamedTuple):
  kinds: tuple[str, ...]  # as JAX names it
  memory_gib: float
  teraflops: float  # dense, in bfloat16
  link_gb_per_second: float  # one way, to its neighbours
  network_gb_per_second: float = 0.0  # its share of a typical link between GPU nodes

  @property
  def platform(self) -> str:
    return "tpu" if self.kinds[0].startswith("TPU") else "gpu"


DEVICES = {
  "tpu-v3": Device(("TPU v3",), 16, 61.5, 100),  # a core, which is what JAX counts
  "tpu-v4": Device(("TPU v4",), 32, 275, 90),
  "tpu-v5e": Device(("TPU v5 lite", "TPU v5e"), 16, 197, 90),
  "tpu-v5p": Device(("TPU v5", "TPU v5p"), 95, 459, 180),
  "tpu-v6e": Device(("TPU v6 lite", "TPU v6e"), 32, 918, 180),
  "l4": Device(("NVIDIA L4",), 22.5, 121, 32, 3),
  "a100-40gb": Device(("NVIDIA A100-SXM4-40GB", "NVIDIA A100-PCIE-40GB"), 40, 312, 300, 25),
  "a100-80gb": Device(("NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe"), 80, 312, 300, 25),
  "h100": Device(("NVIDIA H100 80GB HBM3",), 80, 989, 450, 50),
  "h200": Device(("NVIDIA H200",), 140, 989, 450, 50),
  "b200": Device(("NVIDIA B200",), 179, 2250, 900, 50),
}


def named(name: str) -> Device:
  if (key := name.strip().lower()) not in DEVICES:
    raise UserError(f"Unknown device {name!r}. {suggest(key, DEVICES)}")
  return DEVICES[key]


def peak_teraflops(kind: str) -> float | None:
  return next((device.teraflops for device in DEVICES.values() if kind in device.kinds), None)
