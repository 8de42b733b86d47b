"""Metrics and evaluators."""

from tlx.evaluation.evaluators import Evaluator, SplitEvaluator, by_task

__all__ = ["Evaluator", "SplitEvaluator", "by_task"]
