"""The p-norms of slices, and limits on them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core import dtypes
from ...core.dtypes import F32
from ...core.scalars import Scalar
from ...formula import Value, power, sqrt, total, where
from ...formula.folds import greatest, least
from ...steps import LateScalar, Step, View, fill, mapping
from ..arguments import TensorArgument
from ..checks import require_dimension, require_like
from ..declaration import operator
from ..slices import Slices


class Order(NamedTuple):
    """The order of a norm, as the last arguments of `norm`."""

    special: float | None  # p, if it has a formula of its own
    p: LateScalar

    @classmethod
    def of(cls, p: LateScalar) -> "Order":
        return cls((p := p.to(F32)).decide(special_order), p)


def special_order(p: float) -> float | None:
    return p if p in (0, 1, 2, math.inf, -math.inf) else None


def norm(x: Value, special: float | None, p: Value) -> Value:
    if special is None:
        return power(total(power(abs(x), p)), 1 / p)
    if math.isinf(special):
        return greatest(abs(x)) if special > 0 else least(abs(x))
    if special == 2:
        return sqrt(total(x * x))
    return total(abs(x) if special else where(x == 0, 0, x.like(1)))


def norms_of(slices: Slices, out: View, order: Order, origin: View | None = None) -> list[Step]:
    """Plans the norms of the slices, or of their differences from `origin`."""
    if not slices.length:
        return [fill(out, Scalar(F32, 0))]
    return (
        slices.reduce(_distance, [out], origin, *order) if origin else slices.reduce(norm, [out], *order, compute=F32)
    )


def _distance(x: Value, origin: Value, special: float | None, p: Value) -> Value:
    return norm(x - origin, special, p)


@operator(
    "Norm",
    "const aclTensor *self, const aclScalar *pScalar, const aclIntArray *dim, bool keepdim, aclTensor *out",
)
def p_norm(self: TensorArgument, p: LateScalar, dims: Sequence[int], keeps: bool, out: TensorArgument) -> list[Step]:
    """The p-norm over some dimensions; over all, if none is named.

    The powers are summed in f32 and are not rescaled, so a 2-norm above 1.8e19 is inf. As on an A2, f64 and integers
    are computed in f32 too. The norm of no elements is 0, for every p.
    """
    slices = Slices.over(self, "dim", dims, keeps)
    return norms_of(slices, slices.results(out, exactly=True), Order.of(p))


@operator(
    "LinalgVectorNorm",
    "const aclTensor *self, const aclScalar *ord, const aclIntArray *dims, bool keepDims, const aclDataType dtype, "
    "aclTensor *out",
)
def vector_norm(
    self: TensorArgument, p: LateScalar, dims: Sequence[int], keeps: bool, code: int, out: TensorArgument
) -> list[Step]:
    """The p-norm over some dimensions, in `dtype`.

    See aclnnNorm.
    """
    out.suggest(dtypes.from_code(code))
    slices = Slices.over(self, "dims", dims, keeps)
    return norms_of(slices, slices.results(out, exactly=True), Order.of(p))


@operator(
    "Renorm",
    "const aclTensor *self, const aclScalar *p, int64_t dim, const aclScalar *maxNorm, aclTensor *out",
    inplace="aclTensor *selfRef, const aclScalar *p, int64_t dim, const aclScalar *maxNorm",
)
def renorm(self: TensorArgument, p: LateScalar, dim: int, limit: LateScalar, out: TensorArgument) -> list[Step]:
    """self, with each part at an index of a dimension scaled down until its p-norm is at most maxNorm.

    See aclnnNorm.
    """
    require_like(self, out)
    dim = require_dimension("dim", dim, self)
    slices = Slices(self.view, [other for other in range(len(self.shape)) if other != dim])
    arguments = (limit.to(F32), *Order.of(p))
    factors = slices.scratch()
    steps = [*slices.reduce(shrinkage, [factors], *arguments), mapping(Value.__mul__, out.view, self.view, factors)]
    return steps if self.size else []


def shrinkage(x: Value, limit: Value, special: float | None, p: Value) -> Value:
    length = norm(x, special, p)
    return where(length > limit, limit / length, 1)
