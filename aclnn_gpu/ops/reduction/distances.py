"""Distances between rows, by a p-norm."""

import math

from ...core.dtypes import F32, I64, DType
from ...core.layout import Shape, broadcast_shape
from ...core.scalars import Scalar
from ...core.status import declined, invalid
from ...formula import Store, Value, power, total, where
from ...formula.complex import convert_real
from ...steps import Indexed, LateScalar, Step, View, dense_input, scatter
from ..arguments import TensorArgument
from ..checks import require_exact_shape, require_like, require_shape
from ..declaration import operator
from ..slices import Slices
from .vector_norms import Order, norms_of

_FEW_ROWS, _MANY_ROWS, _SHORT_ROW = 4, 32, 32


@operator("Cdist", "const aclTensor *x1, const aclTensor *x2, float p, int64_t compute_mode, aclTensor *out")
def cdist(x1: TensorArgument, x2: TensorArgument, p: LateScalar, _mode: int, out: TensorArgument) -> list[Step]:
    """The p-norm distance from each row of x1 to each row of x2.

    It always subtracts the rows, whatever `compute_mode` says. See aclnnNorm for its precision.
    """
    if 0 in x1.shape[:-2] + x2.shape[:-2] and out.size and broadcast_shape(x1.shape[:-2], x2.shape[:-2]) is None:
        raise declined(
            f"x1 has shape {list(x1.shape)} and x2 has shape {list(x2.shape)}; their batches must broadcast together. "
            "A card reports nothing, and leaves out unwritten"
        )
    pairs = _pairs(x1, x2)
    require_shape(out, pairs[:-1])
    return _distances(x1.view, x2.view, out.view, Order.of(p))


def _pairs(x1: TensorArgument, x2: TensorArgument) -> Shape:
    """The batch, the rows of each, and the columns."""
    batch = broadcast_shape(x1.shape[:-2], x2.shape[:-2])
    if batch is None or x1.shape[-1] != x2.shape[-1]:
        raise invalid(
            f"x1 has shape {list(x1.shape)} and x2 has shape {list(x2.shape)}; "
            "their rows must be of one length, and their batches must broadcast together"
        )
    return (*batch, x1.shape[-2], *x2.shape[-2:])


def _crossed(a: View, b: View, batch: Shape) -> tuple[View, View]:
    """Both views, broadcast to an element for each row of `a`, each row of `b` and each column."""
    shape = (*batch, a.shape[-2], *b.shape[-2:])
    return a.repeated(len(a.shape) - 1).broadcast_to(shape), b.repeated(len(b.shape) - 2).broadcast_to(shape)


def _distances(a: View, b: View, out: View, order: Order) -> list[Step]:
    """The walk follows the matrix with more rows. If those are short, a copy puts them side by side, one to a lane."""
    if b.shape[-2] < min(a.shape[-2], _MANY_ROWS):
        a, b, out = b, a, out.transposed()
    steps: list[Step] = []
    if b.shape[-1] <= _SHORT_ROW and b.shape[-2] >= _MANY_ROWS and a.shape[-2] > _FEW_ROWS:
        columns, steps = dense_input(b.transposed())
        b = columns.transposed()
    a, b = _crossed(a, b, out.shape[:-2])
    return steps + norms_of(Slices(b, [len(out.shape)]), out.repeated(len(out.shape)), order, a)


@operator(
    "CdistBackward",
    "const aclTensor *grad, const aclTensor *x1, const aclTensor *x2, const aclTensor *cdist, float p, aclTensor *out",
)
def cdist_backward(
    grad: TensorArgument,
    x1: TensorArgument,
    x2: TensorArgument,
    cdist: TensorArgument,
    p: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of Cdist for x1. A p of -1 stands for infinity."""
    pairs = _pairs(x1, x2)
    require_shape(grad, pairs[:-1])
    require_like(grad, cdist)
    require_shape(x1, (*pairs[:-2], pairs[-1]))
    require_like(x1, out)
    order = Order.of(p.derive(lambda value: math.inf if value == -1 else value, F32))
    (a, b), last = _crossed(x1.view, x2.view, pairs[:-3]), len(grad.shape)
    arguments = (b, grad.view.repeated(last), cdist.view.repeated(last), x1.dtype, *order)
    return Slices(a, [last - 1]).reduce(distance_gradient, [out.view.repeated(last - 1)], *arguments)


def distance_gradient(
    a: Value, b: Value, grad: Value, distance: Value, dtype: DType, special: float | None, p: Value
) -> Value:
    gap = abs(a - b)
    if special is None:
        slope = power(gap / distance, p - 1)
    elif special == math.inf:
        slope = where(convert_real(convert_real(gap, dtype), F32) >= distance, 1, gap.like(0))
    else:
        slope = gap / distance if special == 2 else gap.like(special)
    return total(where((gap == 0) | (distance == 0), 0, where(a < b, -slope, slope) * grad)) + 0


@operator("Pdist", "const aclTensor *self, float p, aclTensor *out")
def pdist(self: TensorArgument, p: LateScalar, out: TensorArgument) -> list[Step]:
    """The p-norm distance between each two rows.

    See aclnnNorm.
    """
    return _pdist(self, Order.of(p), out)


@operator("PdistForward", "const aclTensor *self, const aclScalar *pScalar, aclTensor *out")
def pdist_forward(self: TensorArgument, p: LateScalar, out: TensorArgument) -> list[Step]:
    """The p-norm distance between each two rows.

    See aclnnNorm.
    """
    return _pdist(self, Order.of(p), out)


def _pdist(self: TensorArgument, order: Order, out: TensorArgument) -> list[Step]:
    rows = self.shape[0]
    require_exact_shape(out, (math.comb(rows, 2),))
    square = View.scratch(out.dtype, (rows, rows))
    places = (View.positions(square.shape, 0), View.positions(square.shape, 1), Scalar.of(rows, I64))
    packing = scatter(_above_diagonal, [Indexed(out.view.broadcast_to((out.size,)))], square, *places)
    return [*_distances(self.view, self.view, square, order), packing] if out.size else []


def _above_diagonal(x: Value, row: Value, column: Value, rows: Value) -> Store:
    return Store(x, where=column > row, at=(row * (2 * rows - row - 1) >> 1) + column - row - 1)
