"""Text as the goal of a network that reads several modalities."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from tlx.core.episodes import CLASSES, Spec
from tlx.core.errors import UserError
from tlx.core.ragged import Ragged
from tlx.core.types import Batch, LossOutput, Mean, Params
from tlx.data.labelled import Pool
from tlx.data.media import rung
from tlx.data.media_files import as_examples
from tlx.inference import Decoding, search
from tlx.layers.segments import within
from tlx.layers.transformer import Cache
from tlx.meta import Base
from tlx.models import Execution, Usage
from tlx.models.multimodal import BYTES, END, Multimodal
from tlx.objectives.losses import cross_entropy
from tlx.runs.array_goals import Goal
from tlx.runs.blueprint import Blueprint

if TYPE_CHECKING:
  from tlx.runs.array_model import ArrayModel


@dataclass(frozen=True)
class Answers(Goal):
  room: int  # for the longest one's bytes, and its end
  changes_inputs = True

  @staticmethod
  def fitted(pool: Pool, network: Multimodal) -> "Answers":
    if (room := 1 + max(len(str(text).encode()) for text in pool.labels)) > network.positions:
      raise UserError(f"An answer takes {room:,} places. Raise Multimodal.positions.")
    return Answers(room)

  @property
  def usage(self) -> Usage:
    return Usage(max_new_tokens=self.room)

  def spec(self, input_shape: tuple[int, ...]) -> Spec:
    return Spec(CLASSES, BYTES, input_shape)

  def with_targets(self, batch: Batch, pool: Pool, indices: np.ndarray, step: int) -> Batch:
    answers = Ragged.from_lists([[*str(text).encode(), END] for text in pool.labels[indices]])
    width = min(rung(answers.lengths.max(initial=8), 1), self.room)
    letters_N = answers.lengths.astype(np.int32)
    return {**batch, "targets": answers.pad(len(answers), width)[0], "letters": letters_N}

  def loss(self, base: Base, outputs: jax.Array, batch: Batch) -> LossOutput:
    counted_NS = within(batch["letters"], outputs)
    nats_NS, _ = cross_entropy(outputs, batch["targets"])
    return LossOutput(Mean((nats_NS * counted_NS).sum(axis=1), counted_NS.sum(axis=1, dtype="f4")))

  def predict(self, model: "ArrayModel", inputs: Any) -> list[str]:
    queries = as_examples(inputs, model.blueprint.architecture, None)
    written = {n: bytes(row.tolist()) for n, row in model.each(queries, _greedy, self.room)}
    texts = (written[number].partition(bytes([END]))[0] for number in range(len(queries)))
    return [text.decode(errors="replace") for text in texts]

  def scores(self, model: "ArrayModel", pool: Pool) -> dict[str, float]:
    """Exact matches for each instruction, and their mean."""
    queries: Any = pool.inputs
    hits_N = np.array(self.predict(model, queries), object) == pool.labels.astype(str)
    tasks_N = np.array([query.instruction for query in queries.sources])
    each = {
      f"{task}/accuracy": float(hits_N[tasks_N == task].mean()) for task in dict.fromkeys(tasks_N)
    }
    return {"accuracy": float(np.mean(list(each.values()))), **each}


def _greedy(
  blueprint: Blueprint, execution: Execution, params: Params, batch: Batch, room: int
) -> Any:
  network, weights = blueprint.backbone(execution), blueprint.weights(params)

  def step(previous_N: jax.Array, cache: Cache) -> tuple[jax.Array, Cache]:
    hidden_ND, cache = network.run("step", weights, previous_N, cache)
    return blueprint.base(execution).readout(params, hidden_ND), cache

  cache, is_real_N = network.run("start", weights, batch, room), batch["weights"] > 0
  return search.one_by_one(
    step, cache, is_real_N, is_real_N, None, length=room, eos_id=END, decoding=Decoding()
  )
