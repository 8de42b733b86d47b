import json
import types

import pytest

from tests.helpers import python
from tlx.core import meshes

EVERY_KIND = [
  {"data": 8},
  {"fsdp": 8},
  {"model": 8},
  {"data": 2, "fsdp": 4},
  {"data": 4, "model": 2},
  {"fsdp": 4, "model": 2},
  {"data": 2, "fsdp": 2, "model": 2},
]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["finetune", "pretrain", "maml"])
def test_every_kind_of_mesh_gives_one_devices_loss_and_gradients(tiny_folder, reviews, kind):
  chosen = EVERY_KIND if kind == "finetune" else [{"fsdp": 8}, {"data": 2, "fsdp": 2, "model": 2}]
  args = ("-m", "tests.pods.gradients", kind, tiny_folder, reviews.parent, json.dumps(chosen))
  lines = python(*args, JAX_NUM_CPU_DEVICES="8").splitlines()
  print(lines)
  for mesh, (error, share) in zip(chosen, map(json.loads, lines), strict=True):
    assert error < 1e-4, mesh
    assert share == pytest.approx(mesh.get("data", 1) / 8, abs=0.03), mesh


@pytest.mark.parametrize(
  ("shape", "slices", "spans"),
  [((4, 8, 2), 4, [4, 1, 1]), ((2, 16, 2), 8, [2, 4, 1]), ((1, 2, 8), 4, [1, 2, 2])],
)
def test_the_quietest_axes_span_the_slices(shape, slices, spans):
  assert meshes.across_slices(shape, slices) == spans


def test_the_model_axis_stays_within_a_slice(monkeypatch):
  def device(number):
    kinds = {"platform": "gpu", "device_kind": "made up"}
    return types.SimpleNamespace(id=number, slice_index=number % 2, **kinds)

  monkeypatch.setattr("jax.devices", lambda: list(map(device, range(8))))
  monkeypatch.setattr(meshes, "_cores_are_devices", False)
  monkeypatch.setattr(meshes, "Mesh", lambda grid, *_, **__: grid)
  grid = meshes.make_mesh({"fsdp": 4, "model": 2})
  assert [[each.slice_index for each in row] for row in grid[0]] == [[0, 0], [0, 0], [1, 1], [1, 1]]
