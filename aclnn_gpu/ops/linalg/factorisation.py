"""The Cholesky and QR factorisations."""

from ...core.dtypes import F64
from ...formula import Element, Numeric, Value
from ...steps import Step, View, copy, mapping, reduction
from ...steps.routines import Cholesky, Qr
from ..arguments import TensorArgument
from ..checks import require_same_shape, require_shape
from ..declaration import operator
from .matrices import (
    column_numbers,
    failures_of,
    fill_identity,
    require_matrices,
    row_numbers,
    scale_of,
    unless_failed,
    upper_triangle,
    working_room,
)

_REDUCED, _COMPLETE, _ONLY_R = range(3)


@operator("LinalgCholesky", "const aclTensor *self, bool upper, aclTensor *out")
def cholesky(self: TensorArgument, is_upper: bool, out: TensorArgument) -> list[Step]:
    """The triangular factor of each symmetric positive definite matrix, of which it reads the same triangle.

    A matrix that is not positive definite gives inf or NaN, where PyTorch raises an error. The vendor does not say what
    a card gives.
    """
    require_matrices(self)
    require_same_shape(out, self)
    matrix, result = (view.transposed() if is_upper else view for view in (self.view, out.view))
    failures = failures_of(work := working_room(self, self.shape))
    return [
        copy(work, matrix),
        Cholesky((failures, work), (work,)),
        mapping(_lower_factor, result, work, row_numbers(work), column_numbers(work), failures),
    ]


def _lower_factor(x: Value, row: Value, column: Value, failure: Value) -> Value:
    return unless_failed(upper_triangle(x, column, row), failure)


@operator("Qr", "const aclTensor *self, bool some, aclTensor *Q, aclTensor *R", writes="Q R")
def qr(self: TensorArgument, is_reduced: bool, q: TensorArgument, r: TensorArgument) -> list[Step]:
    """Each matrix as one with orthonormal columns times an upper triangular one.

    The signs of the factors are those that LAPACK chooses. On a GPU, each matrix of a batch takes a call of cuSOLVER.
    """
    return linalg_qr(self, _REDUCED if is_reduced else _COMPLETE, q, r)


@operator("LinalgQr", "const aclTensor *self, int64_t mode, aclTensor *Q, aclTensor *R", writes="Q R")
def linalg_qr(self: TensorArgument, mode: int, q: TensorArgument, r: TensorArgument) -> list[Step]:
    """Each matrix as one with orthonormal columns times an upper triangular one. Mode 2 gives only the second.

    The signs of the factors are those that LAPACK chooses. On a GPU, each matrix of a batch takes a call of cuSOLVER.
    """
    order = require_matrices(self, is_square=False)
    *batch, rows, columns = self.shape
    inner = rows if mode == _COMPLETE else order
    require_shape(r, (*batch, inner, columns))
    if mode == _ONLY_R:
        require_shape(q, (0,))
        bases = []
    else:
        require_shape(q, (*batch, rows, inner))
        bases = [working_room(self, q.shape)]
    if not self.size:
        return [fill_identity(q.view) for _ in bases]
    work, scales = working_room(self, self.shape), View.scratch(F64, (*batch, 1, columns))
    triangle = work.narrowed(len(batch), 0, inner)
    return [
        reduction(_scaled, [work, scales], [len(batch)], self.view, compute=work.dtype),
        Qr((work, *bases), (work,)),
        mapping(_scaled_back, r.view, triangle, scales, row_numbers(triangle), column_numbers(triangle)),
        *(copy(q.view, basis) for basis in bases),
    ]


def _scaled(x: Element) -> list[Element]:
    """Scaling a column changes only that column of R."""
    scale = scale_of(x)
    return [x / scale, scale]


def _scaled_back(x: Numeric, scale: Value, row: Value, column: Value) -> Numeric:
    return upper_triangle(x * scale, row, column)
