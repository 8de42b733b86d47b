"""A task posed in words, in several ways. Wei et al. 2021 (FLAN); Sanh et al. 2021 (T0)."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tlx.core.checks import check_fields, checked, require_at_least
from tlx.core.errors import UserError, listing
from tlx.data import views
from tlx.data.examples import Example
from tlx.data.labels import loose
from tlx.data.tasks import Task
from tlx.models.usage import Template


class _Sandbox(ImmutableSandboxedEnvironment):
  intercepted_binops = frozenset(["*", "**"])

  def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
    raise jinja2.TemplateError(f"{operator} is not allowed, since it can fill the memory")


@dataclass(frozen=True)
class Instruction:
  """Jinja templates, which see each input by its name and all of them as `texts`.

  `choices` put the task's labels into words, in their order. They are then ranked in evaluation.
  """

  input: str
  choices: Sequence[str] = ()

  def __post_init__(self) -> None:
    check_fields(self)
    for source in (self.input, *self.choices):
      _compiled(source)


@checked
def instructed(task: Task, instructions: Sequence[Instruction]) -> Task:
  """Every row under every instruction."""
  require_at_least(1, instructions=len(instructions))
  if task.objective:
    raise UserError(f"{task.name} is a corpus, and an instruction asks for an answer.")
  labels = [loose(label) for label in task.labels or ()]
  if (counts := {len(each.choices) for each in instructions}) not in ({0}, {len(labels)}):
    raise UserError(
      f"The instructions for {task.name} have {listing(sorted(counts))} choices. Give each none, "
      f"or one for each of its {len(labels)} labels ({listing(task.labels or ())})."
    )
  ranks, names = counts != {0}, task.template.fields or ("text",)
  changes = [functools.partial(_posed, each, names, labels) for each in instructions]
  posed = views.rewritten(task, train=changes, validation=changes, test=changes)
  posed |= {"labels": None, "metrics": (), "ranks": True} if ranks else {}
  return dataclasses.replace(task, template=Template(), head="generate", for_heads={}, **posed)


def _posed(
  instruction: Instruction, names: Sequence[str], labels: Sequence[str], rows: Iterable[Example]
) -> Iterator[Example]:
  for row in rows:
    values = dict(zip(names, row.texts, strict=True)) | {"texts": tuple(row.texts)}
    values |= {"text": row.texts[0]} if len(names) == 1 else {}
    answers = row.answers
    if instruction.choices and answers and answers[0]:
      if loose(answers[0]) not in labels:
        raise UserError(f"{answers[0]!r} is not among the labels, so no choice stands for it.")
      answers = [_rendered(choice, values) for choice in instruction.choices]
      answers.insert(0, answers.pop(labels.index(loose(row.answers[0]))))
    yield Example([_rendered(instruction.input, values)], answers)


def _rendered(source: str, values: dict[str, Any]) -> str:
  """The values are only ever data, whatever braces they hold."""
  try:
    return _compiled(source).render(values)
  except (jinja2.TemplateError, ArithmeticError, TypeError, ValueError, RecursionError) as error:
    raise UserError(
      f"Cannot fill the template {source!r:.80}: {error}. It may use {listing(values, 20)}."
    ) from error


@functools.cache
def _compiled(source: str) -> jinja2.Template:
  try:
    return _Sandbox(undefined=jinja2.StrictUndefined).from_string(source)
  except jinja2.TemplateError as error:
    raise UserError(f"Cannot read the template {source!r:.80}: {error}.") from error
