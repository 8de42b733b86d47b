"""Chooses the kind of job that a run needs."""

from jax.sharding import Mesh

from tlx.models.model import Origin
from tlx.runs.frozen_job import FrozenJob
from tlx.runs.job import Job
from tlx.runs.meta_job import MetaJob
from tlx.runs.run import Run
from tlx.runs.text_job import TextJob


def make_job(run: Run, mesh: Mesh | None = None, origin: Origin | None = None) -> Job:
  """An `origin` stands for the run's `model`, which then need not exist."""
  kind = MetaJob if run.method else FrozenJob if run.frozen_features else TextJob
  return kind(run, mesh, origin)
