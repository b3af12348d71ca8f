"""Makes Sort steps, and defines the order in which they put elements."""

from typing import NamedTuple

from ..core.dtypes import BF16, BOOL, F16, F32, F64, I64, U32, U64, DType
from ..core.layout import loop_axes
from ..formula import Value, where
from .building import copy, dense_input
from .kinds import Sort, Step
from .views import View

MOST_SORTED = 2**30  # elements in a row

_INFINITY_BITS = {F16: 0x7C00, BF16: 0x7F80, F32: 0x7F80 << 16, F64: 0x7FF0 << 48}


class KeyMasks(NamedTuple):
    """What `key_of` must know of a dtype and a direction. As arguments, they let one kernel serve a width."""

    sign: int  # the sign bit, if there is one
    float_sign: int  # the sign bit, if the other bits are a magnitude
    infinity: int  # all magnitudes above this one are equal and last: NaNs, or the bytes that mean true
    flip: int  # all bits, for a descending order

    @classmethod
    def of(cls, dtype: DType, descending: bool = False) -> "KeyMasks":
        ones, top = 2 ** (8 * dtype.itemsize) - 1, 2 ** (8 * dtype.itemsize - 1)
        if dtype in _INFINITY_BITS:
            return cls(top, top, _INFINITY_BITS[dtype], ones * descending)
        return cls(top * dtype.is_signed, 0, 0 if dtype is BOOL else ones, ones * descending)


def key_dtype(element: DType) -> DType:
    return U64 if element.itemsize == U64.itemsize else U32


def key_of(bits: Value, sign: Value, float_sign: Value, infinity: Value, flip: Value) -> Value:
    """An unsigned integer that orders as the element with these bits does, with -0.0 level with 0.0."""
    key = where(bits & float_sign != 0, 0 - bits, bits ^ sign)
    return (where(bits & ~float_sign > infinity, ~bits.like(0), key) ^ flip).cast(key_dtype(bits.dtype))


def sort(
    x: View,
    values: View | None,
    positions: View,
    *,
    descending: bool = False,
    rank: int | View = 0,
    key_bits: int | None = None,
) -> list[Step]:
    """A stable sort along the last dimension, of which the outputs take as much as their rows hold.

    Rows of one element may take it from another `rank` than 0, or each from its own, given as dense int64s. With
    `key_bits`, x must hold non-negative integers of at most so many bits.
    """
    if not positions.layout.size:
        return []
    (*outer, length), wanted = x.shape, positions.shape[-1]
    count, steps = x.layout.size // length, list[Step]()
    axes = loop_axes(
        tuple(outer), [x.layout.strides[:-1], View.ordinals(tuple(outer)).layout.strides], leader=1, if_none=0
    )
    if len(axes) > 1 or (length > 1 and x.layout.strides[-1] != 1):
        x, steps = dense_input(x)
        pitch = length
    else:
        pitch = axes[0].strides[0]
    rows = View(x.buffer, x.layout._replace(shape=(count, length), strides=(pitch, 1)))

    outs, afterwards = [], []
    for out, dtype in ((positions, I64), (values, x.dtype)):
        if out and (out.dtype is not dtype or not out.layout.is_row_major):
            outs.append(View.scratch(dtype, out.shape))
            afterwards.append(copy(out, outs[-1]))
        elif out:
            outs.append(out)
    assert wanted == 1 or rank == 0
    step = Sort(
        outs=tuple(out.reshaped(count, wanted) for out in outs),
        inputs=(rows, rank.reshaped(count)) if isinstance(rank, View) else (rows,),
        key_bits=key_bits or 8 * x.dtype.itemsize,
        descending=descending,
        rank=0 if isinstance(rank, View) else rank,
    )
    return [*steps, step, *afterwards]
