import functools

import jax
import pytest

from tests.helpers import assert_close, random_examples
from tlx import objectives
from tlx.core.types import Context
from tlx.data.packing import Packer


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [3, 100])
def test_logits_in_chunks_give_the_same_loss_gradient_and_curvature(tiny, monkeypatch, chunks):
  batch = Packer(2, ((32, 14),))(random_examples(5))
  of_network = functools.partial(objectives.text_to_text, tiny.network, label_smoothing=0.1)

  def derivatives():
    def loss(table):
      return of_network(tiny.params | {"embedding": {"table": table}}, batch, Context()).loss.value

    table = tiny.params["embedding"]["table"]
    traced = jax.jit(lambda table: jax.jvp(jax.value_and_grad(loss), (table,), (table,))).trace(
      table
    )
    return traced.lower().compile()(table), "f32[2,14,192]" in str(traced.jaxpr)

  expected, holds_all_logits = derivatives()
  assert holds_all_logits
  monkeypatch.setattr("tlx.objectives.losses.MOST_LOGITS", 2 * 14 * 192 / chunks)
  found, holds_all_logits = derivatives()
  assert not holds_all_logits
  assert_close(found, expected)
