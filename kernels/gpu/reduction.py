"""The passes of a reduction."""

import triton
import triton.language as tl

from .elements import convert, load, store
from .integers import divide, program_items


@triton.jit
def fold(
    out: tl.tensor,
    x: tl.tensor,
    count: tl.tensor,
    width: tl.tuple,
    span: tl.tensor,
    FORMULA: tl.constexpr,
    DTYPES: tl.tuple,
    TERMS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`count` results in rows of `width`, from rows of `span`. DTYPES are of the input, the arithmetic and `out`."""
    item = program_items(BLOCK)
    row, column = divide(item, width)
    total = convert(load(x, row * span + column, item < count, DTYPES[0]), DTYPES[1])
    for _ in tl.static_range(1, TERMS):
        column += width[0]
        exists = (item < count) & (column < span)
        term = convert(load(x, row * span + column, exists, DTYPES[0]), DTYPES[1])
        total = tl.where(exists, FORMULA(total, term), total)
    store(out, item, convert(total, DTYPES[2]), item < count, DTYPES[2])
