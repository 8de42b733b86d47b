"""Every tuner at a tiny size, and tiny models that carry one."""

import functools

import jax
import numpy as np

from tests.families import one_layer, tokenizer_for
from tests.helpers import random_model
from tlx import tuning
from tlx.core import selectors
from tlx.models import Execution
from tlx.models.model import Origin
from tlx.runs.blueprint import Blueprint

LENGTH = 4  # of each prefix and prompt
LORA, PREFIX = tuning.LoRA(2, 6, "*/layer_*/kernel"), tuning.Prefix(LENGTH)
FFN_ADAPTER = tuning.Adapter(4, "*/mlp", "relu")
TUNERS = {
  "head": tuning.HeadOnly(),
  "top": tuning.TopLayers(1),
  "bias": tuning.Biases(),
  "lora": LORA,
  "qlora": tuning.Combined([LORA, tuning.NF4()]),
  "adapter": tuning.Adapter(4),
  "ffn_adapter": FFN_ADAPTER,
  "parallel_adapter": tuning.ParallelAdapter(4),
  "compacter": tuning.Compacter(8),
  "prefix": PREFIX,
  "prompt": tuning.Prompt(LENGTH),
  "p_tuning": tuning.PTuning(LENGTH, 6, layers=1),
  "prompt_pool": tuning.PromptPool(LENGTH // 2, size=4, top=2),
  "mam": tuning.Combined([tuning.Prefix(LENGTH, hidden=6), tuning.ParallelAdapter(4)]),
  "unipelt": tuning.Gated(
    [tuning.LoRA(2, 2, ["*/query/kernel", "*/value/kernel"]), PREFIX, FFN_ADAPTER]
  ),
}
OTHER_FAMILIES = {
  "mt5": ("qlora", "head"),
  "bart": ("prompt", "adapter"),
  "bert": ("prompt", "bias"),
  "distilbert": ("adapter", "head"),
  "roberta": ("prefix", "qlora"),
  "xlm-roberta": ("lora", "top"),
  "gpt2": ("prompt", "prefix"),
  "openai-gpt": ("parallel_adapter", "lora"),
  "llama": ("unipelt", "prompt"),
}
CASES = [("t5", name) for name in TUNERS]
CASES += [(family, name) for family, names in OTHER_FAMILIES.items() for name in names]


@functools.cache
def plain_model(family):
  model = random_model(one_layer(family), tokenizer_for(family))
  return model.with_params(moved(model.params))


@functools.cache
def started(family, name):
  """The blueprint, the parameters that it starts with, and the plain model in its shape."""
  model, tuner = plain_model(family), TUNERS[name]

  def read(shapes):
    return selectors.split(model.params, list(selectors.flatten(shapes)))[0]

  origin = Origin(family, model.architecture, model.tokenizer, read, lambda: 0)
  origin = origin.untied() if tuner.unties_head else origin
  blueprint = Blueprint(origin.architecture, tuner)
  params = jax.jit(blueprint.complete)(blueprint.read_own(origin, model.mesh), jax.random.key(0))
  return blueprint, jax.device_get(params), origin.with_params({}, model.mesh, Execution())


def trained(family, name):
  """The same, with all that trains moved off its start."""
  blueprint, params, model = started(family, name)
  tuned, frozen = selectors.split(params, blueprint.tuned)
  return blueprint, moved(tuned), frozen, model


def moved(params):
  rng = np.random.default_rng(0)
  return jax.tree.map(lambda x: np.asarray(x) + rng.normal(0, 0.05, x.shape).astype("f4"), params)
