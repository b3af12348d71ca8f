"""A batch of products whose results are laid side by side, as the heads of attention are."""

from ...core.dtypes import F16, I8
from ...core.layout import Shape
from ...core.status import invalid
from ...steps import Step, dense_input, matmul
from ...steps.building import identity
from ..arguments import TensorArgument
from ..checks import (
    require_dtypes,
    require_exact_dtype,
    require_rank,
    require_result,
    require_same_dtype,
    require_shape,
)
from ..declaration import operator
from ..math_types import require_math_type
from ..quantisation.parameters import PACKED, requantised
from ..support import A2_ON, FLOATS

_SUPPORT = FLOATS.on(*A2_ON)


@operator(
    "TransposeBatchMatMul",
    "const aclTensor *x1, const aclTensor *x2, const aclTensor *bias, const aclTensor *scale, "
    "const aclIntArray *permX1, const aclIntArray *permX2, const aclIntArray *permY, int8_t cubeMathType, "
    "const int32_t batchSplitFactor, aclTensor *out",
    _SUPPORT,
    optional="bias scale",
    weight="x2",
)
def multiply_heads(
    left: TensorArgument,
    right: TensorArgument,
    bias: TensorArgument | None,
    scale: TensorArgument | None,
    left_order: Shape,
    right_order: Shape,
    out_order: Shape,
    math_type: int,
    pieces: int,
    out: TensorArgument,
) -> list[Step]:
    """A batch of products, whose rows are laid side by side, and perhaps quantised by packed scales."""
    require_dtypes([F16] if scale else _SUPPORT.here, left)
    require_same_dtype(right, left)
    require_rank(left, 3)
    require_rank(right, 3)
    if bias:
        raise invalid("bias is given; as in CANN, it must be NULL")
    _require_order("permX1", left_order, (0, 1, 2), (1, 0, 2))
    _require_order("permX2", right_order, (0, 1, 2), (0, 2, 1))
    _require_order("permY", out_order, (1, 0, 2))
    a, b, steps = left.view.permuted(left_order), right.view.permuted(right_order), []
    (batch, m, k), n = a.shape, b.shape[2]
    if b.shape[:2] != (batch, k):
        raise invalid(f"x2 stands for shape {list(b.shape)}; to fit x1, that must begin with {batch} and {k}")
    if not 1 <= pieces <= (1 if scale else batch) or batch % pieces:
        raise invalid(f"batchSplitFactor is {pieces}; it must divide the batch, {batch}, and be 1 with a scale")
    if require_math_type(math_type, left.dtype) is not left.dtype:
        (a, first), (b, second) = dense_input(a, F16), dense_input(b, F16)
        steps = first + second
    if scale:
        require_dtypes(PACKED, scale)
        require_rank(scale, 1)
        require_shape(scale, (batch * n,))
        require_exact_dtype(I8, out)
        require_shape(out, (m, 1, batch * n))
        target, scales = out.view.broadcast_to((m, 1, batch * n)).selected(1, 0), scale.view.split(0, batch, n)
        return [matmul(requantised, target.split(1, batch, n).permuted([1, 0, 2]), a, b, scales.repeated(1))]
    if pieces == 1:
        return [*steps, matmul(identity, require_result(out, left, (m, batch, n)).permuted(out_order), a, b)]
    each = batch // pieces
    target = require_result(out, left, (pieces, m, each * n)).split(2, each, n).permuted([0, 2, 1, 3])
    return [*steps, matmul(identity, target, a.split(0, pieces, each), b.split(0, pieces, each))]


def _require_order(name: str, order: Shape, *choices: Shape) -> None:
    if order not in choices:
        raise invalid(f"{name} is {list(order)}; it must be {' or '.join(str(list(choice)) for choice in choices)}")
