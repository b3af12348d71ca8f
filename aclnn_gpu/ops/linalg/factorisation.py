"""The Cholesky and QR factorisations."""

from typing import Literal

import numpy as np

from ...core.dtypes import BF16, F16, F32, F64
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Numeric, Value, copy_sign, sqrt, total, where
from ...formula.complex import parts
from ...formula.folds import greatest, totals
from ...steps import Step, View, fill, mapping
from ..arguments import TensorArgument
from ..checks import require_like, require_result
from ..declaration import operator
from ..support import A2_AND_310P, BUT_310B, Support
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
)

_OF_CHOLESKY = Support((BF16, F32), A2_AND_310P)
_OF_QR = Support((F16, *OF_SOLVERS.dtypes), BUT_310B)
_REDUCED, _COMPLETE, _ONLY_R = range(3)


@operator("LinalgCholesky", "const aclTensor *self, bool upper, aclTensor *out", _OF_CHOLESKY)
def cholesky(self: TensorArgument, is_upper: bool, out: TensorArgument) -> list[Step]:
    """The triangular factor of each symmetric positive definite matrix, of which it reads the same triangle."""
    require_matrices(self, _OF_CHOLESKY)
    require_like(self, out)
    matrix, result = (view if is_upper else view.transposed() for view in (self.view, out.view))
    return factorise(matrix, [result], lambda x: [np.linalg.cholesky(x, upper=True)], _cholesky_in_steps)


def _cholesky_in_steps(matrix: View, factor: View) -> list[Step]:
    steps: list[Step] = [fill(factor, Scalar(F64, 0))]
    for k in range(matrix.shape[-1]):
        above, rest = block(factor, slice(k), slice(k, None)), slice(k, None)
        terms = (block(above, ALL, 0), block(matrix, k, rest), block(matrix, k, k))
        steps += columns_of(above).reduce(_row_of_factor, [block(factor, k, rest)], *terms, compute=F64)
    return steps


def _row_of_factor(above: Value, above_diagonal: Value, x: Value, diagonal: Value) -> Value:
    products, squares = totals(above * above_diagonal, above_diagonal * above_diagonal)
    return (x - products) / sqrt(diagonal - squares)


@operator("Qr", "const aclTensor *self, bool some, aclTensor *Q, aclTensor *R", _OF_QR, writes="Q R")
def qr(self: TensorArgument, is_reduced: bool, q: TensorArgument, r: TensorArgument) -> list[Step]:
    """Each matrix as one with orthonormal columns times an upper triangular one."""
    return linalg_qr(self, _REDUCED if is_reduced else _COMPLETE, q, r)


@operator("LinalgQr", "const aclTensor *self, int64_t mode, aclTensor *Q, aclTensor *R", _OF_QR, writes="Q R")
def linalg_qr(self: TensorArgument, mode: int, q: TensorArgument, r: TensorArgument) -> list[Step]:
    """Each matrix as one with orthonormal columns times an upper triangular one. Mode 2 gives only the second."""
    order = require_matrices(self, _OF_QR, is_square=False)
    if mode not in (_REDUCED, _COMPLETE, _ONLY_R):
        raise invalid(f"mode is {mode}; it must be 0 (reduced), 1 (complete) or 2 (only R)")
    *batch, rows, columns = self.shape
    inner = rows if mode == _COMPLETE else order
    require_result(r, self, (*batch, inner, columns))
    if mode == _ONLY_R:
        q.suggest(shape=(0,))
        return factorise(self.view, [r.view], lambda x: [np.asarray(np.linalg.qr(x, "r"))], _qr_in_steps)
    require_result(q, self, (*batch, rows, inner))
    name: Literal["complete", "reduced"] = "complete" if mode == _COMPLETE else "reduced"
    return factorise(self.view, [r.view, q.view], lambda x: np.linalg.qr(x, name)[::-1], _qr_in_steps)


def _qr_in_steps(work: View, r: View, q: View | None = None) -> list[Step]:
    triangle = block(work, slice(r.shape[-2]), ALL)
    return [*householder(work, q), mapping(_upper, r, triangle, row_numbers(r), column_numbers(r))]


def householder(work: View, basis: View | None) -> list[Step]:
    """Reflects `work` until its upper triangle is R, with LAPACK's signs. `basis` gets the first columns of Q."""
    *batch, rows, columns = work.shape
    order = min(rows, columns)
    normals, scales = (View.scratch(work.dtype, (*batch, height, order)) for height in (rows, 1))
    mirrors = [(block(normals, slice(k, None), k), block(scales, 0, k)) for k in range(order)]
    steps: list[Step] = []
    for k, mirror in enumerate(mirrors):
        column = block(work, slice(k, None), k)
        steps += columns_of(column).reduce(_mirror, mirror, block(work, k, k), row_numbers(column))
        steps += _reflect(work, k, mirror, is_adjoint=True)
    if basis:
        steps.append(fill_identity(basis))
        for k in reversed(range(order)):
            steps += _reflect(basis, k, mirrors[k], is_adjoint=False)
    return steps


def _mirror(x: Numeric, head: Numeric, row: Value) -> list[Numeric]:
    """The v and the t for which the adjoint of I - t v v* leaves the column only a real head."""
    peak = greatest(modulus(x))
    unit = where(peak == 0, 1, peak)  # v and t are the same at any scale, and at this one the squares stay in range
    x, head = x / unit, head / unit
    real = parts(head)[0]
    squares = [part * part for part in parts(x)]
    rest = total(sum(squares[1:], where(row == 0, 0, squares[0])))
    new_head = constant(1, x) * -copy_sign(sqrt(real * real + rest), real)
    zero, is_done = constant(0, x), rest == 0
    normal = where(row == 0, constant(1, x), where(is_done, zero, x / (head - new_head)))
    return [normal, where(is_done, zero, (new_head - head) / new_head)]


def _reflect(matrices: View, start: int, mirror: tuple[View, View], is_adjoint: bool) -> list[Step]:
    rest = block(matrices, slice(start, None), slice(start, None))
    return columns_of(rest).reduce(_reflected, [rest], *mirror, is_adjoint)


def _reflected(x: Numeric, normal: Numeric, scale: Numeric, is_adjoint: bool) -> Numeric:
    return x - normal * ((conjugate(scale) if is_adjoint else scale) * total(conjugate(normal) * x))


def _upper(x: Numeric, row: Value, column: Value) -> Numeric:
    return where(row <= column, x, constant(0, x))
