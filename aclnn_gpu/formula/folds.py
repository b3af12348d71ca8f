"""Combining values along an axis. A formula is cut at its folds into stages, which a kernel runs one after another."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..core.dtypes import Category, DType
from ..core.scalars import Number, Scalar
from .complex import Complex, Numeric
from .functions import maximum, minimum
from .ordering import rank
from .tracing import Formula, Recorder, trace
from .value import Value, select


class Fold(NamedTuple):
    terms: Formula  # of the inputs, the totals of earlier folds, and the scalars
    combine: Formula  # of two sets of terms
    identity: tuple[Scalar, ...]

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(scalar.dtype for scalar in self.identity)

    @property
    def rounds(self) -> bool:
        """Whether combining terms may round. If not, every grouping of the terms gives the same total."""
        computed = (step for step in self.combine.instructions if step.primitive not in ("parameter", "select"))
        return any(step.dtype.category is Category.FLOATING for step in computed)


class Stages(NamedTuple):
    """A formula, cut at its folds. `spread` and `summary` take the inputs, the totals of all folds, and the scalars."""

    folds: tuple[Fold, ...]
    spread: Formula | None  # gives the first outputs, which have an element for each of the input's
    summary: Formula | None  # gives the others, which have one for each slice


class _Pending(NamedTuple):
    terms: Sequence[Value]
    combine: Formula
    identity: tuple[Scalar, ...]
    totals: list[Value]


def fold(combine: Callable[..., Any], identity: Sequence[Number], *terms: Value) -> list[Value]:
    """In a Reduce, all the terms combined in any order. In a Scan, those up to this element, in any grouping."""
    recorder, dtypes = terms[0].tracer, [term.dtype for term in terms]
    assert isinstance(recorder, Recorder)
    results = [recorder.parameter(dtype) for dtype in dtypes]
    starts = tuple(map(Scalar.of, identity, dtypes))
    recorder.folds.append(_Pending(terms, trace(combine, *dtypes, *dtypes), starts, results))
    return results


def total(x: Numeric) -> Numeric:
    if isinstance(x, Complex):
        return Complex(*totals(x.real, x.imag))
    return totals(x)[0]


def totals(*terms: Value) -> list[Value]:
    """Several sums in one pass."""
    return fold(_add, [-0.0] * len(terms), *terms)  # not +0.0, which would change a sum of -0.0


def _add(*terms: Value) -> list[Value]:
    return [a + b for a, b in zip(terms, terms[len(terms) // 2 :], strict=False)]


def product(x: Numeric) -> Numeric:
    if isinstance(x, Complex):
        return Complex(*fold(_multiply_pairs, (1, 0), x.real, x.imag))
    return fold(Value.__mul__, (1,), x)[0]


def _multiply_pairs(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    return [a * c - b * d, a * d + b * c]


def fold_runs(combine: Callable[..., Sequence[Value]], run: Value, *terms: Value) -> list[Value]:
    """For a Scan: as `fold`, but starting anew whenever `run` changes. That is never negative, and never decreases."""

    def later_run(*both: Value) -> list[Value]:
        """The greater run is the later, in whichever order the two are given."""
        (first, *a), (second, *b) = both[: len(both) // 2], both[len(both) // 2 :]
        results = zip((first, *combine(*a, *b)), (first, *a), (second, *b), strict=True)
        return [select(first == second, merged, select(first > second, p, q)) for merged, p, q in results]

    return fold(later_run, (-1, *[0] * len(terms)), run, *terms)[1:]


def least(x: Value) -> Value:
    """The fold that finds the least `x`. NaN wins."""
    return fold(minimum, [_limits(x)[1]], x)[0]


def greatest(x: Value) -> Value:
    """The fold that finds the greatest `x`. NaN wins."""
    return fold(maximum, [_limits(x)[0]], x)[0]


def _limits(x: Value) -> tuple[float, float]:
    return (-math.inf, math.inf) if x.is_floating else x.dtype.limits


def best(x: Value, position: Value, *payload: Value, finds_least: bool = False) -> list[Value]:
    """The position of the greatest or least `x`, and the payload there. NaN wins, and then the lower position."""
    score = rank((-x if x.is_floating else ~x) if finds_least else x)
    identity = [score.dtype.limits[0], position.dtype.limits[1], *[0] * len(payload)]
    return fold(_better, identity, score, position, *payload)[1:]


def _better(*terms: Value) -> list[Value]:
    ours, theirs = terms[: len(terms) // 2], terms[len(terms) // 2 :]
    wins = (ours[0] > theirs[0]) | (ours[0] == theirs[0]) & (ours[1] < theirs[1])
    return [select(wins, a, b) for a, b in zip(ours, theirs, strict=True)]


def stages_of(recorder: Recorder, inputs: list[Any], scalars: list[Any], results: Sequence[Any], spread: int) -> Stages:
    """Cuts a recorded formula at its folds. The first `spread` results are per element."""
    folds, known = [], list(inputs)
    for terms, combine, identity, results_of_fold in recorder.folds:
        folds.append(Fold(recorder.formula(known + scalars, terms), combine, identity))
        known += results_of_fold
    groups = (results[:spread], results[spread:])
    return Stages(tuple(folds), *(recorder.formula(known + scalars, group) if group else None for group in groups))
