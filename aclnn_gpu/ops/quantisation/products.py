"""Products of two quantised matrices, and turning their integer sums back into numbers."""

from collections.abc import Callable, Sequence

from ...core import dtypes
from ...core.dtypes import BF16, F16, F32, I8, I32
from ...core.layout import Shape, broadcast_shape
from ...core.status import declined, invalid
from ...formula import Value
from ...steps import Matmul, Step, View, mapping, matmul
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import found_in_tiling, require_exact_dtype, require_exact_shape
from ..declaration import operator
from ..formulas import with_bias
from ..optional import MaybeTensor
from ..pointwise.activation import exact_gelu, gelu
from .blockwise import BlockTerms, require_blocks, sum_of_blocks
from .levels import PER_WORD, has_dense_columns, loosened
from .parameters import PACKED, requantised, scale_in

_MOST_DENSE_ELEMENTS = 65535
_X = "const aclTensor *x1, const aclTensor *x2"
_SCALE = "const aclTensor *scale, const aclTensor *offset"
_BIAS = "const aclTensor *bias, bool transposeX1, bool transposeX2"
_SCALED = f"{_X}, const aclTensor *x1Scale, const aclTensor *x2Scale"
_GENERAL = (
    f"{_SCALED}, const aclTensor *yScale, const aclTensor *x1Offset, const aclTensor *x2Offset, "
    f"const aclTensor *yOffset, {_BIAS}, int64_t groupSize"
)
_FUSED = (
    f"{_SCALED}, const aclTensor *yScaleOptional, const aclTensor *x1OffsetOptional, "
    "const aclTensor *x2OffsetOptional, const aclTensor *yOffsetOptional, const aclTensor *biasOptional, "
    "const aclTensor *x3Optional, const char *fusedOpType, int64_t groupSizeOptional, aclTensor *out"
)
_EXTRAS = "yScale x1Offset x2Offset yOffset bias"


@operator(
    "QuantMatmulV4",
    f"{_X}, {_SCALE}, const aclTensor *pertokenScaleOptional, {_BIAS}, const aclTensor *out",
    optional="offset bias",
)
def quant_matmul(
    left: TensorArgument,
    right: TensorArgument,
    scale: TensorArgument,
    offset: MaybeTensor,
    row_scale: MaybeTensor,
    bias: MaybeTensor,
    turns_left: bool,
    turns_right: bool,
    out: TensorArgument,
    activation: Callable[[Value], Value] | None = None,
) -> list[Step]:
    """x1 @ x2, for numbers of 8 or 4 bits, times a scale for each column and perhaps one for each row.

    The integer sums are exact, and so is the addition of an i32 `bias`. The dimension that is summed over may have at
    most 65,535 elements.

    For an i8 `out`, `offset` is rounded to an integer. A `scale` that aclnnTransQuantParamV2 has packed may hold an
    offset too, and torch_npu passes both. In that case only `offset` is added.
    """
    steps: list[Step] = []
    _require_short_lines(left, right, row_scale)
    a, b, shape = _require_factors(left, right, turns_left, turns_right, steps)
    *batch, m, n = shape
    is_half = scale.dtype in PACKED or (bias and bias.dtype is F16)
    out.suggest(I8 if offset else F16 if is_half else BF16)
    target = with_unit_dimensions(require_exact_shape(out, shape, *[(m, 1, n)] * (not batch)), shape)
    scales, offsets = (each and require_exact_shape(each, (n,), (1,)) for each in (scale, offset))
    row_scales = row_scale and require_exact_shape(row_scale, (m,)).repeated(1)
    biases = bias and require_exact_shape(bias, (n,), *[(*batch, 1, n)] * (len(batch) == 1))
    if out.dtype is I32:  # CANN then ignores the scale
        return [*steps, matmul(with_bias, target, a, b, biases)]
    if out.dtype is I8:
        return [*steps, matmul(requantised_sums, target, a, b, scales, biases, offsets)]
    return [*steps, matmul(restored, target, a, b, scales, row_scales, biases, activation)]


@operator("QuantMatmulV3", f"{_X}, {_SCALE}, {_BIAS}, const aclTensor *out", optional="offset bias")
def quant_matmul_v3(
    left: TensorArgument,
    right: TensorArgument,
    scale: TensorArgument,
    offset: MaybeTensor,
    bias: MaybeTensor,
    turns_left: bool,
    turns_right: bool,
    out: TensorArgument,
) -> list[Step]:
    """QuantMatmulV4 with no scales for the rows.

    See aclnnQuantMatmulV4.
    """
    return quant_matmul(left, right, scale, offset, None, bias, turns_left, turns_right, out)


@operator("QuantMatmulV5", f"{_GENERAL}, aclTensor *out", optional=f"x1Scale {_EXTRAS}")
@operator("QuantMatmulWeightNz", f"{_GENERAL}, aclTensor *out", optional=f"x1Scale {_EXTRAS}")
def quant_matmul_v5(
    left: TensorArgument,
    right: TensorArgument,
    row_scale: MaybeTensor,
    scale: TensorArgument,
    _out_scale: MaybeTensor,
    _row_offset: MaybeTensor,
    offset: MaybeTensor,
    out_offset: MaybeTensor,
    bias: MaybeTensor,
    turns_left: bool,
    turns_right: bool,
    group: int,
    out: TensorArgument,
) -> list[Step]:
    """QuantMatmulV4, where x2 alone may have 4 bits, and blocks of the depth may have scales of their own.

    If only `x2` has 4 bits, the result is ((x1 - 8) @ (x2 * x2Scale) + yOffset) * x1Scale, as on a card. To make up for
    the 8, `yOffset` must be 8 times the column sums of x2 * x2Scale.

    The depth is the dimension that is summed over. If blocks of it have scales of their own, each block costs a
    separate product. See aclnnQuantMatmulV4 for the rest.
    """
    with found_in_tiling():
        _require_short_lines(left, right, row_scale)
    if not (row_scale and (len(scale.shape) > 1 or (out_offset and out_offset.size))):
        return quant_matmul(left, right, scale, offset, row_scale, bias, turns_left, turns_right, out)
    steps: list[Step] = []
    a, b, shape = _require_factors(left, right, turns_left, turns_right, steps)
    out.suggest(BF16)
    target = require_exact_shape(out, shape)
    terms = BlockTerms(row_scale, scale, offset, out_offset, bias)
    return steps + require_blocks(target, a, b, terms, turns_right, group)


@operator("FusedQuantMatmul", _FUSED)
@operator("FusedQuantMatmulWeightNz", _FUSED)
def fused_quant_matmul(
    left: TensorArgument,
    right: TensorArgument,
    row_scale: TensorArgument,
    scale: TensorArgument,
    _out_scale: MaybeTensor,
    _row_offset: MaybeTensor,
    _offset: MaybeTensor,
    _out_offset: MaybeTensor,
    bias: MaybeTensor,
    _other: MaybeTensor,
    form: str,
    _group: int,
    out: TensorArgument,
) -> list[Step]:
    """GELU of QuantMatmulV4, in the form "gelu_erf" or "gelu_tanh".

    See aclnnQuantMatmulV4.
    """
    activation = exact_gelu if form == "gelu_erf" else gelu
    return quant_matmul(left, right, scale, None, row_scale, bias, False, False, out, activation)


@operator(
    "QuantMatmulReduceSumWeightNz",
    f"{_GENERAL}, const aclIntArray *dims, bool keepDims, aclTensor *out",
    family="quant_matmul_reduce_sum",
    optional=_EXTRAS,
)
def summed_quant_matmul(
    left: TensorArgument,
    right: TensorArgument,
    row_scale: TensorArgument,
    scale: TensorArgument,
    _out_scale: MaybeTensor,
    _row_offset: MaybeTensor,
    _offset: MaybeTensor,
    _out_offset: MaybeTensor,
    _bias: MaybeTensor,
    _turns_left: bool,
    _turns_right: bool,
    _group: int,
    _dims: Sequence[int],
    _keeps: bool,
    out: TensorArgument,
) -> list[Step]:
    """The sum of a batch of products of i8, each with a scale for each row, times a scale for each column."""
    (batch, m, k), n = left.shape, right.shape[2]
    require_exact_shape(right, (batch, k, n))
    rows, columns = require_exact_shape(row_scale, (batch, m)).repeated(2), require_exact_shape(scale, (n,))
    out.suggest(BF16)
    return sum_of_blocks(require_exact_shape(out, (m, n)), left.view, right.view, rows, columns)


@operator(
    "DequantBias",
    "const aclTensor *x, const aclTensor *weightScale, const aclTensor *activateScaleOptional, "
    "const aclTensor *biasOptional, int64_t outputDtype, const aclTensor *out",
)
def dequant_bias(
    sums: TensorArgument,
    scale: TensorArgument,
    row_scale: MaybeTensor,
    bias: MaybeTensor,
    code: int,
    out: TensorArgument,
) -> list[Step]:
    """What QuantMatmulV4 does with its sums."""
    require_exact_dtype(dtypes.from_code(code), out)
    m, n = sums.shape
    with found_in_tiling():
        scales, row_scales, biases = (
            require_exact_shape(each, (size,)) if each and (each.size or each is scale) else None
            for each, size in ((scale, n), (row_scale, m), (bias, n))
        )
        target = require_exact_shape(out, (m, n))
    return [mapping(restored, target, sums.view, scales, row_scales and row_scales.repeated(1), biases)]


def _require_short_lines(left: TensorArgument, right: TensorArgument, row_scale: MaybeTensor) -> None:
    for tensor in () if row_scale and left.dtype is I8 else (left, right):
        length = tensor.shape[-2 if has_dense_columns(tensor) else -1] * (PER_WORD if tensor.dtype is I32 else 1)
        if length > _MOST_DENSE_ELEMENTS:
            raise invalid(
                f"{tensor.name} has shape {list(tensor.shape)}; it may have {_MOST_DENSE_ELEMENTS} numbers along its "
                "dense dimension, unless the factors are of 8 bits and there is a scale for each row"
            )


def _require_factors(
    left: TensorArgument, right: TensorArgument, turns_left: bool, turns_right: bool, steps: list[Step]
) -> tuple[View, View, Shape]:
    """The factors as i8, and the shape of their product. Any steps that must come first go to `steps`."""
    a, b = loosened(left, steps), loosened(right, steps)
    a, b = a.transposed() if turns_left else a, b.transposed() if turns_right else b
    batch, shapes = broadcast_shape(a.shape[:-2], b.shape[:-2]), f"{list(a.shape)} and {list(b.shape)}"
    if batch is None or a.shape[-1] != b.shape[-2]:
        raise invalid(
            f"x1 and x2 stand for shapes {shapes}; their batches must broadcast, and the columns of the first must "
            "be as many as the rows of the second"
        )
    if a.shape[-1] > Matmul.MOST_QUANTISED_DEPTH:
        raise declined(
            f"x1 and x2 stand for shapes {shapes}; aclnn-gpu sums at most {Matmul.MOST_QUANTISED_DEPTH} products"
        )
    return a, b, (*batch, a.shape[-2], b.shape[-1])


def restored(
    sums: Value,
    scale: Value,
    row_scale: Value | None,
    bias: Value | None,
    activation: Callable[[Value], Value] | None = None,
) -> Value:
    """The sums, scaled and with their bias. An integer bias comes before the scales, and a floating one after."""
    if bias is not None and not bias.is_floating:
        sums, bias = sums + bias, None
    x = sums.cast(F32) * (scale if scale.is_floating else scale_in(scale))
    x = x if row_scale is None else x * row_scale
    x = x if bias is None else x + bias
    return activation(x) if activation else x


def requantised_sums(sums: Value, scale: Value, bias: Value | None, offset: Value | None) -> Value:
    return requantised(with_bias(sums, bias).cast(F32), scale, offset)
