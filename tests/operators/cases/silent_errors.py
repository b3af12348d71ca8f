"""Watching for silent data corruption. The vendor publishes no kernel, so these follow the operators' notes."""

import numpy as np
from example import Example
from harness import dtypes

FAULT, WARNING = 1, 2
OPTIONS = {"dtypes": dtypes("f4"), "in_numpy": True, "is_rigid": True}


def level(value, faults, warnings):
    return np.array([FAULT if not np.isfinite(value) or any(faults) else WARNING if any(warnings) else 0], "i4")


def against_range(value, grad, history, step, least_steps, bound_1, leap_1, bound_2, leap_2, _mode):
    x, (last, low, high) = float(value), history
    leap = abs(x - last) / (high - low) if step[0] >= least_steps else 0
    history = np.array([x, min(low, x), max(high, x)])
    return grad, history, step + 1, level(x, [x > bound_1, leap > leap_1], [x > bound_2, leap > leap_2])


def against_average(value, _max, average, grad, step, _sizes, _strides, _offset, ratio_1, ratio_2, beta, _mode):
    x, average = float(value[0]), average.astype("f8")
    ratio = x * (1 - beta ** step[0]) / average[0]
    return beta * average + (1 - beta) * x, grad, step + 1, level(x, [ratio > ratio_1], [ratio > ratio_2])


def ranged(label, value, step, mode):
    def arguments(d):
        state = [np.array([2, 1, 3], "f4"), np.array([step])]
        return [np.array(value).astype(d.dtype), d(2, 3), *state, 7, 1e4, 100.0, 1e3, 10.0, mode]

    return Example("SilentCheck", arguments, against_range, label=label, **OPTIONS)


def averaged(label, value, mode):
    def arguments(d):
        x, average = (np.array([number]).astype(d.dtype) for number in (value, 0.75))
        return [x, x, average, d(2, 3), np.array([2]), (2, 3), (3, 1), (0,), 100.0, 10.0, 0.5, mode]

    return Example("SilentCheckV2", arguments, against_average, label=label, **OPTIONS)


EXAMPLES = [
    ranged("", 64, 7, 2),
    ranged("an early leap", 512, 6, 1),
    ranged("a fault", 512, 7, 1),
    averaged("", 9, 2),
    averaged("a warning", 11, 1),
    averaged("a fault", 128, 1),
]
