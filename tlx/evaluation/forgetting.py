"""What a sequence's scores say. Lopez-Paz and Ranzato 2017; Chaudhry et al. 2018."""

import numpy as np


def summary(scores: np.ndarray, lower_is_better: bool = False) -> dict[str, float]:
  """From [T + 1, T]: each task's score before any training, and after each task.

  Each is a mean over T − 1 tasks. Forgetting above 0 is bad and transfer above 0 is good, for a
  loss too.
  """
  untrained, after = np.split(-scores if lower_is_better else scores, [1])
  learnt, last = np.diagonal(after), after[-1]
  best = np.array([after[task:-1, task].max() for task in range(len(after) - 1)])
  return {
    "forgetting": float(np.mean(best - last[:-1])),
    "backward_transfer": float(np.mean(last[:-1] - learnt[:-1])),
    "forward_transfer": float(np.mean(np.diagonal(after, 1) - untrained[0, 1:])),
  }
