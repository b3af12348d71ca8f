"""Matrix products."""

from ..core.dtypes import F16, F32, Category
from ..core.layout import broadcast_shape, broadcasts_into
from ..core.status import invalid
from ..formula import Value, where
from ..steps import Step, View, Word, dense_input, matmul
from ..steps.building import identity
from .arguments import TensorArgument
from .checks import (
    require_dtypes,
    require_numeric,
    require_promotion,
    require_public_format,
    require_rank,
    require_shape,
)
from .declaration import operator
from .support import BUT_310B, FLOATS

_SUPPORT = FLOATS.on(*BUT_310B)
_MATH_TYPES = dict(
    enumerate(
        ["FP16FP32_KEEP_DTYPE", "KEEP_DTYPE", "ALLOW_FP32_DOWN_PRECISION", "USE_FP16", "USE_HF32", "USE_FP32_ADD"], -1
    )
)
_PRODUCT = "const aclTensor *self, const aclTensor *mat2, aclTensor *out, int8_t cubeMathType"
_TERMS = "const aclTensor *mat1, const aclTensor *mat2, const aclScalar *beta, const aclScalar *alpha"


@operator("Mm", _PRODUCT, _SUPPORT)
def mm(self: TensorArgument, other: TensorArgument, out: TensorArgument, math_type: int) -> list[Step]:
    """The product of two matrices."""
    views, steps = _factors(self, other, out, math_type, rank=2)
    return [*steps, matmul(identity, *views)]


@operator("BatchMatMul", _PRODUCT, _SUPPORT, family="batch_matmul")
def batch_matmul(self: TensorArgument, other: TensorArgument, out: TensorArgument, math_type: int) -> list[Step]:
    """The products of two batches of matrices, of which either may have just one."""
    views, steps = _factors(self, other, out, math_type, rank=3)
    return [*steps, matmul(identity, *views)]


@operator(
    "Addmm",
    f"const aclTensor *self, {_TERMS}, aclTensor *out, int8_t cubeMathType",
    _SUPPORT,
    inplace=f"const aclTensor *selfRef, {_TERMS}, int8_t cubeMathType",
)
def addmm(
    self: TensorArgument,
    left: TensorArgument,
    right: TensorArgument,
    beta: Word,
    alpha: Word,
    out: TensorArgument,
    math_type: int,
) -> list[Step]:
    """beta * self + alpha * (mat1 @ mat2)."""
    require_dtypes(_SUPPORT.here, self)
    for name, scalar in (("beta", beta), ("alpha", alpha)):
        require_numeric(name, scalar)
        if scalar.dtype.category is Category.COMPLEX:
            raise invalid(f"{name} has dtype {scalar.dtype}; it must be real")
    views, steps = _factors(left, right, out, math_type, rank=2)
    if not broadcasts_into(self.shape, shape := views[0].shape[1:]):
        raise invalid(
            f"{self.name} has shape {list(self.shape)}; it must broadcast to that of the product, {list(shape)}"
        )
    return [*steps, matmul(_blend, *views, self.view, beta.to(F32), alpha.to(F32))]


def _blend(product: Value, bias: Value, beta: Value, alpha: Value) -> Value:
    """A term whose factor is 0 is ignored, since callers then pass uninitialised memory."""
    return where(alpha == 0, 0, alpha * product) + where(beta == 0, 0, beta * bias)


def _factors(
    left: TensorArgument, right: TensorArgument, out: TensorArgument, math_type: int, rank: int
) -> tuple[tuple[View, View, View], list[Step]]:
    """The output and the two factors, as batches of one dtype, and the steps that convert them."""
    require_dtypes(_SUPPORT.here, left, right)
    require_public_format(left, out)
    out.suggest(common := require_promotion(left, right.name, right.dtype))
    require_dtypes(_SUPPORT.here, out)
    if math_type not in _MATH_TYPES:
        choices = ", ".join(f"{code} ({name})" for code, name in _MATH_TYPES.items())
        raise invalid(f"cubeMathType is {math_type}; it must be one of {choices}")
    require_rank(left, rank)
    require_rank(right, rank)
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    if batch is None or left.shape[-1] != right.shape[-2]:
        raise invalid(
            f"{left.name} has shape {list(left.shape)} and {right.name} has shape {list(right.shape)}; "
            "the columns of the first must be as many as the rows of the second"
            + ", and their batches must broadcast"
            * (rank > 2)
        )
    require_shape(out, (*batch, left.shape[-2], right.shape[-1]))
    if _MATH_TYPES[math_type] == "USE_FP16" and common is F32:
        common = F16
    (a, for_a), (b, for_b) = ((x.view, []) if x.dtype is common else dense_input(x.view, common) for x in (left, right))
    target, a, b = (view if rank > 2 else view.repeated(0) for view in (out.view, a, b))
    return (target, a, b), for_a + for_b
