"""Quantisation by given scales, and its reverse."""

from collections.abc import Callable

from ...core.dtypes import BF16, F16, F32, I8, I32, U8
from ...core.status import invalid
from ...formula import Value, ceil, clamp, floor, nearest, trunc
from ...formula.complex import convert_real
from ...steps import Step, View, mapping
from ..arguments import TensorArgument
from ..checks import (
    require_dimension,
    require_dtypes,
    require_named_dtype,
    require_rank,
    require_rank_within_limit,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..lists import require_alike
from ..support import A2_AND_310P, FLOATS, Support
from .levels import PER_WORD, require_levels, require_per_channel, unpacked

SUPPORT = FLOATS.on(*A2_AND_310P)
_OF_REVERSE = Support((I8, I32), SUPPORT.products)
_INPUTS = "const aclTensor *x, const aclTensor *scale, const aclTensor *offset"
_OPTIONS = "bool sqrtMode, const char *roundMode, int32_t dstType"
_ROUNDINGS: dict[str | None, Callable[[Value], Value]] = {
    "round": nearest,
    "floor": floor,
    "ceil": ceil,
    "trunc": trunc,
}


def _require_source(x: TensorArgument, scale: TensorArgument) -> None:
    require_dtypes(SUPPORT.here, x)
    require_dtypes(SUPPORT.here if x.dtype is F32 else (x.dtype, F32), scale)
    require_rank(x, *range(1, 9))


@operator(
    "Quantize",
    "const aclTensor *x, const aclTensor *scales, const aclTensor *zeroPoints, aclDataType dtype, int32_t axis, "
    "aclTensor *out",
    SUPPORT,
    optional="zeroPoints",
)
def quantise(
    x: TensorArgument, scale: TensorArgument, zero: TensorArgument | None, code: int, axis: int, out: TensorArgument
) -> list[Step]:
    """x over scales, plus zeroPoints, rounded and saturated."""
    _require_source(x, scale)
    require_named_dtype("dtype", code, out, (I8, U8, I32))
    require_same_shape(out, x)
    if zero:
        require_dtypes((I8, U8, I32, *{BF16} & {x.dtype}), zero)
        require_shape(zero, scale.shape)
    dim = 0 if scale.size == 1 else require_dimension("axis", axis, x)
    channels = [tensor and require_per_channel(tensor, x.shape, dim) for tensor in (scale, zero)]
    return [mapping(_divided, out.view, x.view, *channels, *out.dtype.limits, compute=F32)]


def _divided(x: Value, scale: Value, zero: Value | None, low: int, high: int) -> Value:
    return clamp(nearest(x / scale if zero is None else x / scale + zero), low, high)


@operator(
    "AscendQuantV3", f"{_INPUTS}, {_OPTIONS}, int32_t axis, const aclTensor *y", SUPPORT, writes="y", optional="offset"
)
def scale_and_round(
    x: TensorArgument,
    scale: TensorArgument,
    offset: TensorArgument | None,
    scales_twice: bool,
    rounding: str | None,
    code: int,
    axis: int,
    out: TensorArgument,
) -> list[Step]:
    """x times scale, plus offset, rounded and saturated to 8 bits, or to 4 that are packed in i32."""
    _require_source(x, scale)
    require_named_dtype("dstType", code, out, (I8, I32))
    require_alike(scale, offset)
    if rounding not in _ROUNDINGS:
        raise invalid(f'roundMode is "{rounding}"; it must be one of {", ".join(map(str, _ROUNDINGS))}')
    if (dim := require_dimension("axis", axis, x)) < len(x.shape) - 2:
        raise invalid(f"axis is {axis}; it must be one of the last two dimensions of x, of shape {list(x.shape)}")
    channels = [tensor and require_per_channel(tensor, x.shape, dim) for tensor in (scale, offset)]
    view, low, high, afterwards = require_levels(out, x)
    return [mapping(_multiplied, view, x.view, *channels, scales_twice, _ROUNDINGS[rounding], low, high), *afterwards]


@operator("AscendQuant", f"{_INPUTS}, {_OPTIONS}, const aclTensor *y", SUPPORT, writes="y", optional="offset")
def scale_and_round_rows(
    x: TensorArgument,
    scale: TensorArgument,
    offset: TensorArgument | None,
    scales_twice: bool,
    rounding: str | None,
    code: int,
    out: TensorArgument,
) -> list[Step]:
    """AscendQuantV3 along the last dimension."""
    return scale_and_round(x, scale, offset, scales_twice, rounding, code, -1, out)


def _multiplied(
    x: Value,
    scale: Value,
    offset: Value | None,
    scales_twice: bool,
    rounding: Callable[[Value], Value],
    low: int,
    high: int,
) -> Value:
    scaled = x * scale * scale if scales_twice else x * scale
    return clamp(rounding(scaled if offset is None else scaled + offset), low, high)


@operator(
    "AscendAntiQuant",
    f"{_INPUTS}, int64_t dstType, bool sqrtMode, const aclTensor *y",
    _OF_REVERSE,
    writes="y",
    optional="offset",
)
def dequantise(
    x: TensorArgument,
    scale: TensorArgument,
    offset: TensorArgument | None,
    code: int,
    scales_twice: bool,
    out: TensorArgument,
) -> list[Step]:
    """x plus offset, times scale. An i32 holds eight numbers."""
    require_dtypes(_OF_REVERSE.here, x)
    require_dtypes(SUPPORT.without(F16).here, scale)
    require_named_dtype("dstType", code, out, SUPPORT.without(F32).here)
    require_alike(scale, offset)
    require_rank_within_limit(x)
    *leading, words = x.shape or (1,)
    last, count = len(leading), PER_WORD if x.dtype is I32 else 1
    shape = (*leading, words * count)
    require_shape(out, shape if x.shape or count > 1 else ())
    views = [out.view, *(require_per_channel(tensor, shape, last) if tensor else None for tensor in (scale, offset))]
    target, *channels = [view and view.broadcast_to(shape).split(last, words, count) for view in views]
    assert target
    places = View.positions(target.shape, last + 1) if count > 1 else None
    return [mapping(_restored, target, x.view.repeated(len(x.shape)), places, *channels, scales_twice)]


def _restored(x: Value, place: Value | None, scale: Value, offset: Value | None, scales_twice: bool) -> Value:
    level = convert_real(x if place is None else unpacked(x, place), F32)
    scaled = (level if offset is None else level + offset) * scale
    return scaled * scale if scales_twice else scaled
