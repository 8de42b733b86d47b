"""Classifies with no training: by scoring each label's words after a prompt, or by entailment."""

import dataclasses
import string
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from tlx.core import marks
from tlx.core.errors import UserError, listing
from tlx.core.ragged import Ragged, groups
from tlx.core.types import Batch, Params
from tlx.data.examples import Example
from tlx.data.tables import plain_name
from tlx.inference import heads
from tlx.inference.filling import at_marks, with_masks
from tlx.inference.generation import encode_inputs, report_losses
from tlx.inference.rows import run_packed
from tlx.inference.scoring import score_candidates
from tlx.models import family
from tlx.models.model import Model
from tlx.models.network import Network
from tlx.models.usage import Template

HYPOTHESIS = "This example is {label}."


@dataclass(frozen=True)
class Prompt:
  """Puts a row's texts into `pattern`, or without one into `template`, after any worked `shots`.

  In a pattern, `{}` is the next text, `{0}` the first, `{name}` a column's, and `{label}` the
  answer's place. Texts are put in as they are, whatever braces they hold.
  """

  template: Template
  pattern: str | None = None
  columns: Sequence[str] = ()
  shots: Sequence[Example] = ()

  def around(self, texts: Sequence[str]) -> tuple[str, str]:
    """What comes before the answer, and after it."""
    worked = []
    for shot in self.shots:
      before, after = self._own(shot.texts)
      worked.append(f"{before.rstrip(' ')} {shot.answers[0]}{after}")
    before, after = self._own(texts)
    return "\n\n".join([*worked, before]), after

  def tokens(self, model: Model, rows: Sequence[Sequence[str]]) -> Ragged:
    """For a model that writes its answer. Shots are cut before the row itself is."""
    texts = [self.around(row)[0].rstrip(" ") for row in rows]
    return encode_inputs(
      model.tokenizer, texts, model.usage.input_length, keep_end=bool(self.shots)
    )

  def _own(self, texts: Sequence[str]) -> tuple[str, str]:
    if self.pattern is None:
      return self.template(texts), ""
    names = {str(place): text for place, text in enumerate(texts)}
    names |= dict(zip(map(plain_name, self.columns), texts, strict=False))
    parts = split_pattern(self.pattern, names)
    if not any(name is not None and name != "label" for _, name in _fields(self.pattern)):
      raise UserError(f"The prompt {self.pattern!r} has no place for the input. Put {{}} in it.")
    return " ".join(filter(None, [self.template.prefix, parts[0]])), parts[1]


def split_pattern(pattern: str, texts: dict[str, str]) -> tuple[str, str]:
  """The text before `{label}` and after it."""
  parts, following = [""], 0
  for literal, name in _fields(pattern):
    parts[-1] += literal
    if name == "":
      name, following = str(following), following + 1
    if name is not None and plain_name(name) in texts:
      parts[-1] += texts[plain_name(name)]
    elif name == "label" and len(parts) == 1:
      parts.append("")
    elif name is not None:
      known = listing((f"{{{each}}}" for each in [*texts, "label"]), 12)
      raise UserError(
        f"The prompt has a place for {{{name}}}, and only these can be filled: {known}."
      )
  return parts[0], "".join(parts[1:])


def _fields(pattern: str) -> list[tuple[str, str | None]]:
  try:
    parsed = list(string.Formatter().parse(pattern))
  except ValueError as error:
    raise UserError(f"Cannot read the prompt: {error}. Write {{{{ and }}}} for braces.") from error
  return [(text, f"{name}:{spec}" if spec else name) for text, name, spec, _ in parsed]


def entailment_label(model: Model) -> int | None:
  labels = model.usage.labels if model.architecture.kind == "classify" else ()
  return next((n for n, x in enumerate(labels or ()) if x.casefold().startswith("entail")), None)


def score_words(
  model: Model, prompt: Prompt, rows: Sequence[Sequence[str]], words: Sequence[str]
) -> np.ndarray:
  """A score [N, C] for each row and each label's words. The highest wins."""
  if model.architecture.head:
    return _by_entailment(model, prompt, rows, words)
  if model.architecture.stacks == family.ENCODER:
    return _at_masks(model, prompt, rows, words)
  candidates = model.tokenizer.encode_answers(words, ended=model.usage.template is not None)
  return score_candidates(model, prompt.tokens(model, rows), candidates)


def _by_entailment(
  model: Model, prompt: Prompt, rows: Sequence[Sequence[str]], words: Sequence[str]
) -> np.ndarray:
  """A softmax over labels of each hypothesis's entailment logit. Yin et al., arXiv:1909.00161."""
  if (entailed := entailment_label(model)) is None or prompt.shots:
    raise UserError(
      "Of models with a head, only one with the label 'entailment' takes new labels, and no shots."
    )
  pattern = (prompt.pattern or HYPOTHESIS).replace("{}", "{label}")
  if "{label}" not in pattern:
    raise UserError(f"For an entailment model the prompt is a hypothesis, such as {HYPOTHESIS!r}.")
  before, after = split_pattern(pattern, {})
  pairs = [Example([" ".join(row), before + word + after]) for row in rows for word in words]
  format = dataclasses.replace(heads.format_of(model), prefix=prompt.template.prefix)
  logits = np.concatenate(heads.read(model, format, pairs).logits)[:, entailed]
  return np.asarray(jax.nn.log_softmax(logits.reshape(len(rows), -1)))


def _at_masks(
  model: Model, prompt: Prompt, rows: Sequence[Sequence[str]], words: Sequence[str]
) -> np.ndarray:
  """The sum of log p over a mask for each token of a label. Labels of one length share a pass."""
  tokenizer = model.tokenizer
  spelt = tokenizer.encode([f" {word}" for word in words], special_tokens=False)
  room = model.usage.input_length - tokenizer.added(1)
  if not 0 < spelt.lengths.min() <= spelt.lengths.max() < room // 2:
    raise UserError("Each label must have words, and fill under half of the input length.")
  texts = [(before, after or ".") for before, after in map(prompt.around, rows)]
  scores_NC = np.zeros((len(rows), len(words)), np.float32)
  for length, own in groups(spelt.lengths):
    whole = [with_masks(tokenizer, parts, length) for parts in texts]
    starts = [
      np.clip(marks.is_marked(ids).argmax() - room // 2, 0, max(len(ids) - room, 0))
      for ids in whole
    ]
    inputs = tokenizer.frame(Ragged.from_lists(whole).slice(np.array(starts), room))
    report_losses(
      tokenizer, inputs, sum(len(ids) > room for ids in whole), len(rows), model.usage.input_length
    )
    ids, places = np.unique(spelt.take(own).values, return_inverse=True)
    chances_NLK = run_packed(model, at_marks(inputs), _chances, ids).reshape(len(rows), length, -1)
    scores_NC[:, own] = chances_NLK[:, np.arange(length), places.reshape(-1, length)].sum(axis=-1)
  return scores_NC


def _chances(network: Network, params: Params, batch: Batch, ids_K: jax.Array) -> jax.Array:
  return jax.nn.log_softmax(network.logits_for(params, batch))[..., ids_K]
