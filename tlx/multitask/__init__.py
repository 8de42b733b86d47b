"""Ways to weigh tasks that are learnt together."""

from tlx.multitask.balances import Balance, PCGrad, Shares, Uncertainty

__all__ = ["Balance", "PCGrad", "Shares", "Uncertainty"]
