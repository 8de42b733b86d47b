"""A run's settings, its folder, and its assembly from the other packages."""

from tlx.runs.run import Run

__all__ = ["Run"]
