"""Which tasks to train together, from their scores in pairs. Standley et al. 2020, §5.3.2."""

import functools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

MOST_TASKS = 10  # the search takes 3ⁿ steps


class Group(NamedTuple):
  """One model."""

  serves: tuple[str, ...]
  helpers: tuple[str, ...]  # that it trains on too, and another model answers
  gain: float  # estimated, and summed over those that it serves

  def __str__(self) -> str:
    helped = f", helped by {' and '.join(self.helpers)}" * bool(self.helpers)
    return f"{' + '.join(self.serves)}{helped} ({self.gain:+.3f})"


def best_groups(
  tasks: Sequence[str], gains: Mapping[tuple[str, str], float]
) -> dict[int, list[Group]]:
  """By the number of models, while more do better. `gains[a, b]` is b's when trained with a.

  A task's gain in a larger group is taken to be the mean of its gains with each other member.
  """

  def names(members: int) -> tuple[str, ...]:
    return tuple(task for place, task in enumerate(tasks) if members >> place & 1)

  @functools.cache
  def gain(task: str, members: int) -> float:
    return statistics.fmean([gains[each, task] for each in names(members) if each != task] or [0])

  @functools.cache
  def model_for(served: int) -> Group:
    def group(helpers: int) -> Group:
      own = names(served)
      return Group(own, names(helpers), sum(gain(task, served | helpers) for task in own))

    return max(map(group, [0, *_subsets(everyone & ~served)]), key=lambda each: each.gain)

  @functools.cache
  def best(left: int, models: int) -> list[Group]:
    firsts = [own for own in _subsets(left) if own & left & -left and own != left] * (models > 1)
    options = ([model_for(own), *best(left & ~own, models - 1)] for own in firsts)
    return max([[model_for(left)], *options], key=_total)

  everyone, found = 2 ** len(tasks) - 1, dict[int, list[Group]]()
  for models in range(1, len(tasks) + 1):
    groups = best(everyone, models)
    if all(_total(groups) > _total(fewer) + 1e-12 for fewer in found.values()):
      found[len(groups)] = groups
  return found


def _total(groups: Sequence[Group]) -> float:
  return sum(group.gain for group in groups)


def _subsets(members: int) -> Iterator[int]:
  """All but the empty one."""
  subset = members
  while subset:
    yield subset
    subset = (subset - 1) & members
