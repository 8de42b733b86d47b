"""Several tasks in one stream, and T5's ways to weigh them. Raffel et al. 2020, §3.5.2."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tlx.core.checks import check_fields, checked, require_positive
from tlx.core.errors import UserError, listing
from tlx.data.tasks import Task

Rates = Callable[[Mapping[str, int]], Mapping[str, float]]
"""A weight for each task from each task's number of examples."""


def equal(sizes: Mapping[str, int]) -> dict[str, float]:
  return dict.fromkeys(sizes, 1.0)


@checked
def proportional(
  sizes: Mapping[str, int], *, cap: float = 2**21, temperature: float = 1.0
) -> dict[str, float]:
  """min(examples, cap) ** (1 / temperature). A higher temperature is nearer to equal mixing."""
  if cap <= 0 or temperature <= 0:
    raise UserError(f"The cap ({cap}) and the temperature ({temperature}) must be above 0.")
  return {name: min(size, cap) ** (1 / temperature) for name, size in sizes.items()}


@checked
def unimax(sizes: Mapping[str, int], *, budget: float, epochs: float = 1.0) -> dict[str, float]:
  """A `budget` of examples shared as evenly as can be, with no task seen more than `epochs` times.

  Chung et al. 2023, arXiv:2304.09151. A run's budget is its steps × its batch size.
  """
  require_positive(budget=budget, epochs=epochs)
  given: dict[str, float] = {}
  for name in sorted(sizes, key=sizes.__getitem__):
    even = (budget - sum(given.values())) / (len(sizes) - len(given))
    given[name] = min(even, sizes[name] * epochs)
  return given


@dataclass(frozen=True)
class Mixture:
  tasks: Sequence[Task]
  rates: Rates | Mapping[str, float] = proportional

  def __post_init__(self) -> None:
    check_fields(self)
    names = [task.name for task in self.tasks]
    if not names or len(set(names)) < len(names):
      raise UserError(f"A mixture needs tasks with different names, and has: {listing(names, 20)}.")

  def shares(self, sizes: Mapping[str, int]) -> dict[str, float]:
    """Each training task's share of the examples."""
    rates = self.rates if isinstance(self.rates, Mapping) else self.rates(sizes)
    if rates.keys() != sizes.keys() or min(rates.values()) < 0 or not sum(rates.values()) > 0:
      raise UserError(
        f"The mixing rates {dict(rates)} must give each of {listing(sizes, 20)} a weight of 0 or "
        "more, and not all 0."
      )
    return {name: rates[name] / sum(rates.values()) for name in sizes}


def as_mixture(tasks: Task | Mixture) -> Mixture:
  return tasks if isinstance(tasks, Mixture) else Mixture([tasks])
