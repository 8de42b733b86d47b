"""Each kind of data, as a sequence needs it."""

import dataclasses
from typing import Any

from jax.sharding import Mesh

from tlx.data import Labelled, Task, TaskSequence
from tlx.runs.courses.arrays import ArrayCourse
from tlx.runs.courses.base import Course
from tlx.runs.courses.episodes import EpisodeCourse
from tlx.runs.courses.text import TextCourse
from tlx.runs.run import Run

__all__ = ["Course", "make_course"]


def make_course(run: Run, sequence: TaskSequence, mesh: Mesh | None, origin: Any) -> Course:
  plain = dataclasses.replace(run, continual=None, eval_every=None)
  if isinstance(sequence.first, Task):
    return TextCourse(plain, sequence, mesh, origin)
  if isinstance(sequence.first, Labelled):
    return ArrayCourse(plain, sequence, mesh)
  return EpisodeCourse(plain, sequence, mesh, origin)
