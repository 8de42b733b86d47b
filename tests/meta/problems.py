"""Small networks with episodes to match."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np

from tests.helpers import TINY
from tlx import data, models, tuning
from tlx.core import meshes, selectors
from tlx.core.episodes import CLASSES, TEXT, Spec
from tlx.core.ragged import Examples, Ragged
from tlx.core.types import Context
from tlx.data.labelled import Labelled, Pool
from tlx.data.packing import Packer
from tlx.models.model import from_scratch
from tlx.runs.blueprint import Blueprint

ONE_LAYER = dataclasses.replace(
  TINY, width=16, mlp_width=24, heads=2, encoder_layers=1, decoder_layers=1
)


class Problem(NamedTuple):
  base: object
  params: dict
  episode: dict
  context: Context


def blobs(classes, first=0, shape=(6,), each=8, spread=0.3):
  """Examples scattered about a centre for each class."""
  rng = np.random.default_rng(first)
  labels = np.repeat(np.arange(classes), each)
  centres = rng.normal(size=(classes, *shape))
  return centres[labels] + spread * rng.normal(size=(len(labels), *shape)), first + labels


def random_tokens(rng, count, longest):
  return Ragged.from_lists([rng.integers(0, 90, n) for n in rng.integers(2, longest, count)])


def episode_for(network, row_multiple=1):
  rng = np.random.default_rng(0)
  if network in ("t5", "lora"):
    sides = [Examples(random_tokens(rng, 4, 6), random_tokens(rng, 4, 4)) for _ in range(2)]
    support, query = map(Packer(2, ((10, 6),)), sides)
    return Spec(TEXT), {"support": support, "query": query}
  if network.startswith("pooled"):
    pool = Pool("texts", random_tokens(rng, 24, 9), np.arange(24) % 3)
    examples = Labelled(lambda split, layout: pool if split == "train" else None)
  else:
    examples = data.labelled_arrays(blobs(3, shape=(6, 6) if network == "convnet" else (6,)))
  episodes = data.FewShot(examples, ways=3, shots=2, queries=2, unlabelled=1)
  sampler = episodes.open("train", data.Layout(row_multiple=row_multiple))
  assert sampler.spec.kind == CLASSES
  return sampler.spec, sampler(0, 0)


@functools.cache
def _own_params(architecture):
  shapes = Blueprint(architecture).own_shapes(meshes.make_mesh())
  return from_scratch(architecture, (), 0).read(shapes)


def problem(network, method, dropout=0.0, transductive=False):
  """With every parameter moved off its start, so that no gradient is zero by accident."""
  architecture = {
    "perceptron": models.Perceptron((8, 8), dropout),
    "convnet": models.ConvNet(4, 2, dropout),
  }.get(network, ONE_LAYER)
  spec, episode = episode_for(network, method.row_multiple)
  tuner = (
    tuning.LoRA(2, 2, ["*/query/kernel", "*/value/kernel"]) if network.endswith("lora") else None
  )
  blueprint = Blueprint(architecture, tuner, None, method, spec, transductive)
  own = _own_params(architecture) if architecture is ONE_LAYER else None
  params = jax.jit(lambda key: blueprint.complete(own or blueprint.random_backbone(key), key))(
    jax.random.key(0)
  )
  tuned, frozen = selectors.split(jax.device_get(params), blueprint.tuned)
  rng = np.random.default_rng(1)
  tuned = jax.tree.map(lambda leaf: leaf + rng.normal(0, 0.02, leaf.shape).astype("f4"), tuned)
  context = Context(jax.random.key(1) if dropout else None, frozen=frozen)
  return Problem(blueprint.base(models.Execution(dropout=dropout)), tuned, episode, context)
