"""Metrics and evaluators."""

from tlx.evaluation.evaluators import Evaluator, HeadEvaluator, SplitEvaluator, by_task

__all__ = ["Evaluator", "HeadEvaluator", "SplitEvaluator", "by_task"]
