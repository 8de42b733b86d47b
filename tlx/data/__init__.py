"""Tasks, mixtures, the token store and packed batches."""

from tlx.data.annotated import conll_task, squad_task
from tlx.data.batches import Batches
from tlx.data.catalog import builtin, builtins, corpus
from tlx.data.characters import omniglot
from tlx.data.episodes import Episodes, Layout, Sampler
from tlx.data.examples import Example
from tlx.data.few_shot import FewShot
from tlx.data.labelled import labelled_arrays, labelled_table
from tlx.data.mixtures import Mixture, equal, proportional
from tlx.data.seqio_tasks import seqio_mixture
from tlx.data.sinusoids import Sinusoids
from tlx.data.splits import Lengths, Split
from tlx.data.task_episodes import TaskEpisodes
from tlx.data.tasks import Shard, Task
from tlx.data.trials import Trials
from tlx.data.user_files import table_task, text_task

__all__ = [
  "Batches",
  "Episodes",
  "Example",
  "FewShot",
  "Layout",
  "Lengths",
  "Mixture",
  "Sampler",
  "Shard",
  "Sinusoids",
  "Split",
  "Task",
  "TaskEpisodes",
  "Trials",
  "builtin",
  "builtins",
  "conll_task",
  "corpus",
  "equal",
  "labelled_arrays",
  "labelled_table",
  "omniglot",
  "proportional",
  "seqio_mixture",
  "squad_task",
  "table_task",
  "text_task",
]
