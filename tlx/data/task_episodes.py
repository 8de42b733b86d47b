"""Text-to-text episodes, each from one task of a mixture."""

from dataclasses import dataclass

import numpy as np

from tlx.core.checks import check_fields, require_at_least
from tlx.core.episodes import TEXT, Episode, Spec
from tlx.core.errors import UserError
from tlx.core.fingerprints import describe
from tlx.core.ragged import Examples
from tlx.data.episodes import Layout, Sampler
from tlx.data.labelled import require_tokenizer
from tlx.data.mixtures import Mixture, as_mixture
from tlx.data.packing import Packer
from tlx.data.splits import Split, open_splits
from tlx.data.tasks import Task

_PLANNING_EPISODES = 64


@dataclass(frozen=True)
class TaskEpisodes:
  """Draws a task by the mixture's rates, then `shots` and `queries` examples with different inputs.

  Evaluation draws evenly from the tasks of `held_out`, or else from the training tasks' own
  validation or test splits.
  """

  tasks: Task | Mixture
  shots: int = 8
  queries: int = 8
  held_out: Task | Mixture | None = None

  def __post_init__(self) -> None:
    check_fields(self)
    require_at_least(1, shots=self.shots, queries=self.queries)
    trained = {task.name for task in as_mixture(self.tasks).tasks}
    for task in as_mixture(self.held_out).tasks if self.held_out else ():
      if task.name in trained:
        raise UserError(f"The task {task.name} is both trained on and held out. Drop it from one.")

  def open(self, split: str, layout: Layout) -> Sampler | None:
    mixture = as_mixture(self.tasks if split == "train" else self.held_out or self.tasks)
    reading = (require_tokenizer(layout), layout.lengths)
    splits = open_splits(mixture.tasks, split, *reading)
    if self.held_out and split == "validation":  # none of a held-out task was trained on
      splits |= open_splits([t for t in mixture.tasks if t.name not in splits], "train", *reading)
    if not splits:
      return None
    sizes = {name: each.size for name, each in splits.items()}
    shares = mixture.shares(sizes) if split == "train" else dict.fromkeys(sizes, 1 / len(sizes))
    for name, size in sizes.items():
      if shares[name] and size < self.shots + self.queries:
        raise self._too_few(splits[name], size)

    def examples(rng: np.random.Generator) -> list[Examples]:
      drawn = self._draw(splits[str(rng.choice(list(shares), p=list(shares.values())))], rng)
      return [drawn.take(part) for part in np.split(rng.permutation(drawn.size), [self.shots])]

    sample = [examples(np.random.default_rng(index)) for index in range(_PLANNING_EPISODES)]
    packers = [
      Packer.plan(side, row_multiple=layout.row_multiple, rungs=1)
      for side in zip(*sample, strict=True)
    ]

    def draw(rng: np.random.Generator) -> Episode:
      support, query = (pack(side) for pack, side in zip(packers, examples(rng), strict=True))
      return {"support": support, "query": query}

    content = [identify(splits), shares, self.shots, self.queries]
    first, *others = splits.values()
    template = None if others else first.task.template
    return Sampler(split, Spec(TEXT, support_size=self.shots), draw, content, template)

  def _draw(self, split: Split, rng: np.random.Generator) -> Examples:
    wanted = count = self.shots + self.queries
    while True:
      drawn = split.take(np.sort(rng.choice(split.size, count, replace=False)), rng)
      distinct = list({tokens.tobytes(): n for n, tokens in enumerate(drawn.inputs)}.values())
      if len(distinct) >= wanted:
        return drawn.take(rng.choice(distinct, wanted, replace=False))
      if count == split.size:
        raise self._too_few(split, len(distinct))
      count = min(2 * count, split.size)

  def _too_few(self, split: Split, count: int) -> UserError:
    return UserError(
      f"An episode needs {self.shots + self.queries} different examples, {self.shots} for the "
      f"support and {self.queries} to query, and the {split.name} split of {split.task.name} has "
      f"{count}. Ask for fewer shots or queries, or drop the task."
    )


def identify(splits: dict[str, Split]) -> dict[str, object]:
  return {name: [each.content, describe(each.task.objective)] for name, each in splits.items()}
