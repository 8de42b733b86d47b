"""Training batches as a pure function of the seed and the step."""

import functools

import numpy as np

from tlx.core.errors import UserError, listing
from tlx.core.fingerprints import describe
from tlx.core.ragged import Examples, Unread
from tlx.core.shares import apportion
from tlx.core.types import Batch
from tlx.data.mixtures import Mixture
from tlx.data.packing import Packer
from tlx.data.splits import Lengths, Split
from tlx.models.tokenizer import Tokenizer

_PLANNING_EXAMPLES, _BLOCK_TOKENS = 2**13, 2**17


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
    self._block: tuple[object, list[Batch]] = (None, [])

  def __call__(self, step: int, rows: np.ndarray | None = None) -> Batch:
    """Given `rows`, only those: a host plans the whole batch from lengths, and reads its own."""
    number, place = divmod(step, self._block_steps)
    if self._block[0] != (key := (number, None if rows is None else rows.tobytes())):
      steps = range(step - place, step - place + self._block_steps)
      self._block = key, self.packer.pack(self._unread(steps), len(steps), rows)
    return self._block[1][place]

  def examples(self, step: int) -> Examples:
    return self._unread(range(step, step + 1)).read()

  def counts(self, step: int) -> list[int]:
    """How many examples each task has given before `step`: its share, to within rounding."""
    return apportion(step * self.batch_size, list(self.shares.values()))

  def _unread(self, steps: range) -> Unread:
    """Step by step, and within a step, task by task."""
    counts_TG = np.array([self.counts(step) for step in [*steps, steps.stop]]).T
    parts, step_numbers = [], []
    for split, counts_G in zip(self.splits.values(), counts_TG.tolist(), strict=True):
      if counts_G[-1] > counts_G[0]:
        parts.append(split.stretch(counts_G[0], counts_G[-1] - counts_G[0]))
        step_numbers.append(np.repeat(steps, np.diff(counts_G)))
    if len(parts) == 1:
      return parts[0]
    return Unread.concatenate(parts).select(np.concatenate(step_numbers).argsort(kind="stable"))

  @functools.cached_property
  def _block_steps(self) -> int:
    """Batches are made several at a time, which for small ones is several times as fast."""
    tokens = self.packer.rows * sum(self.packer.ladder[0])
    return int(np.clip(_BLOCK_TOKENS // tokens, 1, len(self.planning_steps)))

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
    every = self._unread(self.planning_steps)
    sample = list(map(every.select, np.arange(every.size).reshape(-1, self.batch_size)))
    return Packer.plan(sample, rows=self._rows, row_multiple=self._row_multiple)

  def identity(self) -> dict[str, object]:
    """Equal for equal data, wherever its files lie."""
    return {
      name: {
        "tokens": split.content,
        "share": self.shares[name],
        "objective": describe(split.task.objective),
      }
      | ({"max_tokens": split.max_tokens} if split.max_tokens else {})
      for name, split in self.splits.items()
    }
