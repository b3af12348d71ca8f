"""Products of two quantised matrices, and turning their integer sums back into numbers."""

from ...core.dtypes import BF16, F16, F32, I8, I32
from ...core.layout import Shape, broadcast_shape
from ...core.status import invalid
from ...formula import Value
from ...steps import Matmul, Step, View, mapping, matmul
from ..arguments import TensorArgument
from ..checks import (
    require_dtypes,
    require_named_dtype,
    require_rank,
    require_same_dtype,
    require_shape,
)
from ..declaration import operator
from ..optional import MaybeTensor, present
from ..support import A2_AND_310P, A2_ON, Support
from .levels import PER_WORD, unpacked
from .parameters import PACKED, requantised, scale_in

_FACTORS, _OF_SUMS = Support((I8, I32), A2_AND_310P), Support((I32,), A2_ON)
_X = "const aclTensor *x1, const aclTensor *x2"
_SCALE = "const aclTensor *scale, const aclTensor *offset"
_BIAS = "const aclTensor *bias, bool transposeX1, bool transposeX2"
_GENERAL = (
    f"{_X}, const aclTensor *x1Scale, const aclTensor *x2Scale, const aclTensor *yScale, const aclTensor *x1Offset, "
    f"const aclTensor *x2Offset, const aclTensor *yOffset, {_BIAS}, int64_t groupSize, aclTensor *out"
)
_EXTRAS = "x1Scale yScale x1Offset x2Offset yOffset bias"


@operator(
    "QuantMatmulV4",
    f"{_X}, {_SCALE}, const aclTensor *pertokenScaleOptional, {_BIAS}, const aclTensor *out",
    _FACTORS,
    optional="offset bias",
    weight="x2",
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
) -> list[Step]:
    """x1 @ x2, for numbers of 8 or 4 bits, times a scale for each column and perhaps one for each row."""
    require_dtypes(_FACTORS.here, left)
    require_same_dtype(right, left)
    steps: list[Step] = []
    a, b = _factor(left, turns_left, steps), _factor(right, turns_right, steps)
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    if batch is None or a.shape[-1] != b.shape[-2] or not 0 < a.shape[-1] <= Matmul.MOST_QUANTISED_DEPTH:
        raise invalid(
            f"x1 stands for shape {list(a.shape)} and x2 for {list(b.shape)}; their batches must broadcast, and the "
            f"columns of the first must be as many as the rows of the second, from 1 to {Matmul.MOST_QUANTISED_DEPTH}"
        )
    _require_output_dtype(out, scale, offset, row_scale, bias)
    require_shape(out, shape := (*batch, a.shape[-2], b.shape[-1]))
    scales, row_scales, biases = _scales_and_bias(shape, scale, row_scale, bias)
    offsets = offset and _require_one_of(offset, (1,), shape[-1:])
    if not out.size:
        return []
    if out.dtype is I32:  # CANN then ignores the scale
        return [*steps, matmul(with_bias, out.view, a, b, biases)]
    if out.dtype is I8:
        return [*steps, matmul(requantised_sums, out.view, a, b, scales, biases, offsets)]
    return [*steps, matmul(restored, out.view, a, b, scales, row_scales, biases)]


@operator(
    "QuantMatmulV3", f"{_X}, {_SCALE}, {_BIAS}, const aclTensor *out", _FACTORS, optional="offset bias", weight="x2"
)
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
    """QuantMatmulV4 with no scales for the rows."""
    return quant_matmul(left, right, scale, offset, None, bias, turns_left, turns_right, out)


@operator("QuantMatmulV5", _GENERAL, _FACTORS, optional=_EXTRAS, weight="x2")
@operator("QuantMatmulWeightNz", _GENERAL, _FACTORS, optional=_EXTRAS, weight="x2")
def quant_matmul_v5(
    left: TensorArgument,
    right: TensorArgument,
    row_scale: MaybeTensor,
    scale: TensorArgument,
    out_scale: MaybeTensor,
    row_offset: MaybeTensor,
    offset: MaybeTensor,
    out_offset: MaybeTensor,
    bias: MaybeTensor,
    turns_left: bool,
    turns_right: bool,
    group: int,
    out: TensorArgument,
) -> list[Step]:
    """As QuantMatmulV4. Scales for groups or blocks are refused."""
    for tensor in (out_scale, row_offset, out_offset):
        if tensor and tensor.size:
            raise invalid(f"{tensor.name} has shape {list(tensor.shape)}; it must be NULL, as aclnn-gpu cannot use it")
    if group:
        raise invalid(f"groupSize is {group}; it must be 0, as aclnn-gpu has no scales for groups in this product")
    return quant_matmul(left, right, scale, offset, row_scale, bias, turns_left, turns_right, out)


@operator(
    "DequantBias",
    "const aclTensor *x, const aclTensor *weightScale, const aclTensor *activateScaleOptional, "
    "const aclTensor *biasOptional, int64_t outputDtype, const aclTensor *out",
    _OF_SUMS,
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
    require_dtypes(_OF_SUMS.here, sums)
    require_rank(sums, 2)
    require_dtypes((F32, BF16), scale)
    require_named_dtype("outputDtype", code, out, (F16, BF16))
    require_dtypes((I32, F32, out.dtype), *present(bias))
    require_shape(out, sums.shape)
    return [mapping(restored, out.view, sums.view, *_scales_and_bias(sums.shape, scale, row_scale, bias))]


def _factor(tensor: TensorArgument, is_transposed: bool, steps: list[Step]) -> View:
    """A factor's view as i8. Any steps that must come first go to `steps`."""
    require_rank(tensor, *range(2, 7))
    view, rank = tensor.view, len(tensor.shape)
    if tensor.dtype is I32:
        # torch_npu passes the transpose of a packed weight as a view, and then its columns are the dense ones.
        is_view = view.layout.strides[-2] == 1 and view.layout.strides[-1] != 1
        words, is_transposed = view.transposed() if is_view else view, is_transposed != is_view
        loose = View.scratch(I8, (*words.shape, PER_WORD))
        steps.append(mapping(unpacked, loose, words.repeated(rank), View.positions(loose.shape, rank)))
        view = loose.reshaped(*words.shape[:-1], words.shape[-1] * PER_WORD)
    return view.transposed() if is_transposed else view


def _require_output_dtype(
    out: TensorArgument, scale: TensorArgument, offset: MaybeTensor, row_scale: MaybeTensor, bias: MaybeTensor
) -> None:
    require_dtypes((*PACKED, F32, BF16), scale)
    if row_scale:
        require_dtypes((F32, BF16), scale)
        allowed = (BF16, F16) if scale.dtype is F32 else (BF16,)
    else:
        allowed = (F16, I8) if scale.dtype in PACKED else (BF16, I32)
    out.suggest(I8 if offset else allowed[0])
    if out.dtype not in allowed:
        raise invalid(
            f"out has dtype {out.dtype}; with a {scale.name} of {scale.dtype} and {'' if row_scale else 'no '}scales "
            f"for the rows, it must be {' or '.join(map(str, allowed))}"
        )
    if offset:
        require_dtypes([F32], offset)
        if out.dtype is not I8:
            raise invalid(f"{offset.name} is given, and out has dtype {out.dtype}; it must be NULL unless that is {I8}")
    if bias:
        require_dtypes([I32] if scale.dtype in PACKED or out.dtype is I32 else (I32, F32, out.dtype), bias)


def _scales_and_bias(
    shape: Shape, scale: TensorArgument, row_scale: MaybeTensor, bias: MaybeTensor
) -> list[View | None]:
    *batch, m, n = shape
    require_dtypes([F32], *present(row_scale))
    return [
        _require_one_of(scale, (1,), (n,), (1, n)),
        _require_one_of(row_scale, (m,)).repeated(1) if row_scale else None,
        _require_one_of(bias, (n,), *[(*batch, 1, n)] * (len(batch) == 1)) if bias else None,
    ]


def _require_one_of(tensor: TensorArgument, *shapes: Shape) -> View:
    if tensor.shape not in shapes:
        choices = " or ".join(str(list(shape)) for shape in shapes)
        raise invalid(f"{tensor.name} has shape {list(tensor.shape)}; it must be {choices}")
    return tensor.view


def with_bias(sums: Value, bias: Value | None) -> Value:
    return sums if bias is None else sums + bias


def restored(sums: Value, scale: Value, row_scale: Value | None, bias: Value | None) -> Value:
    """The sums, scaled and with their bias. An integer bias comes before the scales, and a floating one after."""
    if bias is not None and not bias.is_floating:
        sums, bias = sums + bias, None
    x = sums.cast(F32) * (scale if scale.is_floating else scale_in(scale))
    x = x if row_scale is None else x * row_scale
    return x if bias is None else x + bias


def requantised_sums(sums: Value, scale: Value, bias: Value | None, offset: Value | None) -> Value:
    return requantised(with_bias(sums, bias).cast(F32), scale, offset)
