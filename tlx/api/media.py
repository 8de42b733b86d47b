"""Predicting, scoring and embedding, for models of images and audio."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tlx import data
from tlx.core.errors import UserError
from tlx.core.types import Place
from tlx.data import media_files
from tlx.data.files import is_file
from tlx.data.labelled import as_array
from tlx.data.media_files import one_column
from tlx.data.modalities import asked
from tlx.evaluation.episodes import DEFAULT_EPISODES
from tlx.evaluation.evaluators import sample
from tlx.models import Multimodal
from tlx.runs.array_goals import Classes
from tlx.runs.array_model import ArrayModel
from tlx.runs.few_shot import FewShotModel

MediaModel = ArrayModel | FewShotModel
_FILES_AT_ONCE = 2048


def refuse_options(options: Mapping[str, Any]) -> None:
  if given := [name for name, value in options.items() if value]:
    option = given[0].replace("_", "-").replace("labels", "label")
    raise UserError(f"--{option} does not apply to this model here. Drop it.")


def instructed(model: MediaModel, inputs: Any, prefix: str | None) -> Any:
  """A multimodal model takes the `prefix` as its instruction, unless its inputs have their own."""
  if not isinstance(model.blueprint.architecture, Multimodal):
    refuse_options({"prefix": prefix})
    return inputs
  sources = media_files.find(inputs)[1] if is_file(inputs) else inputs
  if not (prefix or all(isinstance(each, data.Query) for each in sources)):
    raise UserError("This model follows an instruction. Give it with --prefix, or in a data.Query.")
  return as_array([asked(prefix, source) for source in sources] if prefix else sources)


def in_parts(file: Place, inputs: Sequence[str]) -> Iterator[tuple[list[Any], np.ndarray]]:
  """Examples' names and sources."""
  names, sources = media_files.find(file, one_column(inputs))
  for start in range(0, len(names), _FILES_AT_ONCE):
    yield names[start : start + _FILES_AT_ONCE], sources[start : start + _FILES_AT_ONCE]


def predict_file(
  model: MediaModel, file: Place, inputs: Sequence[str], prefix: str | None
) -> Iterator[dict[str, Any]]:
  for names, sources in in_parts(file, inputs):
    for name, answer in zip(names, model.predict(instructed(model, sources, prefix)), strict=True):
      yield {one_column(inputs) or "file": name, "prediction": answer}


def evaluate(
  model: MediaModel,
  file: Place,
  inputs: Sequence[str],
  target: str | None,
  prefix: str | None,
  limit: int | None,
) -> dict[str, float]:
  """On each example or, for a meta-trained model that has no task yet, on episodes."""
  examples = data.labelled_files(None, file, input=one_column(inputs), target=target)
  pool = examples.read("validation", data.Layout())
  assert pool
  pool = dataclasses.replace(pool, inputs=instructed(model, pool.inputs, prefix))
  if isinstance(model, FewShotModel) and model.support is None:
    episodes = data.FewShot.like(model.base.spec, examples)
    return model.evaluate(episodes, count=limit or DEFAULT_EPISODES)
  pool = pool.part(sample(len(pool.labels), limit)).read_by(model.blueprint.architecture)
  goal = model.goal if isinstance(model, ArrayModel) else Classes(model.usage.labels or ())
  goal.check(pool)
  return goal.scores(model, pool)  # type: ignore[arg-type]


def embed(
  model: MediaModel, inputs: Any, layers: Any, pooling: str | None, normalize: bool
) -> np.ndarray:
  plain = model if isinstance(model, ArrayModel) else model.array_model()
  vectors = plain.embed(inputs, None if layers is None else np.ravel(layers).tolist(), pooling)
  return (
    vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12) if normalize else vectors
  )
