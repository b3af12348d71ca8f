"""Quantisation by given scales, and its reverse."""

from collections.abc import Callable

from ...core import dtypes
from ...core.dtypes import F32, I8, I32
from ...core.status import invalid
from ...formula import Value, ceil, clamp, floor, nearest, trunc
from ...formula.complex import convert_real
from ...steps import Step, View, mapping
from ..arguments import TensorArgument
from ..checks import require_dimension, require_exact_dtype, require_exact_shape, require_same_shape
from ..declaration import operator
from .levels import PER_WORD, divided, require_named_levels, require_per_channel, unpacked, words_of

_INPUTS = "const aclTensor *x, const aclTensor *scale, const aclTensor *offset"
_OPTIONS = "bool sqrtMode, const char *roundMode, int32_t dstType"
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round": nearest,
    "floor": floor,
    "ceil": ceil,
    "trunc": trunc,
}


@operator(
    "Quantize",
    "const aclTensor *x, const aclTensor *scales, const aclTensor *zeroPoints, aclDataType dtype, int32_t axis, "
    "aclTensor *out",
    optional="zeroPoints",
)
def quantise(
    x: TensorArgument, scale: TensorArgument, zero: TensorArgument | None, code: int, axis: int, out: TensorArgument
) -> list[Step]:
    """x over scales, plus zeroPoints, rounded and saturated."""
    require_exact_dtype(dtypes.from_code(code), out)
    require_same_shape(out, x)
    dim = 0 if scale.size == 1 else require_dimension("axis", axis, x)
    channels = [tensor and require_per_channel(tensor, x.shape, dim) for tensor in (scale, zero)]
    return [mapping(divided, out.view, x.view, *channels, *out.dtype.limits, compute=F32)]


@operator("AscendQuantV3", f"{_INPUTS}, {_OPTIONS}, int32_t axis, const aclTensor *y", writes="y", optional="offset")
def scale_and_round(
    x: TensorArgument,
    scale: TensorArgument,
    offset: TensorArgument | None,
    scales_twice: bool,
    rounding: str,
    code: int,
    axis: int,
    out: TensorArgument,
) -> list[Step]:
    """x times scale, plus offset, rounded and saturated to 8 bits, or to 4.

    An f32 `x` in FRACTAL_NZ gives numbers of 4 bits, packed eight to an i32, in FRACTAL_NZ. CANN wants a `scale` of 1
    in that case and never reads it, while we apply it.
    """
    if (dim := require_dimension("axis", axis, x)) < len(x.shape) - 2:
        raise invalid(f"axis is {axis}; it must be one of the last two dimensions of x, of shape {list(x.shape)}")
    channels = [tensor and require_per_channel(tensor, x.shape, dim) for tensor in (scale, offset)]
    view, low, high, afterwards = require_named_levels(code, out, x)
    return [mapping(_multiplied, view, x.view, *channels, scales_twice, _ROUNDINGS[rounding], low, high), *afterwards]


@operator("AscendQuant", f"{_INPUTS}, {_OPTIONS}, const aclTensor *y", writes="y", optional="offset")
def scale_and_round_rows(
    x: TensorArgument,
    scale: TensorArgument,
    offset: TensorArgument | None,
    scales_twice: bool,
    rounding: str,
    code: int,
    out: TensorArgument,
) -> list[Step]:
    """AscendQuantV3 along the last dimension.

    See aclnnAscendQuantV3.
    """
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
    require_exact_dtype(dtypes.from_code(code), out)
    shape = x.shape if x.dtype is not I32 else (*x.shape[:-1], PER_WORD * (x.shape or (1,))[-1])
    require_exact_shape(out, shape)
    source, shape = words_of(x), shape or (1,)
    last, count = len(shape) - 1, 1 if source.dtype is I8 else 2 * source.dtype.itemsize
    words = shape[-1] // count
    views = [out.view, *(require_per_channel(tensor, shape, last) if tensor else None for tensor in (scale, offset))]
    target, *channels = [view and view.broadcast_to(shape).split(last, words, count) for view in views]
    assert target
    places = View.positions(target.shape, last + 1) if count > 1 else None
    return [mapping(_restored, target, source.repeated(len(source.shape)), places, *channels, scales_twice)]


def _restored(x: Value, place: Value | None, scale: Value, offset: Value | None, scales_twice: bool) -> Value:
    level = convert_real(x if place is None else unpacked(x, place), F32)
    scaled = (level if offset is None else level + offset) * scale
    return scaled * scale if scales_twice else scaled
