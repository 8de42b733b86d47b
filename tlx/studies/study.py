"""What a study varies, and what it reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tlx.config import files
from tlx.core.checks import check_fields, require_at_least
from tlx.core.errors import UserError, suggest

Lines = str | Sequence[str]
"""Of gin."""


@dataclass(frozen=True)
class Study:
  """`docs/studies.md` describes each setting."""

  variants: Mapping[str, Lines | Mapping[str, Lines | None]]
  stages: Mapping[str, Lines] = field(default_factory=lambda: {"train": ()})
  tasks: Sequence[str] | Mapping[str, Any] = ()
  seeds: int = 3
  ensembles: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

  title: str | None = None
  note: str = ""
  scores: Mapping[str, Any] | None = None
  baseline: str | None = None
  published: Mapping[str, float] = field(default_factory=dict)
  fit: str | None = None

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, seeds=self.seeds, variants=len(self.variants), stages=len(self.stages))
    for name in (*self.variants, *self.stages, *self.tasks, *(self.scores or ())):
      if not (isinstance(name, str) and name):
        raise UserError(f"A study's names are text in quotes, and {name!r} is not.")
    for name in [*self.published, *self.ensembles, *filter(None, [self.baseline])]:
      _require_known("variant", name, self.variants)
    for name, variant in self.variants.items():
      for stage in variant if isinstance(variant, Mapping) else ():
        _require_known("stage", stage, self.stages)
      if not self.stages_of(name):
        raise UserError(f"The variant {name!r} skips every stage.")
    for name, ensemble in self.ensembles.items():
      if len(ensemble) != 1 or min(ensemble.values()) < 2:
        raise UserError(
          f"The ensemble {name!r} needs one stage and 2 or more members, such as {{'finetune': 4}}."
        )
      _require_known("stage", next(iter(ensemble)), self.stages_of(name))
    if not all(map(_is_score, (self.scores or {}).values())):
      raise UserError("Each of Study.scores is a metric's name, or a list of those or of lists.")
    if not files.is_literal(self.task_values):
      raise UserError("Study.tasks holds plain values, such as names. Refer to a task in a stage.")

  @property
  def task_values(self) -> dict[str, Any]:
    """By name, what the macro TASK stands for."""
    return dict(self.tasks) if isinstance(self.tasks, Mapping) else {x: x for x in self.tasks}

  def stages_of(self, variant: str) -> list[str]:
    own = self.variants[variant]
    return [x for x in self.stages if not isinstance(own, Mapping) or own.get(x, ()) is not None]


def _is_score(score: Any) -> bool:
  is_list = isinstance(score, list | tuple) and len(score) > 0
  return isinstance(score, str) or (is_list and all(map(_is_score, score)))


def _require_known(kind: str, name: str, known: Any) -> None:
  if name not in known:
    raise UserError(f"The study has no {kind} {name!r}. {suggest(str(name), known)}")
