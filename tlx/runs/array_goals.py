"""What a network over arrays is asked for: each kind of target, with its loss and its scores."""

import abc
import functools
import itertools
import logging
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tlx.core.episodes import CLASSES, VALUES, Spec
from tlx.core.errors import UserError, listing
from tlx.core.types import Batch, Context, LossOutput, Mean
from tlx.data import labels as labels_lib
from tlx.data.labelled import Pool, array_batches
from tlx.data.media import Media, rung
from tlx.evaluation import metrics
from tlx.evaluation.evaluators import sample
from tlx.layers.segments import within
from tlx.meta import Base
from tlx.models import Usage
from tlx.models.media_checkpoints import BLANK
from tlx.models.wav2vec2 import Wav2Vec2
from tlx.objectives.losses import cross_entropy
from tlx.objectives.speech import SpeechUnits

if TYPE_CHECKING:
  from tlx.runs.array_model import ArrayModel

_log = logging.getLogger(__name__)
_CLUSTERED_SAMPLES = 2**24  # about 17 minutes


class Goal(abc.ABC):
  labels: tuple[str, ...] | None = None
  changes_inputs = False

  @property
  def usage(self) -> Usage:
    return Usage(labels=self.labels)

  @abc.abstractmethod
  def spec(self, input_shape: tuple[int, ...]) -> Spec: ...

  def with_targets(self, batch: Batch, pool: Pool, indices: np.ndarray, step: int) -> Batch:
    """The batch of those examples, with what the loss needs."""
    return batch

  def shown(self, batch: Batch, context: Context) -> Batch:
    """As the network sees it in training."""
    return batch

  def loss(self, base: Base, outputs: jax.Array, batch: Batch) -> LossOutput:
    return base.criterion(outputs, batch)

  def check(self, pool: Pool) -> None:
    """That it can be learnt from, or scored."""
    return

  @abc.abstractmethod
  def scores(self, model: "ArrayModel", pool: Pool) -> dict[str, float]: ...


@dataclass(frozen=True)
class Classes(Goal):
  labels: tuple[str, ...]

  def spec(self, input_shape: tuple[int, ...]) -> Spec:
    return Spec(CLASSES, len(self.labels), input_shape)

  def checked(self, where: str, known: tuple[str, ...] | None) -> "Classes":
    """As people typed them. If they are the `known` ones, they take their order and spelling."""
    if len(self.labels) < 2:
      raise UserError(f"{where} has only the class {self.labels[0]!r}. Give two or more.")
    labels_lib.refuse_near_twins(self.labels, where, "rename one")
    ours, theirs = (sorted(map(labels_lib.loose, each or ())) for each in (self.labels, known))
    return Classes(known) if known and ours == theirs else self

  def numbers(self, labels: np.ndarray) -> np.ndarray:
    """−1 for a class that training lacks."""
    return np.array([self._places.get(name, -1) for name in self._respelt(labels)], np.int32)

  def with_targets(self, batch: Batch, pool: Pool, indices: np.ndarray, step: int) -> Batch:
    return {**batch, "targets": self.numbers(pool.labels[indices])}

  def predict(self, model: "ArrayModel", inputs: Any) -> list[str]:
    return [self.labels[best] for best in model.outputs(inputs).argmax(axis=1)]

  def check(self, pool: Pool) -> None:
    labels_lib.report_unseen(set(self._respelt(np.unique(pool.labels))), self.labels, pool.name)

  def scores(self, model: "ArrayModel", pool: Pool) -> dict[str, float]:
    logits_NC, targets_N = model.outputs(pool.inputs), self.numbers(pool.labels)
    nats_N = optax.softmax_cross_entropy_with_integer_labels(logits_NC, targets_N)[targets_N >= 0]
    accuracy = np.mean(logits_NC.argmax(axis=1) == targets_N)
    return {"accuracy": float(accuracy), "loss": float(nats_N.mean())}

  @functools.cached_property
  def _places(self) -> dict[str, int]:
    return {label: number for number, label in enumerate(self.labels)}

  def _respelt(self, labels: np.ndarray) -> list[str]:
    names = list(map(str, labels))
    if self._places.keys() >= set(names):
      return names
    known = labels_lib.respelling(self.labels)
    return [known.get(labels_lib.loose(name), name) for name in names]


@dataclass(frozen=True)
class Reconstruction(Goal):
  """Of each input, from a copy in which a share `noise` is zeroed."""

  noise: float
  changes_inputs = True

  def spec(self, input_shape: tuple[int, ...]) -> Spec:
    return Spec(VALUES, math.prod(input_shape), input_shape)

  def check(self, pool: Pool) -> None:
    if isinstance(inputs := pool.inputs, Media):
      raise UserError("data.denoising needs a small network, such as models.Perceptron.")
    inputs = np.asarray(inputs)
    if inputs.dtype != np.uint8 and not 0 <= inputs.min() <= inputs.max() <= 1:
      raise UserError("Denoising needs inputs from 0 to 1, or bytes. Scale them.")

  def shown(self, batch: Batch, context: Context) -> Batch:
    inputs, key = batch["inputs"], jax.random.key(0) if context.key is None else context.key
    kept = jax.random.bernoulli(jax.random.fold_in(key, 1), 1 - self.noise, inputs.shape)
    # Scaled up, so that whole inputs give features of the size that were trained.
    return {**batch, "inputs": jnp.where(kept, inputs / (1 - self.noise), 0)}

  def loss(self, base: Base, outputs: jax.Array, batch: Batch) -> LossOutput:
    nats_ND = optax.sigmoid_binary_cross_entropy(outputs, batch["inputs"].reshape(outputs.shape))
    return LossOutput(Mean(batch["weights"] * nats_ND.sum(axis=1), batch["weights"]))

  def scores(self, model: "ArrayModel", pool: Pool) -> dict[str, float]:
    return _means(self, model, pool)


@dataclass(frozen=True)
class Transcripts(Goal):
  """Letters, by connectionist temporal classification. Graves et al. 2006."""

  labels: tuple[str, ...]  # the alphabet

  @staticmethod
  def fitted(pool: Pool, known: tuple[str, ...] | None) -> "Transcripts":
    """With the `known` alphabet, if that can spell them."""
    goal = Transcripts(known or ())
    odd = sorted(set("".join(map(goal.folded, pool.labels))) - set(goal.labels))
    if known and odd:
      advice = "so a new head starts at random. To keep its own, spell those otherwise"
      _log.warning("The model cannot spell %s, %s", listing(map(repr, odd), 20), advice)
    if odd or not known:
      goal = Transcripts((BLANK, *sorted(set("".join(map(Transcripts(()).folded, pool.labels))))))
    goal.require_room(pool)
    return goal

  def spec(self, input_shape: tuple[int, ...]) -> Spec:
    return Spec(CLASSES, len(self.labels), input_shape)

  def folded(self, text: Any) -> str:
    """In the alphabet's case, if it has only one."""
    text, letters = " ".join(str(text).split()), "".join(x for x in self.labels if len(x) == 1)
    return text.upper() if letters.isupper() else text.lower() if letters.islower() else text

  def decode(self, logits_LC: np.ndarray) -> str:
    """The likeliest letter of each frame, without repeats and then without blanks."""
    runs = itertools.groupby(logits_LC.argmax(axis=1).tolist())
    return " ".join("".join(self.labels[number] for number, _ in runs).split())

  def with_targets(self, batch: Batch, pool: Pool, indices: np.ndarray, step: int) -> Batch:
    texts = list(map(self.folded, pool.labels[indices]))
    lengths = np.array(list(map(len, texts)), np.int32)
    targets_NS = np.zeros((len(texts), rung(lengths.max(initial=16), 1)), np.int32)
    for row, text in zip(targets_NS, texts, strict=True):
      row[: len(text)] = list(map(self.labels.index, text))
    frames_N = _frames(_media(pool)[indices])
    return {**batch, "targets": targets_NS, "letters": lengths, "frames": frames_N}

  def loss(self, base: Base, outputs: jax.Array, batch: Batch) -> LossOutput:
    targets_NS, letters_N, weights_N = batch["targets"], batch["letters"], batch["weights"]
    heard = outputs, 1.0 - within(batch["frames"], outputs)
    spelt = targets_NS, 1.0 - within(letters_N, targets_NS)
    nats_N = optax.ctc_loss(*heard, *spelt, blank_id=self.labels.index(BLANK))
    return LossOutput(Mean(weights_N * nats_N, weights_N * letters_N))

  def predict(self, model: "ArrayModel", inputs: Any) -> list[str]:
    return list(map(self.decode, model.outputs(inputs)))

  def require_room(self, pool: Pool) -> None:
    clips, texts = _media(pool), map(self.folded, pool.labels)
    for source, text, frames in zip(clips.sources, texts, _frames(clips), strict=True):
      if (needed := len(text) + sum(map(str.__eq__, text, text[1:]))) > frames:
        name = "A clip" if isinstance(source, np.ndarray) else source
        raise UserError(f"{name} has {frames} frames, and {text!r:.40} takes {needed}. Drop it.")

  def scores(self, model: "ArrayModel", pool: Pool) -> dict[str, float]:
    answers = [[self.folded(text)] for text in pool.labels]
    return metrics.transcripts(answers, model.predict(pool.inputs))


@dataclass(frozen=True, eq=False)
class Units(Goal):
  objective: SpeechUnits
  train: Pool
  seed: int
  changes_inputs = True

  def spec(self, input_shape: tuple[int, ...]) -> Spec:
    return Spec(CLASSES, self.objective.units, input_shape)

  def check(self, pool: Pool) -> None:
    _ = self._centres

  def with_targets(self, batch: Batch, pool: Pool, indices: np.ndarray, step: int) -> Batch:
    clips, objective, inputs_NT = _media(self.train), self.objective, batch["inputs"].copy()
    network = cast(Wav2Vec2, clips.network)
    targets_NL = np.zeros((len(inputs_NT), network.frames(inputs_NT.shape[1])), np.int32)
    masked_NL = np.zeros(targets_NL.shape, bool)
    for row, index in enumerate(indices):
      rng = np.random.default_rng([self.seed, step, index])
      clip = inputs_NT[row, : batch["lengths"][row]]
      units = objective.targets(clip, self._centres, network)
      targets_NL[row, : len(units)] = units
      masked_NL[row, : len(units)] = objective.mask(len(units), rng)
      other = clips[rng.integers(len(clips), size=1)]
      clip[:] = objective.mixed(clip, lambda other=other: other.read()[0], rng)  # type: ignore[misc]
    return {**batch, "inputs": inputs_NT, "targets": targets_NL, "masked": masked_NL}

  def loss(self, base: Base, outputs: jax.Array, batch: Batch) -> LossOutput:
    targets_NL, counted_NL = batch["targets"], batch["masked"] * batch["weights"][:, None]
    nats_NL, hits_NL = cross_entropy(outputs, targets_NL)[0], outputs.argmax(axis=-1) == targets_NL
    loss, accuracy = (Mean((counted_NL * x).sum(1), counted_NL.sum(1)) for x in (nats_NL, hits_NL))
    return LossOutput(loss, {"accuracy": accuracy})

  def scores(self, model: "ArrayModel", pool: Pool) -> dict[str, float]:
    return _means(self, model, pool)

  @functools.cached_property
  def _centres(self) -> np.ndarray:
    clips = _media(self.train)
    assert clips.lengths is not None
    some = clips[sample(len(clips), math.ceil(_CLUSTERED_SAMPLES / clips.lengths.mean()))]
    return self.objective.clusters(some.read(), cast(Wav2Vec2, clips.network))


def _means(goal: Goal, model: "ArrayModel", pool: Pool) -> dict[str, float]:
  """Of the loss and its metrics."""
  parts = []
  for indices, batch in array_batches(pool.inputs):
    batch = goal.with_targets(batch, pool, indices, 0)
    outputs = jnp.asarray(model.outputs_for(batch))
    output = goal.loss(model.blueprint.base(model.execution), outputs, batch)
    parts.append(jax.tree.map(np.sum, {**output.metrics, "loss": output.loss}))
  return {name: float(mean.value) for name, mean in jax.tree.map(lambda *x: sum(x), *parts).items()}


def _media(pool: Pool) -> Media:
  return cast(Media, pool.inputs)


def _frames(clips: Media) -> np.ndarray:
  return cast(Wav2Vec2, clips.network).frames(clips.lengths)
