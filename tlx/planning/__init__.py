"""What a run would need on devices that are not here."""

from tlx.planning.plans import Needs, Plan, needs, plan, usable_bytes
from tlx.planning.samples import with_little_data

__all__ = ["Needs", "Plan", "needs", "plan", "usable_bytes", "with_little_data"]
