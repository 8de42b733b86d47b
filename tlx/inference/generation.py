"""Answers for tokenised inputs: free text, or one of a closed set of labels."""

import functools
import logging
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from tlx.core import hosts, placing, sharding
from tlx.core.errors import UserError
from tlx.core.ragged import Ragged
from tlx.core.types import Batch, Params
from tlx.inference import search
from tlx.inference.batching import by_length
from tlx.inference.search import Decoding
from tlx.layers.transformer import Cache
from tlx.models.family import DECODER
from tlx.models.model import Model
from tlx.models.network import Network
from tlx.models.tokenizer import Tokenizer
from tlx.models.usage import spell_labels

_log = logging.getLogger(__name__)


def encode_inputs(
  tokenizer: Tokenizer, texts: Sequence[str], limit: int, keep_end: bool = False
) -> Ragged:
  """Tokens of at most `limit` for each text. Whatever is lost is logged."""
  tokens = tokenizer.encode_inputs(texts)
  report_losses(
    tokenizer, tokens, np.count_nonzero(tokens.lengths > limit).item(), len(tokens), limit
  )
  return tokens.truncate(limit, keep_end=True) if keep_end else tokenizer.cut(tokens, limit)


def report_losses(
  tokenizer: Tokenizer,
  tokens: Ragged,
  cut: int = 0,
  of: int = 0,
  limit: int = 0,
  what: str = "inputs",
) -> None:
  if cut:
    _log.warning("%d of %d %s are cut short, to %d tokens", cut, of, what, limit)
  if unknown := tokenizer.count_unknown(tokens):
    _log.warning("Unknown tokens, for text that the vocabulary cannot spell: %d", unknown)


def leave_room(model: Model, inputs: Ragged, length: int) -> Ragged:
  """The inputs, cut if they must share the model's positions with `length` more tokens."""
  longest, shares = model.architecture.longest, model.architecture.stacks == DECODER
  if length + shares > longest:
    raise UserError(f"This model has {longest} positions, too few for answers of {length} tokens.")
  limit = longest - (length - 1) * shares
  if cut := np.count_nonzero(inputs.lengths > limit):
    _log.warning("%d inputs are cut to %d tokens, to leave room for their answers", cut, limit)
  return model.tokenizer.cut(inputs, limit)


def answer(
  model: Model, inputs: Ragged, decoding: Decoding, labels: Sequence[str] | None, first: int = 0
) -> list[str]:
  """One answer for each input. With `labels`, each is one of them, as it is spelt there."""
  tokenizer = model.tokenizer
  if not labels or decoding.free:
    outputs = generate(model, inputs, decoding, first=first)
    texts = [text.strip() for text in tokenizer.decode(outputs)]
    if decoding.stop:
      outputs = [ids for ids, text in zip(outputs, texts, strict=True) if decoding.stop not in text]
      texts = [text.partition(decoding.stop)[0].strip() for text in texts]
    room = decoding.max_new_tokens or model.usage.max_new_tokens
    if cut := sum(len(output) == room for output in outputs):
      _log.warning("%d of %d answers are cut short, at %d new tokens", cut, len(texts), room)
    return texts
  spelt = tokenizer.encode_answers(list(spell_labels(labels, tokenizer).values()))
  label_of = {
    _before(tokenizer.eos_id, ids).tobytes(): label
    for ids, label in zip(spelt, labels, strict=True)
  }
  return [label_of[ids.tobytes()] for ids in generate(model, inputs, decoding, spelt, first)]


def generate(
  model: Model, inputs: Ragged, decoding: Decoding, labels: Ragged | None = None, first: int = 0
) -> list[np.ndarray]:
  """Each input's output ids, without the end mark.

  A sample depends on the seed and on its input's number, counted from `first`, not on batching.
  """
  eos_id = model.tokenizer.eos_id
  if labels is None:
    length, labels_CL = decoding.max_new_tokens or model.usage.max_new_tokens, None
  else:
    length = int(labels.lengths.max())
    labels_CL = labels.pad(len(labels), length)[0]
  inputs, outputs = leave_room(model, inputs, length), {}
  ids = (eos_id, model.tokenizer.opening_id)
  with tqdm(total=len(inputs), desc="Decoding", leave=False, disable=None, delay=2) as bar:
    for indices, batch in by_length(inputs, decoding.beams, sharding.row_shards(model.mesh)):
      batch["numbers"] = np.resize(first + indices, len(batch["inputs"])).astype(np.int32)
      arrays = (model.params, placing.place_rows(model.mesh, batch), labels_CL)
      tokens_BL = _decode(model.mesh, *arrays, model.network, length, ids, decoding)
      for index, tokens_L in zip(indices, hosts.whole(tokens_BL), strict=False):
        outputs[index] = _before(eos_id, tokens_L)
      bar.update(len(indices))
  return [outputs[index] for index in range(len(inputs))]


def _before(eos_id: int, tokens: np.ndarray) -> np.ndarray:
  return tokens[np.cumsum(tokens == eos_id) == 0]


def start_decoding(
  network: Network, params: Params, batch: Batch, length: int, answers: int
) -> tuple[search.Step, Cache]:
  """A step function and its empty cache, for `answers` continuations of each row."""
  cache = network.run("start", params, batch["inputs"], batch["input_segments"], length, answers)
  return functools.partial(network.run, "step", params), cache


@sharding.jit_on_mesh(static_argnums=(3, 4, 5, 6))
def _decode(
  params: Params,
  batch: Batch,
  labels_CL: jax.Array | None,
  network: Network,
  length: int,
  ids: tuple[int, int | None],
  decoding: Decoding,
) -> jax.Array:
  (eos_id, opening_id), (free_step, cache) = (
    ids,
    start_decoding(network, params, batch, length, decoding.beams),
  )

  def step(previous_B: jax.Array, cache: Cache) -> tuple[jax.Array, Cache]:
    logits_BV, after = free_step(previous_B, cache)
    if opening_id is None:
      return logits_BV, after
    is_allowed_V = (cache.position > 0) | (jnp.arange(network.vocab_size) == opening_id)
    return jnp.where(is_allowed_V, logits_BV, -jnp.inf), after  # BART's answers begin with <s>

  active_B = batch["input_segments"].any(axis=1)
  if decoding.beams > 1:
    return search.beam_search(
      step, cache, active_B, labels_CL, length=length, eos_id=eos_id, decoding=decoding
    )
  key = jax.random.key(decoding.seed)
  keys_B = jax.vmap(functools.partial(jax.random.fold_in, key))(batch["numbers"])
  return search.one_by_one(
    step, cache, active_B, keys_B, labels_CL, length=length, eos_id=eos_id, decoding=decoding
  )
