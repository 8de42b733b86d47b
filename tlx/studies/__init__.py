"""Many runs as one table and one figure."""

from tlx.studies.comparison import Comparison, Trial

__all__ = ["Comparison", "Trial"]
