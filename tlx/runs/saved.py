"""What a run folder or an adapter file holds. Opening one reads only JSON and arrays."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from tlx.core import sharding
from tlx.core.episodes import Spec
from tlx.core.errors import UserError
from tlx.core.types import Params
from tlx.models import Architecture, Head, Tokenizer, Usage, configs
from tlx.models.model import Origin
from tlx.runs import records
from tlx.runs.blueprint import Blueprint
from tlx.training.checkpoints import FORMAT_VERSION

_SETTINGS = ("tuner", "trainable", "method", "transductive")


def make_record(
  blueprint: Blueprint, usage: Usage, weights_from: str, base: Mapping[str, str] | None
) -> dict[str, Any]:
  """`base` has the `name` and `fingerprint` of the model whose weights stay frozen, if any do."""
  record = {"tlx_format_version": FORMAT_VERSION, "weights_from": weights_from, "base": base}
  if isinstance(architecture := blueprint.architecture, Architecture):
    record |= {
      "model_type": architecture.model_type,
      "architecture": dataclasses.asdict(architecture),
    }
  else:
    record["network"] = records.to_json(architecture)
  record |= {name: records.to_json(getattr(blueprint, name)) for name in _SETTINGS}
  record["episodes"] = blueprint.spec and dataclasses.asdict(blueprint.spec)
  return record | {"usage": dataclasses.asdict(usage)}


@dataclass(frozen=True)
class Saved:
  name: str
  record: Mapping[str, Any]
  tokenizer: Tokenizer | None
  read: Callable[[Params], Params]  # any of its parameters, from their shapes and shardings
  fingerprint: Callable[[], object]
  module: str | None = None  # of the user's, whose classes the record may name

  @property
  def usage(self) -> Usage:
    return Usage.from_json(self.record["usage"])

  @property
  def is_meta_trained(self) -> bool:
    return bool(self.record.get("method"))

  def blueprint(self) -> Blueprint:
    settings = {name: records.from_json(self.record.get(name), self.module) for name in _SETTINGS}
    return Blueprint(self._architecture(), spec=self._spec, **settings)

  def origin(self) -> Origin:
    """The text model alone, with a tuner's parameters folded in, and no readout or method."""
    if self.tokenizer is None or "support" in self.record:
      what = "an adapted classifier" if self.tokenizer else "a network over arrays"
      raise UserError(f"{self.name} holds {what}, and only a text model can be used for this.")
    architecture, tuner = self._architecture(), self.record.get("tuner")
    blueprint = Blueprint(architecture, records.from_json(tuner, self.module), spec=self._spec)

    def read(abstract: Params) -> Params:
      if not tuner:
        return self.read(abstract)
      params = self.read(blueprint.shapes(jax.tree.leaves(abstract)[0].sharding.mesh))
      return jax.jit(blueprint.merged, out_shardings=sharding.of(abstract))(params)

    return Origin(self.name, architecture, self.tokenizer, read, self.fingerprint, self.usage)

  @property
  def _spec(self) -> Spec | None:
    return Spec(**self.record["episodes"]) if self.record.get("episodes") else None

  def _architecture(self) -> Any:
    if "network" in self.record:
      return records.from_json(self.record["network"], self.module)
    family, settings = (
      configs.family_of(self.record["model_type"], self.name),
      self.record["architecture"],
    )
    return family(**settings | {"head": Head(**settings["head"]) if settings.get("head") else None})
