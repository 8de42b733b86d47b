"""No accelerator is needed: cuDNN's entry point runs on XLA, and the TPU kernel is interpreted."""

import functools

import jax
import jax.numpy as jnp
import optax
import pytest
from jax.experimental.pallas import tpu as pallas_tpu

from tests.helpers import logged_rows
from tlx import objectives
from tlx.layers import attention, fused

ON_XLA = functools.partial(fused.cudnn, implementation="xla")
SETTINGS = {"dtype": "bfloat16", "dropout": 0.0, "steps": 2, "optimizer": optax.sgd}


def forgets_the_bias(queries, keys, values, bias):
  return ON_XLA(queries, keys, values, jax.lax.stop_gradient(bias))


def scales_the_scores(queries, *others):
  return ON_XLA(queries / jnp.sqrt(queries.shape[-1]), *others)


@pytest.mark.parametrize(
  ("attend", "fault"),
  [
    (ON_XLA, None),
    (forgets_the_bias, "has the wrong gradient for the bias"),
    (scales_the_scores, "has the wrong output"),
    (fused.cudnn, "does not run"),
  ],
)
def test_a_kernel_passes_only_if_every_gradient_matches(attend, fault):
  found = fused._fault(fused.Kernel("it", attend, 1), attention._REFERENCE, (2, 2, 12, 20, 8))
  assert found is None if fault is None else found.startswith(fault)


@pytest.mark.slow
def test_the_tpu_kernel_matches_when_interpreted():
  with pallas_tpu.force_tpu_interpret_mode():
    assert fused._fault(fused.KERNELS["tpu"], attention._REFERENCE, (1, 1, 128, 256, 64)) is None


@pytest.mark.slow
def test_training_picks_the_kernel_unless_it_could_be_wrong(finetune, monkeypatch, log):
  plain, calls = finetune("plain", **SETTINGS), []

  def counted(*arrays):
    calls.append(1)
    return ON_XLA(*arrays)

  def own_loss(*args):
    return objectives.text_to_text(*args)

  monkeypatch.setitem(fused.KERNELS, "cpu", fused.Kernel("the stand-in", counted, 1))
  finetune("own loss", **SETTINGS, loss=own_loss)
  finetune("dropout", **SETTINGS | {"dropout": 0.1})
  assert not calls
  chosen = finetune("fused", **SETTINGS)
  assert "is fused: the stand-in matches" in log.text
  for name in ("loss", "gradient_norm"):
    assert logged_rows(chosen)[-1][name] != logged_rows(plain)[-1][name]
    assert logged_rows(chosen)[-1][name] == pytest.approx(logged_rows(plain)[-1][name], rel=0.02)
