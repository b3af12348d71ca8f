"""Rewrites attention with few queries and many keys as splits of the keys, so that it can fill a machine."""

import math
from dataclasses import replace

from ..core.dtypes import F32
from ..core.scalars import Scalar
from ..formula import Value, exp, where
from ..formula.folds import greatest, totals
from .attending import Attention
from .building import fill, reduction
from .kinds import Step
from .views import View


def split_keys(step: Attention, splits: int) -> tuple[list[Step], Attention, list[Step]]:
    """The steps to run first, an Attention step with that many splits, and the steps that merge their results."""
    if splits <= 1:
        return [], step, []
    *rows, features = step.outs[0].shape
    means, both = View.scratch(F32, (*rows, splits * features)), View.scratch(F32, (2, *rows, splits))
    statistics = both.selected(0, 0), both.selected(0, 1)
    # Queries outside the extent are merged too. With statistics of 0, they get the zeros that they must have.
    clearing: list[Step] = [] if step.extent.queries == rows[3] else [fill(both, Scalar(F32, 0))]
    parts = means.split(4, splits, features), *(view.repeated(5) for view in statistics)
    merging = reduction(_merged, [out.repeated(4) for out in step.outs], (4,), *parts)
    return clearing, replace(step, outs=(means, *statistics), splits=splits), [merging]


def _merged(mean: Value, peak: Value, total: Value) -> list[Value]:
    top = greatest(peak)
    weight = total * exp(peak - where(top == -math.inf, 0, top), is_at_most_zero=True)
    weighted, whole = totals(where(total == 0, 0, weight * mean), weight)
    return [where(whole == 0, 0, weighted / whole), top, whole]
