"""What the makers and the learners of episodes agree on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Episode = Mapping[str, Any]
"""A `support` batch to learn from, and a `query` batch to be tested on.

For classes and values, each has `inputs`, `targets`, and `weights` that are 0 for padding.
"""

CLASSES, VALUES, TEXT = "classes", "values", "text"


@dataclass(frozen=True)
class Spec:
  """What a source's episodes look like."""

  kind: str  # of the targets: CLASSES, VALUES or TEXT
  outputs: int = 0  # the ways, or the values in a target
  input_shape: Sequence[int] | None = None  # of an example; None for text
  support_size: int = 0
  queries: int = 0  # of each class
  unlabelled: int = 0  # of each class
  classes: Sequence[str] = ()  # the names of those in a table
  task_sizes: Mapping[str, int] = field(default_factory=dict)  # if examples carry their numbers
