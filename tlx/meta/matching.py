"""Matching networks. Vinyals et al. 2016, arXiv:1606.04080."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from tlx.core.precision import matmul
from tlx.core.types import Batch, Context, Params
from tlx.meta.base import Base
from tlx.meta.method import OWN, Method
from tlx.models.backbones import unit


@dataclass(frozen=True)
class MatchingNet(Method):
  """p(class) is the attention that a query pays to that class's support, by cosine similarity.

  The cosines are multiplied by a learnt sharpness. There are no full-context embeddings, which the
  paper found no help on Omniglot.
  """

  def init(self, base: Base, params: Params, key: jax.Array) -> Params:
    return {"log_sharpness": jnp.log(jnp.float32(10))}

  def adapt(self, base: Base, params: Params, support: Batch, context: Context) -> Params:
    base.require_classes(self)
    votes_NC = base.targets(support) * support["weights"][:, None]
    log_votes_NC = jnp.where(votes_NC > 0, jnp.log(votes_NC), -1e4)
    return {"keys": unit(base.features(params, support, context)), "log_votes": log_votes_NC}

  def predict(
    self, base: Base, params: Params, state: Params, query: Batch, context: Context
  ) -> jax.Array:
    queries_QD = unit(base.features(params, query, context))
    cosines_QN = matmul(queries_QD, state["keys"], "float32", transpose_b=True)
    scores_QN1 = jnp.exp(params[OWN]["log_sharpness"]) * cosines_QN[..., None]
    return jax.nn.logsumexp(scores_QN1 + state["log_votes"], axis=1)
