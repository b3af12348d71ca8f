"""Products with vectors, which take more dtypes than those of matrices."""

from operator import mul

from ...core.dtypes import BF16, F16, F32, DType, promote, promote_with_scalar, widened
from ...formula import Value, where
from ...steps import LateScalar, Step, View, mapping, reduction
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import (
    require_castable,
    require_shape,
)
from ..declaration import operator
from ..formulas import sum_of_products
from .matmul import Factors, blend, require_fits, scales_of, shape_of_product

_VECTORS = "const aclTensor *vec1, const aclTensor *vec2, const aclScalar *betaOptional, const aclScalar *alphaOptional"


@operator(
    "Addmv",
    "const aclTensor *self, const aclTensor *mat, const aclTensor *vec, "
    "const aclScalar *alpha, const aclScalar *beta, aclTensor *out, int8_t cubeMathType",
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
    scalars = [scalar for scalar in (alpha, beta) if scalar.decide(_is_not_one)]
    compute = _common_dtype(out, self, matrix, vector, *scalars)
    if {matrix.dtype, vector.dtype} <= {F16, BF16, F32} and widened(self.dtype) is F32:
        return Factors(matrix, vector, out, math_type).blended(self, beta, alpha)
    require_shape(out, shape := shape_of_product(matrix, vector, matrix.shape, vector.shape))
    require_fits(self, shape)
    target, bias = with_unit_dimensions(out.view, (*shape, 1)), self.view.broadcast_to(shape).repeated(1)
    scales = scales_of(beta, alpha, compute)
    return [reduction(_blend_dot, target, [1], matrix.view, vector.view, bias, *scales, compute=compute)]


def _blend_dot(a: Value, b: Value, bias: Value, beta: Value, alpha: Value) -> Value:
    return blend(sum_of_products(a, b), bias, beta, alpha)


@operator("Dot", "const aclTensor *self, const aclTensor *tensor, aclTensor *out")
def dot(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The sum of the products of two vectors' elements."""
    return [reduction(sum_of_products, with_unit_dimensions(out.view, (1,)), [0], self.view, other.view)]


@operator("Ger", "const aclTensor *self, const aclTensor *vec2, aclTensor *out")
def ger(self: TensorArgument, other: TensorArgument, out: TensorArgument) -> list[Step]:
    """The outer product of two vectors."""
    compute, factors = _common_dtype(out, self, other), _outer_factors(self, other, out)
    return [mapping(mul, out.view, *factors, compute=compute)]


@operator("Addr", f"const aclTensor *self, {_VECTORS}, aclTensor *out", inplace=f"aclTensor *selfRef, {_VECTORS}")
def addr(
    self: TensorArgument,
    left: TensorArgument,
    right: TensorArgument,
    beta: LateScalar | None,
    alpha: LateScalar | None,
    out: TensorArgument,
) -> list[Step]:
    """beta * self + alpha * the outer product of two vectors.

    If `betaOptional` is 0, `self` is ignored, even where it holds NaN. Unlike in the matrix products, an
    `alphaOptional` of 0 does not hide a NaN in the vectors.
    """
    compute = _common_dtype(out, self, left, right, may_narrow=True)
    require_fits(self, shape := left.shape + right.shape)
    out.suggest(shape=shape)
    if 0 in shape:
        return []
    factors = _outer_factors(left, right, out)
    return [mapping(_blend_outer, out.view, *factors, self.view, *scales_of(beta, alpha, compute), compute=compute)]


def _blend_outer(a: Value, b: Value, bias: Value, beta: Value, alpha: Value) -> Value:
    return alpha * (a * b) + where(beta == 0, 0, beta * bias)


def _outer_factors(left: TensorArgument, right: TensorArgument, out: TensorArgument) -> tuple[View, View]:
    require_shape(out, left.shape + right.shape)
    return left.view.repeated(1), right.view


def _is_not_one(scale: complex) -> bool:
    return scale != 1


def _common_dtype(out: TensorArgument, *operands: TensorArgument | LateScalar, may_narrow: bool = False) -> DType:
    """The dtype in which to compute. Unless it `may_narrow`, `out` may not be of a lower category."""
    common = operands[0].dtype
    for operand in operands:
        common = (promote if isinstance(operand, TensorArgument) else promote_with_scalar)(
            common, operand.dtype
        ) or common
    out.suggest(common)
    if not may_narrow:
        require_castable("the common type of the inputs", common, out)
    return widened(common)
