"""The matrix product: on tensor cores for 16-bit floats, and with no bit dropped for f32."""

import triton
import triton.language as tl

from .elements import load_all, store
from .factors import dequantise, load_levels
from .integers import divide, offsets_at

GROUP = tl.constexpr(8)  # rows of tiles that run together, and so share their columns in the cache


@triton.jit
def multiply(
    pointers: tl.tuple,
    scalars: tl.tuple,
    sizes: tl.tuple,
    group: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    SCALES: tl.constexpr,
    HAS_NIBBLES: tl.constexpr,
    TILE: tl.tuple,
    divisors: tl.tuple,
    outer_strides: tl.tuple,
) -> None:
    """The operands are the output, the two factors, SCALES of a quantised right one, and the formula's other inputs.

    They have strides along rows and columns. `group` divides a depth into a row of the scales, of which a tile has one.
    `sizes` and TILE are the rows, the columns and the depth. `divisors` are a plane's programs, and the outer axes.
    """
    plane, tile = divide(tl.program_id(0).to(sizes[0].dtype), divisors[0])
    corner = offsets_at(plane, divisors[1:], outer_strides)
    per_group = GROUP * tl.cdiv(sizes[1], TILE[1])
    top = tile // per_group * GROUP
    height = tl.minimum(tl.cdiv(sizes[0], TILE[0]) - top, GROUP)
    row = ((top + tile % per_group % height) * TILE[0] + tl.arange(0, TILE[0]))[:, None]
    column = (tile % per_group // height * TILE[1] + tl.arange(0, TILE[1]))[None, :]

    product = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for first in range(0, sizes[2], TILE[2]):
        across, down = first + tl.arange(0, TILE[2])[None, :], first + tl.arange(0, TILE[2])[:, None]
        left = pointers[1] + _offsets(strides[1], corner[1], row, across)
        right, is_there = _offsets(strides[2], corner[2], down, column), (down < sizes[2]) & (column < sizes[1])
        a = tl.load(left, (row < sizes[0]) & (across < sizes[2]), other=0)
        if SCALES:
            levels, number = load_levels(pointers[2], right, is_there, HAS_NIBBLES), divide(first, group)[0]
            b = dequantise(levels, pointers, strides, number, column, column < sizes[1], SCALES).to(a.dtype)
        else:
            b = tl.load(pointers[2] + right, is_there, other=0)
        if a.dtype != b.dtype:
            a, b = a.to(tl.float32), b.to(tl.float32)
        product = tl.dot(a, b, product, input_precision="ieee")

    inside = (row < sizes[0]) & (column < sizes[1])
    offsets = ()  # type: tl.tuple
    for k in tl.static_range(len(strides)):
        offsets += (_offsets(strides[k], corner[k], row, column),)
    results = FORMULA(*((product,) + load_all(pointers, offsets, inside, DTYPES, 3 + SCALES) + scalars))  # noqa: RUF005
    store(pointers[0], offsets[0], results[0], inside, DTYPES[0])


@triton.jit
def _offsets(strides: tl.tuple, corner: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    return corner + row * strides[0] + column * strides[1]
