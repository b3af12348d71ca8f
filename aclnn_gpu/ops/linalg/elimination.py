"""Inverses and determinants, by Gaussian elimination with partial pivoting."""

import math
from typing import cast

import numpy as np

from ...core.dtypes import F16, F32, I64
from ...core.scalars import Scalar
from ...formula import Complex, Element, Numeric, Value, log, total, where
from ...formula.analytic import angle
from ...formula.complex import joined, parts
from ...formula.folds import best, greatest, product
from ...steps import Step, View, copy
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_castable, require_dtypes, require_like, require_shape
from ..declaration import operator
from ..support import A2_AND_310P, Support
from .matrices import (
    ALL,
    OF_SOLVERS,
    block,
    columns_of,
    constant,
    factorise,
    fill_identity,
    modulus,
    require_matrices,
    row_numbers,
    working_room,
)

_OF_INVERSE = Support((F16, F32), A2_AND_310P)


@operator("Inverse", "const aclTensor *self, aclTensor *out", _OF_INVERSE)
def inverse(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The inverse of each matrix."""
    require_matrices(self, _OF_INVERSE)
    require_like(self, out)
    return factorise(self.view, [out.view], lambda x: [np.linalg.inv(x)], _inverse_in_steps)


def _inverse_in_steps(matrices: View, out: View) -> list[Step]:
    order = matrices.shape[-1]
    source, target = (working_room(matrices, (*matrices.shape[:-1], 2 * order)) for _ in range(2))
    left, right = slice(order), slice(order, None)
    steps = [copy(block(source, ALL, left), matrices), fill_identity(block(source, ALL, right))]
    for k in range(order):
        steps += _eliminate(block(source, ALL, slice(k, None)), block(target, ALL, slice(k, None)), k)
        source, target = target, source
    return [*steps, copy(out, block(source, ALL, right))]


@operator("Slogdet", "const aclTensor *self, aclTensor *signOut, aclTensor *logOut", OF_SOLVERS)
def slogdet(self: TensorArgument, sign: TensorArgument, logarithm: TensorArgument) -> list[Step]:
    """The sign of each matrix's determinant, and the logarithm of its size."""
    steps, pivots = _pivots(self)
    return [*steps, *columns_of(pivots).reduce(_sign_and_logarithm, _per_matrix(self, sign, logarithm))]


@operator("Logdet", "const aclTensor *self, aclTensor *out", OF_SOLVERS)
def logdet(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The logarithm of each matrix's determinant."""
    steps, pivots = _pivots(self)
    return [*steps, *columns_of(pivots).reduce(_logarithm, _per_matrix(self, out))]


def _per_matrix(self: TensorArgument, *outs: TensorArgument) -> list[View]:
    for out in outs:
        require_dtypes(OF_SOLVERS.here, out)
        require_castable("self", self.dtype, out)
        require_shape(out, self.shape[:-2])
    return [with_unit_dimensions(out.view, (*self.shape[:-2], 1, 1)) for out in outs]


def _pivots(self: TensorArgument) -> tuple[list[Step], View]:
    """A column for each matrix, whose product is the determinant. Unlike LAPACK's, it has a 0 if a row is repeated."""
    order = require_matrices(self, OF_SOLVERS)
    source, target = (working_room(self, self.shape) for _ in range(2))
    pivots = working_room(self, (*self.shape[:-1], max(order, 1)))  # each column of a step finds its pivot anew
    steps: list[Step] = [copy(source, self.view)]
    for k in range(order):
        rest = slice(k, None)
        steps += _eliminate(block(source, rest, rest), block(target, rest, rest), 0, block(pivots, k, slice(order - k)))
        source, target = target, source
    return steps, block(pivots, ALL, 0)


def _eliminate(source: View, target: View, row: int, pivots: View | None = None) -> list[Step]:
    """Swaps the best of the rows from `row` on into that place, and with it clears the first column of all others."""
    displaced = (block(source, row, ALL), block(source, row, 0))
    numbers = (row_numbers(source), Scalar.of(row, I64))
    return columns_of(source).reduce(_eliminated, [target, pivots], block(source, ALL, 0), *displaced, *numbers)


def _eliminated(x: Numeric, lead: Numeric, top: Numeric, corner: Numeric, row: Value, place: Value) -> list[Numeric]:
    """An element after a round of elimination; and the pivot, negated if there was a swap."""
    chosen, *found = best(where(row >= place, modulus(lead), -1), row, *parts(x), *parts(lead))
    above, pivot = (cast(Numeric, joined(*half)) for half in (found[: len(found) // 2], found[len(found) // 2 :]))
    x, lead = where(row == chosen, top, x), where(row == chosen, corner, lead)
    ratio = where(row == place, above, lead) / pivot
    return [where(row == place, ratio, x - ratio * above), where(chosen == place, pivot, -pivot)]


def _sign_and_logarithm(pivot: Numeric) -> tuple[Numeric, Value]:
    size = modulus(pivot)
    is_singular = greatest(size == 0)  # and then the later pivots are NaN
    sign = where(is_singular, constant(0, pivot), product(pivot / size))
    return sign, where(is_singular, -math.inf, total(log(size)) + 0)


def _logarithm(pivot: Numeric) -> Element:
    sign, logarithm = _sign_and_logarithm(pivot)
    if isinstance(sign, Complex):
        return Complex(logarithm, angle(sign))
    return where(sign < 0, math.nan, logarithm)
