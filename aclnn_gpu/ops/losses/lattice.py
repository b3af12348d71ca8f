"""The alignments of targets with their inputs, with a step for each time.

A target of length L has 2L + 1 states: its labels, with a blank around each.
"""

import functools
import itertools
import math
from collections.abc import Sequence

from ...core.dtypes import BOOL, F16, F32, I32, I64, U8, widened
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Table, Value, exp, log, maximum, where
from ...steps import Indexed, Step, View, copy, fill, mapping
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_rank
from ..support import ALL_FLOATS, BUT_310B

SUPPORT = ALL_FLOATS.on(*BUT_310B)
NEVER = Scalar.of(-math.inf, F32)
_MOST_STEPS = 2**16


class Lattice:
    """The checked arguments, and steps that put the lengths and the targets in the workspace."""

    def __init__(
        self, x: TensorArgument, targets: TensorArgument, durations: Sequence[int], lengths: Sequence[int], blank: int
    ) -> None:
        require_dtypes(SUPPORT.here, x)
        require_dtypes((BOOL, I32, I64, F16, F32), targets)
        require_rank(x, 2, 3)
        require_rank(targets, 1, 2)
        self.scores = x.view if len(x.shape) == 3 else x.view.repeated(1)
        times, count, classes = self.scores.shape
        if max(times, count) > _MOST_STEPS:
            raise invalid(f"logProbs has shape {list(x.shape)}; it may have 2^16 times, and as many samples")
        if not 0 <= blank < classes:
            raise invalid(f"blank is {blank}; it must be at least 0 and below the {classes} classes of logProbs")
        for name, numbers, most in (("inputLengths", durations, times), ("targetLengths", lengths, targets.shape[-1])):
            if len(numbers) != count or not all(0 <= number <= most for number in numbers):
                raise invalid(f"{name} is {list(numbers)}; it must be {count} numbers from 0 to {most}")
        is_padded = len(targets.shape) == 2
        if targets.shape[0] != (rows := count if is_padded else sum(lengths)):
            raise invalid(f"targets has shape {list(targets.shape)}; its first dimension must be {rows}")

        self.dtype, self.states = widened(x.dtype), 2 * max(lengths, default=0) + 1
        self._blank, self._targets = Scalar.of(blank, I64), View.scratch(I64, (targets.size + 1,))
        self.durations, self.lengths, self._starts = columns = [View.scratch(I64, (count, 1)) for _ in range(3)]
        self.steps: list[Step] = [  # the blank goes first
            fill(self._targets.narrowed(0, 0, 1), self._blank),
            copy(self._targets.narrowed(0, 1, targets.size).reshaped(*targets.shape), targets.view),
        ]
        starts = itertools.accumulate(targets.shape[1:] * count if is_padded else lengths, initial=1)
        for k, numbers in enumerate(zip(durations, lengths, starts, strict=False)):
            outs = [column.selected(0, k) for column in columns]
            self.steps.append(mapping(_as_given, outs, *(Scalar.of(number, I64) for number in numbers)))

    def walk(self, backwards: bool) -> tuple[View, View]:
        """Each state's label; and by time, sample and state, the log of the probability of all ways there.

        The second has a time before the first, and two states before the first. Backwards, both count from their ends.
        """
        times, count, _ = self.scores.shape
        labels, ways = (
            View.scratch(I64, (count, 2 + self.states)),
            View.scratch(self.dtype, (1 + times, count, 2 + self.states)),
        )
        targets = Indexed(self._targets)
        own, before_last = (labels.narrowed(1, start, self.states) for start in (2, 0))
        scores = by_sample(self.scores, "targets")
        sample = (View.positions(own.shape, 1), self.durations, self.lengths, backwards, scores, own, before_last)
        self.steps += [
            mapping(_label, labels, View.positions(labels.shape, 1), self.lengths, self._starts, targets, backwards),
            fill(ways, NEVER),
            fill(ways.selected(0, 0).selected(1, 2), Scalar(U8, 0)),
        ]
        for time in range(times):
            earlier = [ways.selected(0, time).narrowed(1, start, self.states) for start in (2, 1, 0)]
            now = ways.selected(0, time + 1).narrowed(1, 2, self.states)
            self.steps.append(mapping(_advanced, now, Scalar.of(time, I64), *sample, *earlier))
        return own, ways

    def losses(self, ways: View) -> View:
        losses = View.scratch(self.dtype, self.lengths.shape)
        self.steps.append(mapping(_loss, losses, by_sample(ways), self.durations, self.lengths))
        return losses


def within(ways: View) -> View:
    return ways.narrowed(0, 1, ways.shape[0] - 1).narrowed(2, 2, ways.shape[2] - 2)


def by_sample(view: View, name: str | None = None) -> Indexed:
    return Indexed(view.permuted((1, 0, 2)).repeated(1), (None, name))


def _as_given(*numbers: Value) -> Sequence[Value]:
    return numbers


def _label(place: Value, length: Value, start: Value, targets: Table, backwards: bool) -> Value:
    number = place - 2 >> 1
    is_label = (place & 1 == 1) & (number >= 0) & (number < length)
    return targets[where(is_label, start + (length - 1 - number if backwards else number), 0)]


def _log_of_sum(*logs: Value) -> Value:
    peak = functools.reduce(maximum, logs)
    peak = where(peak == -math.inf, 0, peak)
    return peak + log(functools.reduce(Value.__add__, (exp(x - peak, is_at_most_zero=True) for x in logs)))


def _advanced(
    time: Value,
    state: Value,
    duration: Value,
    length: Value,
    backwards: bool,
    scores: Table,
    label: Value,
    label_before_last: Value,
    *earlier: Value,
) -> Value:
    staying, stepping, skipping = earlier
    is_live = (time < duration) & (state <= 2 * length)
    score = scores[where(is_live, duration - 1 - time if backwards else time, 0), label].cast(staying.dtype)
    arriving = _log_of_sum(staying, stepping, where(label == label_before_last, -math.inf, skipping))
    return where(is_live, arriving + score, -math.inf)


def _loss(ways: Table, duration: Value, length: Value) -> Value:
    return 0 - _log_of_sum(ways[duration, 2 * length + 2], ways[duration, 2 * length + 1])
