"""Watches an operator's planner."""

from aclnn_gpu.ops import OPERATORS
from aclnn_gpu.ops.plan_cache import PlanCache


def record_plans(monkeypatch, name):
    """A list that gains each plan that the operator makes from now on, starting from an empty cache."""
    operator, made = OPERATORS[f"aclnn{name}"], []

    def make_plan(arguments, plan=operator._make_plan):
        made.append(plan(arguments))
        return made[-1]

    monkeypatch.setattr(operator, "_make_plan", make_plan)
    monkeypatch.setattr(operator, "_plans", PlanCache(operator._plan_at_offsets))
    return made
