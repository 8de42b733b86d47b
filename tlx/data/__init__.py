"""Tasks, mixtures, the token store and packed batches."""

from tlx.data.batches import Batches
from tlx.data.catalog import builtin, builtins
from tlx.data.mixtures import Mixture, equal, proportional
from tlx.data.seqio_tasks import seqio_mixture
from tlx.data.splits import Lengths, Split
from tlx.data.tasks import Example, Shard, Task
from tlx.data.user_files import table_task, text_task

__all__ = [
  "Batches",
  "Example",
  "Lengths",
  "Mixture",
  "Shard",
  "Split",
  "Task",
  "builtin",
  "builtins",
  "equal",
  "proportional",
  "seqio_mixture",
  "table_task",
  "text_task",
]
