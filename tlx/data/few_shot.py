"""N-way K-shot classification."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tlx.core.checks import check_fields, require_at_least
from tlx.core.episodes import CLASSES, Episode, Spec
from tlx.core.errors import UserError, listing
from tlx.core.types import Batch
from tlx.data.episodes import Layout, Sampler
from tlx.data.labelled import Labelled, Pool, make_batch
from tlx.data.labels import loose

_log = logging.getLogger(__name__)
_SPLITS, _USUAL_QUERIES = ("train", "validation", "test"), 5


@dataclass(frozen=True)
class FewShot:
  """Each episode draws `ways` classes and numbers them in a new order, so names give nothing away.

  Every class gives `shots` support examples, `queries` others to be tested on, and `unlabelled`
  more that join the support without labels. By default there are 5 queries, or as many as the
  smallest class can spare. No two splits may share a class.
  """

  examples: Labelled
  ways: int = 5
  shots: int = 1
  queries: int | None = None
  unlabelled: int = 0

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(2, ways=self.ways)
    require_at_least(1, shots=self.shots, queries=self.queries)
    require_at_least(0, unlabelled=self.unlabelled)

  @staticmethod
  def like(spec: Spec, examples: Labelled) -> "FewShot":
    """Episodes of the same sizes, from other examples."""
    shots = spec.support_size // spec.outputs
    return FewShot(examples, spec.outputs, shots, spec.queries, spec.unlabelled)

  def open(self, split: str, layout: Layout = Layout()) -> Sampler | None:  # noqa: B008
    pools = {name: pool for name in _SPLITS if (pool := self.examples.pool(name, layout))}
    for first, second in itertools.combinations(pools.values(), 2):
      refuse_shared_classes(*((each.name, each.labels.tolist()) for each in (first, second)))
    if (pool := pools.get(split)) is None:
      return None
    members = _members(pool)
    queries = self._queries(pool, members)
    classes, counts = list(members.values()), (self.shots, queries, self.unlabelled)

    def batch(rng: np.random.Generator, indices_CK: np.ndarray, labelled: bool = True) -> Batch:
      order = rng.permutation(indices_CK.size)
      targets = {"targets": (order // indices_CK.shape[1]).astype(np.int32)} if labelled else {}
      return make_batch(pool.inputs, indices_CK.ravel()[order], layout.row_multiple, **targets)

    def draw(rng: np.random.Generator) -> Episode:
      chosen = (classes[number] for number in rng.choice(len(classes), self.ways, replace=False))
      drawn_CK = np.array([rng.choice(each, sum(counts), replace=False) for each in chosen])
      support_CK, query_CK = drawn_CK[:, : self.shots], drawn_CK[:, self.shots :][:, :queries]
      support, query = batch(rng, support_CK), batch(rng, query_CK)
      if self.unlabelled:
        support = {**support, "unlabelled": batch(rng, drawn_CK[:, -self.unlabelled :], False)}
      return {"support": support, "query": query}

    size, names = (
      self.ways * self.shots,
      tuple(members) if pool.template or pool.holds_files else (),
    )
    spec = Spec(CLASSES, self.ways, pool.input_shape, size, queries, self.unlabelled, names)
    return Sampler(split, spec, draw, [pool.content, self.ways, *counts], pool.template)

  def _queries(self, pool: Pool, members: dict[str, np.ndarray]) -> int:
    if len(members) < self.ways:
      raise UserError(
        f"{self.ways}-way episodes need {self.ways} classes, and {pool.name} has {len(members)}: "
        f"{listing(map(repr, members))}. Ask for fewer ways, or add classes."
      )
    taken = self.shots + self.unlabelled
    spare = min(map(len, members.values())) - taken
    queries = self.queries or int(np.clip(spare, 1, _USUAL_QUERIES))
    if queries > spare:
      short = [
        f"{name!r} has {len(own)}" for name, own in members.items() if len(own) < taken + queries
      ]
      raise UserError(
        f"Each class needs {taken + queries} different examples, {taken} for the support and "
        f"{queries} to query. In {pool.name}, {listing(short)}. Ask for fewer shots or queries, "
        "add examples, or drop the class."
      )
    return queries


def _members(pool: Pool) -> dict[str, np.ndarray]:
  """Each class's examples. A repeated input counts once, or it could be both support and query."""
  distinct = pool.distinct()
  if repeats := len(pool.labels) - len(distinct):
    _log.warning("%s: examples left out because their input came before: %d", pool.name, repeats)
  names, classes = np.unique(pool.labels, return_inverse=True)
  ends = np.cumsum(np.bincount(classes[distinct], minlength=len(names)))
  grouped = np.split(distinct[np.argsort(classes[distinct], kind="stable")], ends[:-1])
  return dict(zip(map(str, names), grouped, strict=True))


def refuse_shared_classes(first: tuple[str, Sequence], second: tuple[str, Sequence]) -> None:
  """Each is a name and its labels."""
  known = {loose(str(label)) for label in set(first[1])}
  if shared := sorted(str(label) for label in set(second[1]) if loose(str(label)) in known):
    raise UserError(
      f"{first[0]} and {second[0]} share the classes {listing(map(repr, shared))}. A few-shot "
      "score is of classes never trained on, so give each split classes of its own."
    )
