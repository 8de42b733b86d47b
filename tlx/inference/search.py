"""Greedy, sampled and beam decoding over any step function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from tlx.core.checks import check_fields, require_at_least, require_seed
from tlx.core.errors import UserError
from tlx.layers.segments import take_columns
from tlx.layers.transformer import Cache

Step = Callable[[jax.Array, Cache], tuple[jax.Array, Cache]]
"""Logits [B, V] and a new cache, from each row's previous token."""

MAX_NEW_TOKENS = 16_384


@dataclass(frozen=True)
class Decoding:
  """Greedy by default. `beams` above 1 searches, and a `temperature` above 0 samples."""

  max_new_tokens: int | None = None  # by default, what the model's training targets needed
  beams: int = 1
  length_penalty: float = 1.0  # beams are ranked by log p / length ** length_penalty
  temperature: float = 0.0
  top_k: int | None = None
  top_p: float = 1.0
  seed: int = 0
  free: bool = False  # ignore a closed set of labels
  stop: str | None = None  # an answer ends before this text

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, max_new_tokens=self.max_new_tokens, beams=self.beams, top_k=self.top_k)
    require_seed(self.seed)
    if (self.max_new_tokens or 0) > MAX_NEW_TOKENS:
      raise UserError(f"max_new_tokens may be at most {MAX_NEW_TOKENS:,}.")
    if self.temperature < 0 or not 0 < self.top_p <= 1:
      raise UserError("temperature must be 0 or more, and top_p above 0 and at most 1.")
    if self.temperature and self.beams > 1:
      raise UserError("Beam search does not sample. Give beams or a temperature, not both.")
    if not self.temperature and (self.top_k or self.top_p < 1):
      raise UserError("top_k and top_p apply only to sampling. Give a temperature too.")


def restrict(
  scores_BV: jax.Array, tokens_BL: jax.Array, position: jax.Array, labels_CL: jax.Array | None
) -> jax.Array:
  """Rules out each next token that would make a row the start of no label."""
  if labels_CL is None:
    return scores_BV
  unwritten_L = jnp.arange(tokens_BL.shape[1]) >= position
  possible_BC = jnp.all((tokens_BL[:, None] == labels_CL) | unwritten_L, axis=-1)
  allowed_BV = jnp.zeros(scores_BV.shape, bool).at[:, labels_CL[:, position]].max(possible_BC)
  return jnp.where(allowed_BV, scores_BV, -jnp.inf)


def sample(logits_V: jax.Array, key: jax.Array, decoding: Decoding) -> jax.Array:
  """A token drawn after the temperature, top-k and nucleus (top-p) cuts, in that order."""
  logits_V /= decoding.temperature
  if not decoding.top_k and decoding.top_p == 1:
    return jax.random.categorical(key, logits_V)
  best, tokens = jax.lax.top_k(logits_V, min(decoding.top_k or len(logits_V), len(logits_V)))
  chances = jax.nn.softmax(best)
  in_nucleus = jnp.cumsum(chances) - chances < decoding.top_p
  return tokens[jax.random.categorical(key, jnp.where(in_nucleus, best, -jnp.inf))]


def one_by_one(
  step: Step,
  cache: Cache,
  active_B: jax.Array,
  keys_B: jax.Array,
  labels_CL: jax.Array | None,
  *,
  length: int,
  eos_id: int,
  decoding: Decoding,
) -> jax.Array:
  """Greedy or sampled tokens [B, length]. A row that has ended is filled with `eos_id`."""

  def advance(carry: tuple[jax.Array, jax.Array, Cache]) -> tuple[jax.Array, jax.Array, Cache]:
    tokens_BL, active_B, cache = carry
    position = cache.position
    logits_BV, cache = step(tokens_BL[:, position - 1], cache)
    logits_BV = restrict(logits_BV, tokens_BL, position, labels_CL)
    if decoding.temperature:
      next_B = jax.vmap(lambda row, key: sample(row, jax.random.fold_in(key, position), decoding))(
        logits_BV, keys_B
      )
    else:
      next_B = logits_BV.argmax(axis=-1)
    next_B = jnp.where(active_B, next_B, eos_id).astype(jnp.int32)
    return tokens_BL.at[:, position].set(next_B), next_B != eos_id, cache

  start = (jnp.full((len(active_B), length), eos_id, jnp.int32), active_B, cache)
  return jax.lax.while_loop(lambda c: c[1].any() & (c[2].position < length), advance, start)[0]


class _Beams(NamedTuple):
  tokens_BWL: jax.Array
  scores_BW: jax.Array  # best first; -inf for an empty place

  def best(self, count: int) -> tuple["_Beams", jax.Array]:
    scores_BW, places_BW = jax.lax.top_k(self.scores_BW, count)
    tokens_BWL = jnp.take_along_axis(self.tokens_BWL, places_BW[..., None], axis=1)
    return _Beams(tokens_BWL, scores_BW), places_BW


_Search = tuple[_Beams, _Beams, jax.Array, Cache]  # live, ended, examples still open, cache


def beam_search(
  step: Step,
  cache: Cache,
  active_B: jax.Array,
  labels_CL: jax.Array | None,
  *,
  length: int,
  eos_id: int,
  decoding: Decoding,
) -> jax.Array:
  """Each example's best tokens [B, length], by the rules of `transformers`' default search.

  An example is closed once its best live beam, scored as it stands, beats none of its ended ones.
  """
  rows, width = len(active_B), decoding.beams

  def advance(search: _Search) -> _Search:
    live, ended, open_B, cache = search
    position, flat_tokens = cache.position, live.tokens_BWL.reshape(rows * width, length)
    logits, cache = step(flat_tokens[:, position - 1], cache)
    log_p = restrict(jax.nn.log_softmax(logits), flat_tokens, position, labels_CL)

    # Twice the width, so that enough stay alive even if every beam's best token ends it.
    totals = (live.scores_BW.reshape(-1, 1) + log_p).reshape(rows, -1)
    scores, choices = jax.lax.top_k(totals, 2 * width)
    parents, next_tokens = jnp.divmod(choices, log_p.shape[-1])
    tokens = jnp.take_along_axis(live.tokens_BWL, parents[..., None], axis=1)
    tokens = tokens.at[:, :, position].set(next_tokens)
    ends = (next_tokens == eos_id) | (position + 1 == length)
    penalty = (position + 1.0) ** decoding.length_penalty

    new_scores = jnp.where(ends & open_B[:, None], scores / penalty, -jnp.inf)
    new = _Beams(tokens[:, :width], new_scores[:, :width])
    ended, _ = _Beams(
      *(jnp.concatenate(pair, axis=1) for pair in zip(ended, new, strict=True))
    ).best(width)
    live, places = _Beams(tokens, jnp.where(ends, -jnp.inf, scores)).best(width)
    visible_BWM = take_columns(cache.visible_BWM, jnp.take_along_axis(parents, places, axis=1))
    open_B &= live.scores_BW[:, 0] / penalty > ended.scores_BW[:, -1]
    return live, ended, open_B, cache._replace(visible_BWM=visible_BWM)

  empty = _Beams(
    jnp.full((rows, width, length), eos_id, jnp.int32), jnp.full((rows, width), -jnp.inf)
  )
  live = empty._replace(scores_BW=empty.scores_BW.at[:, 0].set(0))
  search = jax.lax.while_loop(lambda s: s[2].any(), advance, (live, empty, active_B, cache))
  return search[1].tokens_BWL[:, 0]
