"""Fills the blanks in texts: at an encoder's masks, at T5's sentinels, or as BART rewrites them."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tlx.core import marks
from tlx.core.errors import UserError
from tlx.core.ragged import Examples, Ragged
from tlx.core.types import Batch, Params
from tlx.data.formats.base import handovers, windows
from tlx.inference.generation import encode_inputs, generate, report_losses
from tlx.inference.rows import run_packed
from tlx.inference.search import Decoding
from tlx.models import family
from tlx.models.model import Model
from tlx.models.network import Network
from tlx.models.tokenizer import Tokenizer

_BLANK = re.compile(r"\[MASK\]|<mask>|<extra_id_\d+>|(?<!\w)_{3,}(?!\w)")


class Filled(NamedTuple):
  text: str
  blanks: list[list[dict[str, Any]]]  # for each, the likeliest `text`s, with any `probability`


def fill(model: Model, texts: Sequence[str], top: int, decoding: Decoding) -> list[Filled]:
  """A text with no blank comes back as it is."""
  architecture, tokenizer = model.architecture, model.tokenizer
  has_sentinels = len(tokenizer.sentinel_ids) > 0
  if architecture.head or architecture.stacks == family.DECODER or tokenizer.mask_id is None:
    raise UserError("Filling blanks takes a masked language model, such as BERT, T5 or BART.")
  parts = [_BLANK.split(text) for text in texts]
  filled = [Filled(text, []) for text in texts]
  if asked := [index for index, own in enumerate(parts) if len(own) > 1]:
    own = [parts[index] for index in asked]
    if architecture.stacks == family.ENCODER:
      answers = map(_joined, own, _at_masks(model, own, top))
    elif has_sentinels:
      answers = map(_joined, own, _at_sentinels(model, own, decoding))
    else:
      answers = iter(_rewritten(model, own, decoding))  # type: ignore[assignment]
    for index, answer in zip(asked, answers, strict=True):
      filled[index] = answer
  return filled


def with_masks(tokenizer: Tokenizer, parts: Sequence[str], each: int = 1) -> np.ndarray:
  """The ids of these texts, with `each` marked masks between them. A mask takes its space."""
  assert tokenizer.mask_id is not None
  pieces = tokenizer.encode(
    [*(part.rstrip() for part in parts[:-1]), parts[-1]], special_tokens=False
  )
  return Ragged.join(pieces, [tokenizer.mask_id | marks.MARK] * each).values[:-each]


def at_marks(inputs: Ragged) -> Examples:
  """With a blank target for each mark."""
  counts = np.add.reduceat(marks.is_marked(inputs.values), inputs.offsets[:-1], dtype=int)
  return Examples(inputs, Ragged.from_lengths(np.zeros(counts.sum(), np.int32), counts))


def _joined(parts: Sequence[str], blanks: list[list[dict[str, Any]]]) -> Filled:
  words = [candidates[0]["text"] for candidates in blanks]
  return Filled("".join(itertools.chain(*zip(parts, [*words, ""], strict=True))), blanks)


def _at_masks(model: Model, texts: Sequence[Sequence[str]], top: int) -> list[Any]:
  """A long text is read in windows, and each mask is filled where it has most context."""
  tokenizer, pieces = model.tokenizer, []
  room = model.usage.input_length - tokenizer.added(1)
  for parts in texts:
    tokens = with_masks(tokenizer, parts)
    starts = windows(len(tokens), room)
    owners = np.searchsorted(handovers(starts, room), np.arange(len(tokens)), "right")
    for number in np.unique(owners[marks.is_marked(tokens)]):
      own = slice(starts[number], starts[number] + room)
      pieces.append(np.where(owners[own] == number, tokens[own], marks.ids(tokens[own])))
  inputs = tokenizer.frame(Ragged.from_lists(pieces))
  report_losses(tokenizer, inputs)
  chances_NK, ids_NK = run_packed(
    model, at_marks(inputs), _likeliest, top=min(top, model.network.vocab_size)
  )
  words = iter(tokenizer.decode(ids_NK.reshape(-1, 1), special_tokens=True))
  blanks = (
    [{"text": next(words).strip(), "probability": round(chance, 6)} for chance in chances]
    for chances in chances_NK.tolist()
  )
  return [list(itertools.islice(blanks, len(parts) - 1)) for parts in texts]


def _likeliest(network: Network, params: Params, batch: Batch, top: int) -> Any:
  return tuple(jax.lax.top_k(jax.nn.softmax(network.logits_for(params, batch)), top))


def _at_sentinels(model: Model, texts: Sequence[Sequence[str]], decoding: Decoding) -> list[Any]:
  tokenizer, sentinels = model.tokenizer, model.tokenizer.sentinel_ids
  if max(map(len, texts)) > len(sentinels):
    raise UserError(f"This model fills under {len(sentinels)} blanks in a text.")
  asked = [
    "".join(f"{part}<extra_id_{n}>" for n, part in enumerate(parts[:-1])) + parts[-1]
    for parts in texts
  ]
  answers = []
  for parts, ids in zip(texts, generate(model, _whole(model, asked), decoding), strict=True):
    written = np.split(ids, np.flatnonzero(np.isin(ids, sentinels)))[:0:-1]
    after = {span[0]: span[1:] for span in written}  # the first of each wins
    spans = [after.get(sentinel, ids[:0]) for sentinel in sentinels[: len(parts) - 1]]
    answers.append([[{"text": text.strip()}] for text in tokenizer.decode(spans)])
  return answers


def _rewritten(model: Model, texts: Sequence[Sequence[str]], decoding: Decoding) -> list[Filled]:
  inputs = _whole(model, ["<mask>".join(parts) for parts in texts])
  room = min(2 * int(inputs.lengths.max()) + 16, model.architecture.longest)
  decoding = dataclasses.replace(decoding, max_new_tokens=decoding.max_new_tokens or room)
  return [
    Filled(text.strip(), []) for text in model.tokenizer.decode(generate(model, inputs, decoding))
  ]


def _whole(model: Model, texts: Sequence[str]) -> Ragged:
  inputs = encode_inputs(model.tokenizer, texts, family.NO_LIMIT)
  if (longest := inputs.lengths.max()) > model.usage.input_length:
    raise UserError(
      f"A text has {longest} tokens, and blanks might be cut. Split it, or raise --input-length."
    )
  return inputs
