"""Several models of one shape as one, by the mean of their logits. Raffel et al. 2020, §3.6."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from tlx.core.errors import UserError
from tlx.core.types import Params
from tlx.layers.transformer import Cache
from tlx.models.model import Model
from tlx.models.network import Network


class Ensemble(Network):
  """Its parameters are `member_0`, `member_1`, ... Its states are theirs, side by side."""

  member: Network

  @nn.nowrap
  def run(self, method: str, params: Params, *args: Any) -> Any:
    members = [params[f"member_{number}"] for number in range(len(params))]
    run = self.member.clone(slots=self.slots).run
    match method:
      case "hidden":
        return jnp.concatenate([run(method, own, *args) for own in members], axis=-1)
      case "logits":
        states = jnp.split(args[0], len(members), axis=-1)
        return _mean([run(method, *own) for own in zip(members, states, strict=True)])
      case "start":
        return _joined([run(method, own, *args) for own in members])
      case "step":
        previous_B, cache = args
        steps = [
          run(method, own, previous_B, cache._replace(past=past, memory=memory))
          for own, past, memory in zip(members, cache.past, cache.memory, strict=True)
        ]
        return _mean([logits for logits, _ in steps]), _joined([own for _, own in steps])
    raise UserError(f"An ensemble has no {method!r}, only logits. Load one of its members.")


def ensemble_of(members: Sequence[Model]) -> Model:
  first, *others = members
  if first.architecture.kind == "embed":
    raise UserError("These models give no logits to average. Fine-tune them first.")
  for number, other in enumerate(others, 2):
    for what, is_alike in (
      ("architecture or head", other.architecture == first.architecture),
      ("vocabulary", other.tokenizer.fingerprint == first.tokenizer.fingerprint),
      ("list of labels", other.usage.labels == first.usage.labels),
      ("prefix or list of columns", other.usage.template == first.usage.template),
      ("length of learnt prompt", _prompt_length(other) == _prompt_length(first)),
    ):
      if not is_alike:
        raise UserError(
          f"Model {number} of the ensemble has another {what} than the first. Give models of one "
          "shape, trained on one task."
        )
  facts = {name: getattr(first.network, name) for name in ("vocab_size", "width", "task", "dtype")}
  params = {f"member_{number}": each.params for number, each in enumerate(members)}
  return dataclasses.replace(first, network=Ensemble(first.network, **facts), params=params)


def require_single(model: Model, action: str) -> None:
  if isinstance(model.network, Ensemble):
    raise UserError(f"An ensemble cannot {action}. Load one of its members.")


def _prompt_length(model: Model) -> int:
  """A decoder's is in its cache, whose layout the members share."""
  return len(model.params.get("decoder", {}).get("prompt", ()))


def _mean(arrays: Sequence[Any]) -> Any:
  return sum(arrays) / len(arrays)


def _joined(caches: Sequence[Cache]) -> Cache:
  own: Any = {name: [getattr(each, name) for each in caches] for name in ("past", "memory")}
  return caches[0]._replace(**own)
