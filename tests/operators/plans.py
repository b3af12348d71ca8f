"""Watches an operator's planner."""

from aclnn_gpu.ops import OPERATORS
from aclnn_gpu.ops.plan_cache import PlanCache


def record_plans(monkeypatch, name):
    """A list that gains each plan that the operator makes from now on, starting from an empty cache."""
    operator, made = OPERATORS[f"aclnn{name}"], []

    def make_plan(arguments):
        made.append(operator._make_plan(arguments))
        return made[-1]

    monkeypatch.setattr(operator, "_plans", PlanCache(make_plan))
    return made
