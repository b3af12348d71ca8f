"""The p-norms of slices, and what is made of them: limits on length, and distances."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core import dtypes
from ...core.dtypes import BF16, F32, I64, DType
from ...core.layout import Shape, broadcast_shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Store, Value, power, sqrt, total, where
from ...formula.complex import convert_real
from ...formula.folds import greatest, least
from ...steps import Indexed, Step, View, Word, fill, mapping, scatter
from ..arguments import TensorArgument
from ..checks import (
    require_dimension,
    require_dtype,
    require_dtypes,
    require_like,
    require_rank,
    require_same_dtype,
    require_shape,
)
from ..declaration import operator
from ..slices import Slices
from ..support import A2_AND_310P, BUT_310B, FLOATS

_OF_RENORM = FLOATS.on(*BUT_310B)
_OF_CDIST = FLOATS.on(*A2_AND_310P)
_OF_PDIST = _OF_RENORM.without(BF16)
_MATRICES = range(2, 9)


class Order(NamedTuple):
    """The last arguments of `norm`."""

    special: float | None  # p, if it has a formula of its own
    p: Word

    @classmethod
    def of(cls, name: str, p: Word, lowest: float = -math.inf) -> "Order":
        p = _at_least(name, p, lowest)
        return cls(p.decide(lambda value: value if value in (0, 1, 2, math.inf, -math.inf) else None), p)


def _at_least(name: str, number: Word, lowest: float) -> Word:
    def check(value: float) -> None:
        if not value >= lowest:
            raise invalid(f"{name} is {value}; it must be at least {lowest}")

    require_dtype(name, number.dtype, dtypes.STANDARD_REAL)
    number.decide(check)
    return number.to(F32)


def norm(x: Value, special: float | None, p: Value) -> Value:
    if special is None:
        return power(total(power(abs(x), p)), 1 / p)
    if math.isinf(special):
        return greatest(abs(x)) if special > 0 else least(abs(x))
    if special == 2:
        return sqrt(total(x * x))
    return total(abs(x) if special else where(x == 0, 0, x.like(1)))


def _norms(slices: Slices, out: View, order: Order, *origin: View) -> list[Step]:
    if not slices.length:
        return [fill(out, Scalar(F32, 0))]
    return slices.reduce(_distance if origin else norm, [out], *origin, *order)


def _distance(x: Value, origin: Value, special: float | None, p: Value) -> Value:
    return norm(x - origin, special, p)


@operator(
    "Norm",
    "const aclTensor *self, const aclScalar *pScalar, const aclIntArray *dim, bool keepdim, aclTensor *out",
    FLOATS,
)
def p_norm(self: TensorArgument, p: Word, dims: Sequence[int], keeps: bool, out: TensorArgument) -> list[Step]:
    """The p-norm over some dimensions; over all, if none is named."""
    require_dtypes(FLOATS.here, self, out)
    slices = Slices.over(self, "dim", dims, keeps)
    return _norms(slices, slices.results(out), Order.of("pScalar", p))


@operator(
    "LinalgVectorNorm",
    "const aclTensor *self, const aclScalar *ord, const aclIntArray *dims, bool keepDims, const aclDataType dtype, "
    "aclTensor *out",
    FLOATS,
    optional="dims",
)
def vector_norm(
    self: TensorArgument, p: Word, dims: Sequence[int] | None, keeps: bool, code: int, out: TensorArgument
) -> list[Step]:
    """The p-norm over some dimensions, in self's dtype or in f32."""
    out.suggest(dtype := dtypes.from_code(code))
    require_dtypes(FLOATS.here, self)
    require_dtype("dtype", dtype, {self.dtype: None, F32: None})
    require_dtypes([dtype], out)
    slices = Slices.over(self, "dims", dims, keeps)
    return _norms(slices, slices.results(out), Order.of("ord", p))


@operator(
    "Renorm",
    "const aclTensor *self, const aclScalar *p, int64_t dim, const aclScalar *maxNorm, aclTensor *out",
    _OF_RENORM,
    inplace="aclTensor *selfRef, const aclScalar *p, int64_t dim, const aclScalar *maxNorm",
)
def renorm(self: TensorArgument, p: Word, dim: int, limit: Word, out: TensorArgument) -> list[Step]:
    """self, with each part at an index of a dimension scaled down until its p-norm is at most maxNorm."""
    require_dtypes(_OF_RENORM.here, self)
    require_rank(self, *_MATRICES)
    require_like(self, out)
    dim = require_dimension("dim", dim, self)
    slices = Slices(self.view, [other for other in range(len(self.shape)) if other != dim])
    arguments = (_at_least("maxNorm", limit, 0), *Order.of("p", p, 0))
    factors = slices.scratch()
    steps = [*slices.reduce(_shrinkage, [factors], *arguments), mapping(Value.__mul__, out.view, self.view, factors)]
    return steps if self.size else []


def _shrinkage(x: Value, limit: Value, special: float | None, p: Value) -> Value:
    length = norm(x, special, p)
    return where(length > limit, limit / length, 1)


@operator("Cdist", "const aclTensor *x1, const aclTensor *x2, float p, int64_t compute_mode, aclTensor *out", _OF_CDIST)
def cdist(x1: TensorArgument, x2: TensorArgument, p: Word, _mode: int, out: TensorArgument) -> list[Step]:
    """The p-norm distance from each row of x1 to each row of x2."""
    pairs = _pairs(x1, x2)
    require_same_dtype(out, x1)
    require_shape(out, pairs[:-1])
    return _distances(x1.view, x2.view, out.view, Order.of("p", p, 0))


def _pairs(x1: TensorArgument, x2: TensorArgument) -> Shape:
    """The batch, the rows of each, and the columns."""
    require_dtypes(_OF_CDIST.here, x1)
    require_same_dtype(x2, x1)
    require_rank(x1, *_MATRICES)
    require_rank(x2, *_MATRICES)
    batch = broadcast_shape(x1.shape[:-2], x2.shape[:-2])
    if batch is None or x1.shape[-1] != x2.shape[-1]:
        raise invalid(
            f"x1 has shape {list(x1.shape)} and x2 has shape {list(x2.shape)}; "
            "their rows must be of one length, and their batches must broadcast together"
        )
    return (*batch, x1.shape[-2], *x2.shape[-2:])


def _crossed(a: View, b: View, batch: Shape) -> tuple[View, View]:
    """With an element for each row of `a`, each row of `b` and each column."""
    shape = (*batch, a.shape[-2], *b.shape[-2:])
    return a.repeated(len(a.shape) - 1).broadcast_to(shape), b.repeated(len(b.shape) - 2).broadcast_to(shape)


def _distances(a: View, b: View, out: View, order: Order) -> list[Step]:
    a, b = _crossed(a, b, out.shape[:-2])
    return _norms(Slices(a, [len(out.shape)]), out.repeated(len(out.shape)), order, b)


@operator(
    "CdistBackward",
    "const aclTensor *grad, const aclTensor *x1, const aclTensor *x2, const aclTensor *cdist, float p, aclTensor *out",
    _OF_CDIST,
)
def cdist_backward(
    grad: TensorArgument, x1: TensorArgument, x2: TensorArgument, cdist: TensorArgument, p: Word, out: TensorArgument
) -> list[Step]:
    """The gradient of Cdist for x1. A p of -1 stands for infinity."""
    pairs = _pairs(x1, x2)
    require_same_dtype(grad, x1)
    require_shape(grad, pairs[:-1])
    require_like(grad, cdist)
    require_shape(x1, (*pairs[:-2], pairs[-1]))
    require_like(x1, out)
    order = Order.of("p", p.derive(lambda value: math.inf if value == -1 else value, F32), 0)
    (a, b), last = _crossed(x1.view, x2.view, pairs[:-3]), len(grad.shape)
    arguments = (b, grad.view.repeated(last), cdist.view.repeated(last), x1.dtype, *order)
    return Slices(a, [last - 1]).reduce(_distance_gradient, [out.view.repeated(last - 1)], *arguments)


def _distance_gradient(
    a: Value, b: Value, grad: Value, distance: Value, dtype: DType, special: float | None, p: Value
) -> Value:
    gap = abs(a - b)
    if special is None:
        slope = power(gap / distance, p - 1)
    elif special == math.inf:
        slope = where(convert_real(convert_real(gap, dtype), F32) == distance, 1, gap.like(0))
    else:
        slope = gap / distance if special == 2 else gap.like(special)
    return total(where((gap == 0) | (distance == 0), 0, where(a < b, -slope, slope) * grad)) + 0


@operator("Pdist", "const aclTensor *self, float p, aclTensor *out", _OF_PDIST)
def pdist(self: TensorArgument, p: Word, out: TensorArgument) -> list[Step]:
    """The p-norm distance between each two rows."""
    return _pdist(self, Order.of("p", p, 0), out)


@operator("PdistForward", "const aclTensor *self, const aclScalar *pScalar, aclTensor *out", _OF_PDIST)
def pdist_forward(self: TensorArgument, p: Word, out: TensorArgument) -> list[Step]:
    """The p-norm distance between each two rows."""
    return _pdist(self, Order.of("pScalar", p, 0), out)


def _pdist(self: TensorArgument, order: Order, out: TensorArgument) -> list[Step]:
    require_dtypes(_OF_PDIST.here, self)
    require_same_dtype(out, self)
    require_rank(self, 2)
    rows = self.shape[0]
    require_shape(out, (math.comb(rows, 2),))
    square = View.scratch(out.dtype, (rows, rows))
    places = (View.positions(square.shape, 0), View.positions(square.shape, 1), Scalar.of(rows, I64))
    packing = scatter(_above_diagonal, [Indexed(out.view.broadcast_to((out.size,)), ("the pair",))], square, *places)
    return [*_distances(self.view, self.view, square, order), packing] if out.size else []


def _above_diagonal(x: Value, row: Value, column: Value, rows: Value) -> Store:
    return Store(x, where=column > row, at=(row * (2 * rows - row - 1) >> 1) + column - row - 1)
