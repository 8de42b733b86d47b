"""Many runs as one table and one figure."""

from tlx.studies.comparison import Comparison, Trial
from tlx.studies.study import Study

__all__ = ["Comparison", "Study", "Trial"]
