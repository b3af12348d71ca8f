"""Fused steps around a transformer's attention: splitting into heads, products for each head, and modulation."""

import math

from ...core.dtypes import F16, F32, I8
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value
from ...steps import Step, dense_input, mapping, matmul
from ...steps.building import identity
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_dtypes, require_like, require_rank, require_result, require_same_dtype, require_shape
from ..declaration import operator
from ..math_types import require_math_type
from ..quantisation.parameters import PACKED, requantised
from ..support import A2_ON, FLOATS

_SUPPORT = FLOATS.on(*A2_ON)


@operator(
    "TransformBiasRescaleQkv",
    "const aclTensor *qkv, const aclTensor *qkvBias, int64_t numHeads, "
    "const aclTensor *qOut, const aclTensor *kOut, const aclTensor *vOut",
    _SUPPORT,
)
def split_heads(x: TensorArgument, bias: TensorArgument, heads: int, *outs: TensorArgument) -> list[Step]:
    """qkv + bias, as queries, keys and values for each head. The queries are divided by the root of their length."""
    require_dtypes(_SUPPORT.here, x)
    require_rank(x, 3)
    batch, tokens, width = x.shape
    if heads < 1 or not width or width % (3 * heads):
        raise invalid(f"numHeads is {heads}; it must be positive, and divide a third of the width of qkv, {width}")
    parts = (3, heads, depth := width // (3 * heads))
    source, shifts = x.view.unflattened(2, parts), require_result(bias, x, (width,)).unflattened(0, parts)
    targets = [require_result(out, x, (batch, heads, tokens, depth)).permuted([0, 2, 1, 3]) for out in outs]
    terms = [view for k in range(3) for view in (source.selected(2, k), shifts.selected(0, k))]
    return [mapping(_biased_heads, targets, Scalar.of(1 / math.sqrt(depth), F32), *terms)]


def _biased_heads(scale: Value, *terms: Value) -> list[Value]:
    query, key, value = (x + bias for x, bias in zip(terms[::2], terms[1::2], strict=True))
    return [query * scale, key, value]


@operator(
    "TransposeBatchMatMul",
    "const aclTensor *x1, const aclTensor *x2, const aclTensor *bias, const aclTensor *scale, "
    "const aclIntArray *permX1, const aclIntArray *permX2, const aclIntArray *permY, int8_t cubeMathType, "
    "const int32_t batchSplitFactor, aclTensor *out",
    _SUPPORT,
    optional="bias scale",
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
        out.suggest(I8)
        require_dtypes([I8], out)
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


@operator(
    "Modulate",
    "const aclTensor *self, const aclTensor *scaleOptional, const aclTensor *shiftOptional, aclTensor *out",
    _SUPPORT,
)
def modulate(
    self: TensorArgument, scale: TensorArgument | None, shift: TensorArgument | None, out: TensorArgument
) -> list[Step]:
    """self * (1 + scale) + shift, which are the same for all of a sequence's tokens."""
    require_dtypes(_SUPPORT.here, self)
    require_rank(self, 3)
    require_like(self, out)
    batch, _, width = self.shape
    for tensor in filter(None, (scale, shift)):
        require_result(tensor, self, (batch, 1, width) if len(tensor.shape) == 3 else (batch, width))
    terms = [tensor and with_unit_dimensions(tensor.view, (batch, 1, width)) for tensor in (scale, shift)]
    return [mapping(_modulated, out.view, self.view, *terms)]


def _modulated(x: Value, scale: Value | None, shift: Value | None) -> Value:
    x = x if scale is None else x * (1 + scale)
    return x if shift is None else x + shift
