"""Training batches as a pure function of the seed and the step."""

import functools

import numpy as np

from tlx.core.errors import UserError, listing
from tlx.core.fingerprints import describe
from tlx.core.ragged import Examples
from tlx.core.types import Batch
from tlx.data.mixtures import Mixture, apportion
from tlx.data.packing import Packer
from tlx.data.splits import Lengths, Split
from tlx.models.tokenizer import Tokenizer

_PLANNING_EXAMPLES = 2**13


class Batches:
  """`batches(k)` packs examples [kB, (k + 1)B) of the mixture. There is no iterator state."""

  def __init__(
    self,
    mixture: Mixture,
    tokenizer: Tokenizer,
    *,
    batch_size: int,
    lengths: Lengths = Lengths(),  # noqa: B008
    seed: int = 0,
    rows: int | None = None,
    row_multiple: int = 1,
  ) -> None:
    self.batch_size, self._rows, self._row_multiple = batch_size, rows, row_multiple
    self.splits = {
      task.name: Split(task, "train", tokenizer, lengths, seed)
      for task in mixture.tasks
      if task.source("train")
    }
    if not self.splits:
      raise UserError(f"No train split in: {listing(task.name for task in mixture.tasks)}.")
    self.shares = mixture.shares({name: split.size for name, split in self.splits.items()})

  def __call__(self, step: int) -> Batch:
    return self.packer(self.examples(step))

  def examples(self, step: int) -> Examples:
    return Examples.concatenate(list(self.examples_by_task(step).values()))

  def examples_by_task(self, step: int) -> dict[str, Examples]:
    """Every batch holds the tasks in their shares, to within rounding."""
    shares = list(self.shares.values())
    starts, ends = (apportion(k * self.batch_size, shares) for k in (step, step + 1))
    return {
      name: split.shuffled(start, end - start)
      for (name, split), start, end in zip(self.splits.items(), starts, ends, strict=True)
      if end > start
    }

  @functools.cached_property
  def planning_steps(self) -> range:
    """The steps that shapes are planned from. They do not depend on the run's length."""
    examples = _PLANNING_EXAMPLES
    for name, split in self.splits.items():
      if split.noisy and self.shares[name]:  # each further epoch would have to be stored
        examples = min(examples, int(split.size / self.shares[name]))
    return range(np.clip(examples // self.batch_size, 8, 256))

  @functools.cached_property
  def packer(self) -> Packer:
    sample = [self.examples(step) for step in self.planning_steps]
    return Packer.plan(sample, rows=self._rows, row_multiple=self._row_multiple)

  def identity(self) -> dict[str, object]:
    """Equal for equal data, wherever its files lie."""
    return {
      name: {
        "tokens": split.content,
        "share": self.shares[name],
        "objective": describe(split.task.objective),
      }
      for name, split in self.splits.items()
    }
