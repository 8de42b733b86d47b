"""What a fine-tuned model expects to read and may answer. It is saved beside the weights."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tlx.core.errors import UserError, listing
from tlx.models.tokenizer import Tokenizer


@dataclass(frozen=True)
class Template:
  """Joins an example's texts in T5's way: `mrpc sentence1: ... sentence2: ...`."""

  prefix: str = ""
  fields: tuple[str, ...] = ()  # a name for each text; with none, there is one unnamed text
  space_punctuation: bool = False
  suffix: str = ""  # tells a model that continues its input where the answer begins

  @staticmethod
  def for_columns(columns: Sequence[str], prefix: str = "") -> "Template":
    return Template(prefix.strip(), tuple(columns) if len(columns) > 1 else ())

  @property
  def inputs(self) -> int:
    return max(len(self.fields), 1)

  def __call__(self, texts: Sequence[str]) -> str:
    self.check(texts)
    if self.space_punctuation:
      texts = [space_punctuation(text) for text in texts]
    if self.fields:
      texts = [f"{field}: {text}" for field, text in zip(self.fields, texts, strict=True)]
    return " ".join([self.prefix, *texts] if self.prefix else texts) + self.suffix

  def asking(self) -> Self:
    """For a model that would otherwise go on with its input."""
    return dataclasses.replace(self, suffix=self.suffix or "\nAnswer:")

  def check(self, texts: Sequence[str]) -> None:
    if len(texts) != self.inputs:
      wanted = f"{len(self.fields)} ({listing(self.fields)})" if self.fields else "1"
      raise UserError(f"The number of input columns must be {wanted}, as in training.")


@dataclass(frozen=True)
class Usage:
  template: Template | None = None  # None if the model was not tuned on one task
  labels: tuple[str, ...] | None = None  # the closed set of answers, if there is one
  input_length: int = 512
  max_new_tokens: int = 128
  abstains: bool = False  # was trained on questions that have no answer
  is_asked: bool = False  # is a decoder that was tuned on several tasks, each `Template.asking`
  tag_column: str | None = None  # of a CoNLL file

  @staticmethod
  def from_json(saved: Mapping[str, Any]) -> "Usage":
    template, labels = saved["template"], saved["labels"]
    template = template and Template(**template | {"fields": tuple(template["fields"])})
    return Usage(**{**saved, "template": template, "labels": labels and tuple(labels)})


def space_punctuation(text: str) -> str:
  return " ".join(re.sub(r"([!-/:-@\[-`{-~])", r" \1 ", text).split())


def spell_labels(labels: Iterable[str], tokenizer: Tokenizer) -> dict[str, str]:
  """The text that the model writes for each label.

  That is the label itself, unless the vocabulary gives two labels the same ids, as T5's does for
  most of Chinese. Then every label is numbered.
  """
  labels = list(labels)
  ids = [
    tuple(row[: list(row).index(tokenizer.eos_id)]) for row in tokenizer.encode_answers(labels)
  ]
  if len(set(ids)) == len(labels):
    return {label: label for label in labels}
  return {label: f"{number} {label}" for number, label in enumerate(labels)}
