"""What a run would need on devices that are not here."""

from tlx.planning.plans import Needs, Plan, plan, with_little_data

__all__ = ["Needs", "Plan", "plan", "with_little_data"]
