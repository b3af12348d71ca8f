"""Inverses and determinants, by LU factorisation with partial pivoting."""

import math

from ...core.dtypes import F64, I64, U64
from ...core.scalars import Scalar
from ...formula import Complex, Element, Table, Value, total, where
from ...formula.analytic import angle
from ...formula.complex import joined, parts
from ...formula.folds import least
from ...steps import Indexed, Step, View, copy, fill, mapping, reduction
from ...steps.routines import Determinant, Inversion
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_castable, require_exact_shape, require_same_shape
from ..declaration import operator
from ..indexing.places import parts_of
from .matrices import (
    column_numbers,
    failures_of,
    require_matrices,
    row_numbers,
    unless_failed,
    working_room,
)

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # of 2^64: an odd number whose bits have no pattern


@operator("Inverse", "const aclTensor *self, aclTensor *out")
def inverse(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The inverse of each matrix.

    A singular matrix gives inf or NaN, where PyTorch raises an error. The vendor does not say what a card gives.
    """
    require_matrices(self)
    require_same_shape(out, self)
    work, inverses = (working_room(self, self.shape) for _ in range(2))
    failures = failures_of(work)
    return [
        copy(work, self.view),
        Inversion((failures, inverses), (work,)),
        mapping(unless_failed, out.view, inverses, failures),
    ]


@operator("Slogdet", "const aclTensor *self, aclTensor *signOut, aclTensor *logOut")
def slogdet(self: TensorArgument, sign: TensorArgument, logarithm: TensorArgument) -> list[Step]:
    """The sign of each matrix's determinant, and the logarithm of its size.

    The determinant of a matrix with two equal rows is exactly 0.
    """
    steps, results = _determinants(self)
    return [*steps, *map(copy, _per_matrix(self, sign, logarithm), results)]


@operator("Logdet", "const aclTensor *self, aclTensor *out")
def logdet(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The logarithm of each matrix's determinant.

    The determinant of a matrix with two equal rows is exactly 0.
    """
    steps, results = _determinants(self)
    return [*steps, mapping(_logarithm, _per_matrix(self, out), *results)]


def _per_matrix(self: TensorArgument, *outs: TensorArgument) -> list[View]:
    for out in outs:
        require_castable("self", self.dtype, out)
        require_exact_shape(out, self.shape[:-2])
    return [with_unit_dimensions(out.view, (*self.shape[:-2], 1, 1)) for out in outs]


def _determinants(self: TensorArgument) -> tuple[list[Step], tuple[View, View]]:
    """The steps that find the signs and the logarithms, and those two."""
    order, single = require_matrices(self), (*self.shape[:-2], 1, 1)
    work, results = working_room(self, self.shape), (working_room(self, single), View.scratch(F64, single))
    if not order:
        return [fill(results[0], Scalar.of(1, F64)), fill(results[1], Scalar.of(0, F64))], results
    return [*_copy_clearing_repeats(work, self.view), Determinant(results, (work,))], results


def _copy_clearing_repeats(work: View, matrices: View) -> list[Step]:
    """Copies the matrices with each repeated row as zeros, since a library's rounding would not cancel it exactly.

    A row has the first one of equal hash subtracted from it. That keeps the determinant, even if the two differ.
    """
    across = len(matrices.shape) - 1
    hashes, firsts = (View.scratch(dtype, (*matrices.shape[:-1], 1)) for dtype in (U64, I64))
    columns = [Indexed(part.transposed().repeated(across - 1)) for part in parts_of(matrices)]
    others, numbers = hashes.transposed().broadcast_to(matrices.shape), column_numbers(matrices)
    return [
        reduction(_hash, hashes, [across], matrices, numbers),
        reduction(_first_equal, firsts, [across], others, hashes, numbers),
        mapping(_less_first, work, matrices, row_numbers(matrices), firsts, *columns),
    ]


def _hash(x: Element, column: Value) -> Value:
    mixed = column.view(U64)
    for part in parts(x):
        mixed = mixed * _GOLDEN_RATIO + (part.cast(F64) + 0).view(U64)  # adding 0 makes the two zeros one
        for _ in range(2):
            mixed = (mixed ^ mixed >> 32) * _GOLDEN_RATIO
    return total(mixed)


def _first_equal(other: Value, own: Value, number: Value) -> Value:
    return least(where(other == own, number, I64.limits[1]))


def _less_first(x: Element, row: Value, first: Value, *columns: Table) -> Element:
    wide = [(part.cast(F64), column[first].cast(F64)) for part, column in zip(parts(x), columns, strict=True)]
    return joined(*(where(first == row, own, own - earlier) for own, earlier in wide))


def _logarithm(sign: Element, logarithm: Value) -> Element:
    if isinstance(sign, Complex):
        return Complex(logarithm, angle(sign))
    return where(sign < 0, math.nan, logarithm)
