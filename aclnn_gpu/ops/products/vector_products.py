"""Products with vectors, which take more dtypes than those of matrices."""

from ...core.dtypes import I8, I32, U8, DType, widened
from ...formula import Numeric, Value, where
from ...steps import LateScalar, Step, View, mapping, reduction
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import (
    require_castable,
    require_dtypes,
    require_promotion,
    require_rank,
    require_same_dtype,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..formulas import sum_of_products
from ..math_types import require_math_type
from ..support import FLOATS, REAL, STANDARD, Support
from .matmul import blend, require_fits, scales_of, shape_of_product

_OF_DOT = Support((U8, I8, I32, *FLOATS.dtypes))
_VECTORS = "const aclTensor *vec1, const aclTensor *vec2, const aclScalar *betaOptional, const aclScalar *alphaOptional"


@operator(
    "Addmv",
    "const aclTensor *self, const aclTensor *mat, const aclTensor *vec, "
    "const aclScalar *alpha, const aclScalar *beta, aclTensor *out, int8_t cubeMathType",
    REAL,
)
def addmv(
    self: TensorArgument,
    matrix: TensorArgument,
    vector: TensorArgument,
    alpha: LateScalar,
    beta: LateScalar,
    out: TensorArgument,
    math_type: int,
) -> list[Step]:
    """beta * self + alpha * (mat @ vec)."""
    compute = _common_dtype(REAL, out, self, matrix, vector)
    require_math_type(math_type, compute)
    require_rank(matrix, 2)
    require_rank(vector, 1)
    require_shape(out, shape := shape_of_product(matrix, vector, matrix.shape, vector.shape))
    require_fits(self, shape)
    target, bias = with_unit_dimensions(out.view, (*shape, 1)), self.view.broadcast_to(shape).repeated(1)
    scales = scales_of(beta, alpha, compute)
    return [reduction(_blend_dot, target, [1], matrix.view, vector.view, bias, *scales, compute=compute)]


def _blend_dot(a: Value, b: Value, bias: Value, beta: Value, alpha: Value) -> Value:
    return blend(sum_of_products(a, b), bias, beta, alpha)


@operator("Dot", "const aclTensor *self, const aclTensor *tensor, aclTensor *out", _OF_DOT)
def dot(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The sum of the products of two vectors' elements."""
    require_dtypes(_OF_DOT.here, self)
    require_same_dtype(other, self)
    require_same_dtype(out, self)
    require_rank(self, 1)
    require_same_shape(other, self)
    require_shape(out, ())
    return [reduction(sum_of_products, with_unit_dimensions(out.view, (1,)), [0], self.view, other.view)]


@operator("Ger", "const aclTensor *self, const aclTensor *vec2, aclTensor *out", STANDARD)
def ger(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The outer product of two vectors."""
    compute, factors = _common_dtype(STANDARD, out, self, other), _outer_factors(self, other, out)
    return [mapping(_times, out.view, *factors, compute=compute)]


def _times(a: Numeric, b: Numeric) -> Numeric:
    return a * b


@operator("Addr", f"const aclTensor *self, {_VECTORS}, aclTensor *out", REAL, inplace=f"aclTensor *selfRef, {_VECTORS}")
def addr(
    self: TensorArgument,
    left: TensorArgument,
    right: TensorArgument,
    beta: LateScalar | None,
    alpha: LateScalar | None,
    out: TensorArgument,
) -> list[Step]:
    """beta * self + alpha * the outer product of two vectors."""
    compute, factors = _common_dtype(REAL, out, self, left, right), _outer_factors(left, right, out)
    require_fits(self, out.shape)
    return [mapping(_blend_outer, out.view, *factors, self.view, *scales_of(beta, alpha, compute), compute=compute)]


def _blend_outer(a: Value, b: Value, bias: Value, beta: Value, alpha: Value) -> Value:
    return alpha * (a * b) + where(beta == 0, 0, beta * bias)


def _outer_factors(left: TensorArgument, right: TensorArgument, out: TensorArgument) -> tuple[View, View]:
    require_rank(left, 1)
    require_rank(right, 1)
    require_shape(out, left.shape + right.shape)
    return left.view.repeated(1), right.view


def _common_dtype(support: Support, out: TensorArgument, *tensors: TensorArgument) -> DType:
    """The dtype in which the tensors meet, and in which to compute."""
    require_dtypes(support.here, *tensors)
    common = tensors[0].dtype
    for tensor in tensors:
        common = require_promotion(tensor, "the rest", common)
    out.suggest(common)
    require_dtypes(support.here, out)
    require_castable("the common type of the inputs", common, out)
    return widened(common)
