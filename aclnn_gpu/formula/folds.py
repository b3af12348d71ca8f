"""Combining values along an axis. A formula is cut at its folds into stages, which a kernel runs one after another."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..core.dtypes import DType
from ..core.scalars import Number, Scalar
from .complex import Complex, Numeric
from .tracing import Formula, Recorder, trace
from .value import Value


class Fold(NamedTuple):
    terms: Formula  # of the inputs, the totals of earlier folds, and the scalars
    combine: Formula  # of two sets of terms
    identity: tuple[Scalar, ...]

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return tuple(scalar.dtype for scalar in self.identity)


class Stages(NamedTuple):
    """The last two take the inputs, the totals of all folds, and the scalars."""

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
    totals = [recorder.parameter(dtype) for dtype in dtypes]
    starts = tuple(map(Scalar.of, identity, dtypes))
    recorder.folds.append(_Pending(terms, trace(combine, *dtypes, *dtypes), starts, totals))
    return totals


def total(x: Numeric) -> Numeric:
    # Not +0.0, which would change a sum of -0.0.
    if isinstance(x, Complex):
        return Complex(*fold(_add, (-0.0, -0.0), x.real, x.imag))
    return fold(_add, (-0.0,), x)[0]


def _add(*terms: Value) -> list[Value]:
    return [a + b for a, b in zip(terms, terms[len(terms) // 2 :], strict=False)]


def stages_of(recorder: Recorder, inputs: list[Any], scalars: list[Any], results: Sequence[Any], spread: int) -> Stages:
    """The first `spread` results are per element."""
    folds, known = [], list(inputs)
    for terms, combine, identity, totals in recorder.folds:
        folds.append(Fold(recorder.formula(known + scalars, terms), combine, identity))
        known += totals
    groups = (results[:spread], results[spread:])
    return Stages(tuple(folds), *(recorder.formula(known + scalars, group) if group else None for group in groups))
