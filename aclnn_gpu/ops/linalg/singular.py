"""The singular value decomposition. On a GPU it is by one-sided Jacobi rotations."""

import functools
from typing import cast

import numpy as np

from ...core.dtypes import BOOL, C64, F32, F64, I64
from ...core.layout import Layout, Shape
from ...core.scalars import Scalar
from ...formula import Element, Numeric, Value, copy_sign, maximum, sqrt, total, where
from ...formula.complex import joined, parts
from ...formula.folds import greatest, totals
from ...steps import Step, View, check, mapping
from ..arguments import TensorArgument
from ..checks import require_result, require_same_dtype
from ..declaration import operator
from ..slices import Slices
from ..sorting.order import sort_rows
from ..support import A2_ON
from .factorisation import householder
from .matrices import (
    ALL,
    OF_SOLVERS,
    block,
    column_numbers,
    columns_of,
    conjugate,
    constant,
    factorise,
    fill_identity,
    modulus,
    require_matrices,
    row_numbers,
    working_room,
)

_OF_SVD = OF_SOLVERS.on(*A2_ON)
_NEGLIGIBLE = 1e-150  # beside 1, and yet its square does not underflow
# The errors, beside the greatest singular value, up to which a matrix has converged.
_SINGLE_TOLERANCE, _DOUBLE_TOLERANCE = 2**-24, 2**-40


@operator(
    "Svd",
    "const aclTensor *input, const bool fullMatrices, const bool computeUV, aclTensor *sigma, aclTensor *u, "
    "aclTensor *v",
    _OF_SVD,
    writes="sigma u v",
)
def svd(
    input: TensorArgument, is_full: bool, has_vectors: bool, sigma: TensorArgument, u: TensorArgument, v: TensorArgument
) -> list[Step]:
    """Each matrix as u diag(sigma) v*, with orthonormal columns in u and v, and sigma descending."""
    order = require_matrices(input, _OF_SVD, is_square=False)
    *batch, rows, columns = input.shape
    require_result(sigma, input, (*batch, order))
    for out, size in ((u, rows), (v, columns)):
        if has_vectors:
            require_result(out, input, (*batch, size, size if is_full else order))
        else:
            out.suggest(input.dtype, (0,))
            require_same_dtype(out, input)
    if not input.size:
        return [fill_identity(out.view) for out in (u, v) if has_vectors]
    errors, has_failed = (View.scratch(dtype, (*batch, 1, 1)) for dtype in (F64, BOOL))
    outs = [errors, sigma.view, *([u.view, v.view] if has_vectors else [])]
    tolerance = Scalar.of(_SINGLE_TOLERANCE if input.dtype in (F32, C64) else _DOUBLE_TOLERANCE, F64)
    return [
        *factorise(input.view, outs, functools.partial(_with_lapack, is_full, has_vectors), _in_steps),
        mapping(_exceeds, has_failed, errors, tolerance),
        check(has_failed, functools.partial(_explain, tuple(batch))),
    ]


def _exceeds(error: Numeric, tolerance: Value) -> Value:
    return ~(parts(error)[0] <= tolerance)  # as NaN does


def _explain(batch: Shape, number: int) -> str:
    matrix = f"input{[int(k) for k in np.unravel_index(number, batch)]}" if batch else "input"
    return f"the decomposition of {matrix} did not converge; it holds a NaN or an infinity, or is ill-conditioned"


def _with_lapack(is_full: bool, has_vectors: bool, x: np.ndarray) -> list[np.ndarray]:
    """The decomposition by LAPACK, after its error. That is 0, or NaN like all else if this raises."""
    if not np.isfinite(x).all():
        raise np.linalg.LinAlgError  # LAPACK may print, or never return
    if not has_vectors:
        return [np.zeros(()), np.linalg.svdvals(x)]
    u, sigma, adjoint = np.linalg.svd(x, is_full)
    return [np.zeros(()), sigma, u, adjoint.mT.conj()]


def _in_steps(input: View, errors: View, sigma: View, u: View | None = None, v: View | None = None) -> list[Step]:
    *batch, rows, columns = input.shape
    is_wide, (order, height) = rows < columns, sorted((rows, columns))
    tall = input.transposed() if is_wide else input

    # Rotating the columns until they are orthogonal turns an identity below them into the right vectors.
    work = working_room(input, (*batch, order, height + order * bool(u))).transposed()
    upper, lower = block(work, slice(height), ALL), block(work, slice(height, None), ALL)
    matrices = Slices(tall, [len(batch), len(batch) + 1])
    scale, norms, ordered = matrices.scratch(F64), *(columns_of(tall).scratch(F64) for _ in range(2))
    origins = columns_of(tall).scratch(I64)
    steps = [
        *matrices.reduce(_scaled, [upper, scale], is_wide, compute=work.dtype),
        fill_identity(lower),
        *[_rotate_neighbours(work, height, first) for first in (0, 1)] * (_sweeps(order) * order // 2),
        *columns_of(upper).reduce(_norm, [norms]),
        *sort_rows(norms, ordered, origins, descending=True),
        mapping(Value.__mul__, sigma.repeated(len(batch)), ordered, scale),
        *_find_errors(errors, upper, norms, block(ordered, ALL, 0)),
    ]
    if not (u and v):
        return steps

    # The columns are the left vectors but for their lengths. QR also finds those for which sigma is 0, or missing.
    arranged, (left, right) = working_room(input, work.shape), (v, u) if is_wide else (u, v)
    upper, lower = block(arranged, slice(height), ALL), block(arranged, slice(height, None), ALL)
    choices, last = work.repeated(len(batch) + 1, order), len(batch) + 2
    return [
        *steps,
        *Slices(choices, [last]).reduce(
            _chosen, [arranged.repeated(last)], column_numbers(choices), origins.repeated(last)
        ),
        *householder(upper, left),
        mapping(_signed, right, lower, _diagonal(upper)),
    ]


def _sweeps(order: int) -> int:
    """How many sweeps of rotations to make.

    A plan cannot loop until it has converged, so it takes enough for hard matrices, and checks afterwards.
    """
    return 6 + 3 * order.bit_length()


def _find_errors(errors: View, matrices: View, norms: View, greatest_norm: View) -> list[Step]:
    """The most that a column has in the direction of a longer one, beside the longest."""
    *batch, _, order = matrices.shape
    rows, overlaps = len(batch), View.scratch(F64, (*batch, 1, order, order))
    left, right = matrices.repeated(rows + 2, order), matrices.repeated(rows + 1, order)
    pairs, lengths = overlaps.selected(rows, 0), (norms.transposed(), norms, greatest_norm)
    places = (row_numbers(pairs), column_numbers(pairs))
    return [
        *Slices(left, [rows]).reduce(_overlap, [overlaps], right),
        *Slices(pairs, [rows, rows + 1]).reduce(_greatest_error, [errors], *places, *lengths),
    ]


def _overlap(x: Numeric, y: Numeric) -> Value:
    inner: Numeric = conjugate(x) * y
    return modulus(total(inner))


def _greatest_error(overlap: Value, row: Value, column: Value, a: Value, b: Value, longest: Value) -> Value:
    error = overlap / maximum(maximum(a, b) * longest, _NEGLIGIBLE)
    return greatest(error * (row != column).cast(F64))  # a product, so that NaN stays


def _rotate_neighbours(work: View, height: int, first: int) -> Step:
    """Rotates pairs of neighbouring columns.

    They also change places, so that in as many rounds as there are columns, each meets every other.
    """
    pair = [block(work, ALL, slice(first, -1, 2)), block(work, ALL, slice(first + 1, None, 2))]
    return columns_of(pair[0]).reduce(_rotated, pair, pair[1], row_numbers(pair[0]), Scalar.of(height, I64))[0]


def _diagonal(matrices: View) -> View:
    """Each matrix's diagonal, as a row."""
    dtype, (*batch, _, order), (*pitches, down, across) = matrices.layout
    return View(matrices.buffer, Layout(dtype, (*batch, 1, order), (*pitches, 0, down + across)))


def _scaled(x: Numeric, conjugates: bool) -> list[Element]:
    scale = greatest(modulus(x))
    return [(conjugate(x) if conjugates else x) / where(scale == 0, 1, scale), scale]


def _rotated(x: Numeric, y: Numeric, row: Value, height: Value) -> list[Numeric]:
    inner: Numeric = conjugate(x) * y
    terms = [_square(y) - _square(x), *parts(inner)]
    gap, *sums = totals(*(where(row < height, term, 0) for term in terms))
    product = cast(Numeric, joined(*sums))
    reach = abs(gap) + sqrt(gap * gap + _square(product) * 4)
    tangent = product * where(reach > _NEGLIGIBLE, copy_sign(2 / reach, gap), 0)
    cosine = 1 / sqrt(1 + _square(tangent))
    return [(tangent * x + y) * cosine, (x - conjugate(tangent) * y) * cosine]


def _square(x: Numeric) -> Value:
    return parts(x * conjugate(x))[0]


def _norm(x: Numeric) -> Value:
    return sqrt(total(_square(x)))


def _chosen(x: Numeric, column: Value, wanted: Value) -> Numeric:
    return total(where(column == wanted, x, constant(0, x)))


def _signed(x: Numeric, length: Numeric) -> Numeric:
    """A right vector with the sign of its left one, which QR may have turned round."""
    return where(parts(length)[0] < 0, -x, x)
