"""Matrix products."""

from ...core.dtypes import F16, F32, Category, DType
from ...core.layout import Shape, broadcast_shape, broadcasts_into
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value, where
from ...steps import LateScalar, Step, View, dense_input, matmul
from ...steps.building import identity
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import (
    require_dtypes,
    require_numeric,
    require_promotion,
    require_rank,
    require_shape,
)
from ..declaration import operator
from ..math_types import require_math_type
from ..support import BUT_310B, FLOATS

_SUPPORT = FLOATS.on(*BUT_310B)
_END = "aclTensor *out, int8_t cubeMathType"
_PRODUCT = f"const aclTensor *self, const aclTensor *mat2, {_END}"
_SCALES = "const aclScalar *beta, const aclScalar *alpha"


@operator("Mm", _PRODUCT, _SUPPORT, weight="mat2")
def mm(self: TensorArgument, other: TensorArgument, out: TensorArgument, math_type: int) -> list[Step]:
    """The product of two matrices."""
    return _Factors(self, other, out, math_type, ranks=(2, 2)).plain()


@operator("BatchMatMul", _PRODUCT, _SUPPORT, family="batch_matmul", weight="mat2")
@operator("BatchMatMulWeightNz", _PRODUCT, _SUPPORT, family="batch_matmul", weight="mat2")
def batch_matmul(self: TensorArgument, other: TensorArgument, out: TensorArgument, math_type: int) -> list[Step]:
    """The products of two batches of matrices, of which either may have just one."""
    return _Factors(self, other, out, math_type, ranks=(3, 3)).plain()


@operator("Mv", f"const aclTensor *self, const aclTensor *vec, {_END}", _SUPPORT)
def mv(self: TensorArgument, vector: TensorArgument, out: TensorArgument, math_type: int) -> list[Step]:
    """A matrix times a vector."""
    return _Factors(self, vector, out, math_type, ranks=(2, 1)).plain()


@operator("Matmul", _PRODUCT, _SUPPORT, weight="mat2")
@operator("MatmulWeightNz", _PRODUCT, _SUPPORT, family="matmul", weight="mat2")
def any_product(self: TensorArgument, other: TensorArgument, out: TensorArgument, math_type: int) -> list[Step]:
    """The product of vectors, matrices, or batches that broadcast."""
    for factor in (self, other):
        require_rank(factor, *range(1, 7))
    return _Factors(self, other, out, math_type).plain()


def _declare_blend(
    name: str, factors: str, rank: int, summary: str, self_ref: str = "const aclTensor *selfRef"
) -> None:
    def plan(
        self: TensorArgument,
        left: TensorArgument,
        right: TensorArgument,
        beta: LateScalar,
        alpha: LateScalar,
        out: TensorArgument,
        math_type: int,
    ) -> list[Step]:
        product = _Factors(left, right, out, math_type, ranks=(rank, rank))
        if name == "Addbmm":
            product.sum_over_batch()
        return product.blended(self, beta, alpha)

    plan.__doc__ = f"beta * self + alpha * {summary}."
    terms = f"const aclTensor *{factors}1, const aclTensor *{factors}2, {_SCALES}"
    parameters = f"const aclTensor *self, {terms}, {_END}"
    twin = f"{self_ref}, {terms}, int8_t cubeMathType"
    operator(name, parameters, _SUPPORT, inplace=twin, weight=f"{factors}2")(plan)
    if name == "Addmm":
        operator("AddmmWeightNz", parameters, _SUPPORT, family="addmm", weight="mat2")(plan)


_declare_blend("Addmm", "mat", 2, "(mat1 @ mat2)")
_declare_blend("Baddbmm", "batch", 3, "(batch1 @ batch2)")
_declare_blend("Addbmm", "batch", 3, "the sum of the products in batch1 @ batch2", "aclTensor *selfRef")


@operator(
    "Gemm",
    f"const aclTensor *A, const aclTensor *B, const aclTensor *C, float alpha, float beta, "
    f"int64_t transA, int64_t transB, {_END}",
    _SUPPORT,
    weight="B",
)
def gemm(
    a: TensorArgument,
    b: TensorArgument,
    c: TensorArgument,
    alpha: LateScalar,
    beta: LateScalar,
    turns_a: int,
    turns_b: int,
    out: TensorArgument,
    math_type: int,
) -> list[Step]:
    """alpha * (A @ B) + beta * C, where A and B may first be transposed."""
    return _Factors(a, b, out, math_type, ranks=(2, 2), turns=(turns_a, turns_b)).blended(c, beta, alpha)


class _Factors:
    """Two factors that fit each other, as matrices."""

    def __init__(
        self,
        left: TensorArgument,
        right: TensorArgument,
        out: TensorArgument,
        math_type: int,
        ranks: tuple[int, ...] = (),
        turns: tuple[int, int] = (0, 0),
    ) -> None:
        require_dtypes(_SUPPORT.here, left, right)
        out.suggest(common := require_promotion(left, right.name, right.dtype))
        require_dtypes(_SUPPORT.here, out)
        rounded = require_math_type(math_type, common)
        for factor, rank in zip((left, right), ranks, strict=False):
            require_rank(factor, rank)
        a, b = (
            x.view.transposed() if is_transposed else x.view
            for x, is_transposed in zip((left, right), turns, strict=True)
        )
        self._out, self._shape = out, shape_of_product(left, right, a.shape, b.shape)
        self._steps: list[Step] = []
        if rounded is not common:
            a, b = (x if x.dtype is F16 else self._dense(x, F16) for x in (a, b))
        self._left, self._right = a if len(a.shape) > 1 else a.repeated(0), b if len(b.shape) > 1 else b.repeated(1)

    def _dense(self, view: View, dtype: DType | None = None) -> View:
        dense, steps = dense_input(view, dtype)
        self._steps += steps
        return dense

    def sum_over_batch(self) -> None:
        """Makes the batch part of the depth."""
        (batch, m, n), k = self._shape, self._left.shape[2]
        left = self._dense(self._left.broadcast_to((batch, m, k)).permuted([1, 0, 2]))
        right = self._dense(self._right.broadcast_to((batch, k, n)))
        self._left, self._right, self._shape = left.reshaped(m, batch * k), right.reshaped(batch * k, n), (m, n)

    def _target(self) -> View:
        require_shape(self._out, self._shape)
        batch = broadcast_shape(self._left.shape[:-2], self._right.shape[:-2]) or ()
        return with_unit_dimensions(self._out.view, (*batch, self._left.shape[-2], self._right.shape[-1]))

    def plain(self) -> list[Step]:
        return [*self._steps, matmul(identity, self._target(), self._left, self._right)]

    def blended(self, bias: TensorArgument, beta: LateScalar, alpha: LateScalar) -> list[Step]:
        require_dtypes(_SUPPORT.here, bias)
        scales = scales_of(beta, alpha, F32)
        target = self._target()
        require_fits(bias, self._shape)
        return [*self._steps, matmul(blend, target, self._left, self._right, bias.view, *scales)]


def shape_of_product(left: TensorArgument, right: TensorArgument, a: Shape, b: Shape) -> Shape:
    batch = broadcast_shape(a[:-2], b[:-2])
    if batch is None or a[-1] != b[-2:][0]:
        raise invalid(
            f"{left.name} has shape {list(left.shape)} and {right.name} has shape {list(right.shape)}; "
            "the columns of the first must be as many as the rows of the second"
            + (", and their batches must broadcast" if len(a + b) > 4 else "")
        )
    return (*batch, *a[-2:-1], *b[1:][-1:])


def require_fits(bias: TensorArgument, shape: Shape) -> None:
    if not broadcasts_into(bias.shape, shape):
        raise invalid(
            f"{bias.name} has shape {list(bias.shape)}; it must broadcast to that of the product, {list(shape)}"
        )


def scales_of(beta: LateScalar | None, alpha: LateScalar | None, dtype: DType) -> list[LateScalar | Scalar]:
    for name, scalar in (("beta", beta), ("alpha", alpha)):
        if scalar:
            require_numeric(name, scalar)
            if scalar.dtype.category > max(dtype.category, Category.INTEGER):
                rule = "real" if dtype.category is Category.FLOATING else "an integer, as the tensors are"
                raise invalid(f"{name} has dtype {scalar.dtype}; it must be {rule}")
    return [scalar.to(dtype) if scalar else Scalar.of(1, dtype) for scalar in (beta, alpha)]


def blend(product: Value, bias: Value, beta: Value, alpha: Value) -> Value:
    """alpha * product + beta * bias.

    A term whose factor is 0 is ignored, since callers then pass uninitialised memory.
    """
    return where(alpha == 0, 0, alpha * product) + where(beta == 0, 0, beta * bias)
