"""The matrix product: on tensor cores for 16-bit floats, and with no bit dropped for f32."""

import triton
import triton.language as tl

from .elements import load_all, store
from .integers import divide

GROUP = tl.constexpr(8)  # rows of tiles that run together, and so share their columns in the cache


@triton.jit
def multiply(
    pointers: tl.tuple,
    scalars: tl.tuple,
    sizes: tl.tuple,
    per_batch: tl.tuple,
    strides: tl.tuple,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TILE: tl.tuple,
) -> None:
    """The operands are the output, the two factors and the formula's other inputs, each with three strides.

    `sizes` and TILE are the rows, the columns and the depth.
    """
    batch, tile = divide(tl.program_id(0).to(sizes[0].dtype), per_batch)
    per_group = GROUP * tl.cdiv(sizes[1], TILE[1])
    top = tile // per_group * GROUP
    height = tl.minimum(tl.cdiv(sizes[0], TILE[0]) - top, GROUP)
    row = ((top + tile % per_group % height) * TILE[0] + tl.arange(0, TILE[0]))[:, None]
    column = (tile % per_group // height * TILE[1] + tl.arange(0, TILE[1]))[None, :]

    product = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for first in range(0, sizes[2], TILE[2]):
        across, down = first + tl.arange(0, TILE[2])[None, :], first + tl.arange(0, TILE[2])[:, None]
        left = pointers[1] + _offsets(strides[1], batch, row, across)
        right = pointers[2] + _offsets(strides[2], batch, down, column)
        a = tl.load(left, (row < sizes[0]) & (across < sizes[2]), other=0)
        b = tl.load(right, (down < sizes[2]) & (column < sizes[1]), other=0)
        product = tl.dot(a, b, product, input_precision="ieee")

    offsets, inside = [_offsets(own, batch, row, column) for own in strides], (row < sizes[0]) & (column < sizes[1])
    results = FORMULA(*((product,) + load_all(pointers, offsets, inside, DTYPES, 3) + scalars))  # noqa: RUF005
    store(pointers[0], offsets[0], results[0], inside, DTYPES[0])


@triton.jit
def _offsets(strides: tl.tuple, batch: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    return batch * strides[0] + row * strides[1] + column * strides[2]
