"""The product of a few rows with a matrix that is dense in depth, which passes through once, as it is stored."""

import operator

from aclnn_gpu.core.dtypes import F32, INT4, U8
from aclnn_gpu.formula import Value, minimum, multiply_add

from .code import Code, pieces_in
from .dots import WidenedRow, float_dots
from .memory import Lanes, Pointer
from .primitives import lanes_of
from .product_walk import LEFT, RIGHT, Product, ProductWalk

MOST_ROWS = 4
UNIT_COLUMNS = 48
MOST_TILED_ROWS = 32
_TILE_COLUMNS = 3  # with `MOST_ROWS` rows, the sums and the factors fill sixteen registers


def multiply_few_rows(code: Code, product: Product, height: int, scales_sums: bool) -> None:
    """The left may have any dtype, and has at most `height` rows. The right may be quantised.

    Columns go one at a time: neighbours that are read together come from memory at less than half the speed.
    """
    walk, sums = ProductWalk(code, product), code.array(F32, height * UNIT_COLUMNS)
    has_nibbles = product.dtypes[RIGHT] is INT4
    only_row = WidenedRow(code, walk.operands[LEFT], walk.depth.size, has_nibbles) if scales_sums else None
    for unit in code.units():
        corner, row_count, column_count = walk.locate(unit)
        lefts = walk.left_rows(corner[LEFT], 0, height, row_count)
        for column in code.range(0, column_count):
            pointers = walk.columns.advance(corner, column)
            right, scales = pointers[RIGHT], walk.scales(pointers)
            if only_row:
                totals = [only_row.dot(right, *scales)]
            else:
                totals = float_dots(code, lefts, right, walk.depth.size, scales, walk.reciprocal)
            for k, total in enumerate(totals):
                (sums + k * UNIT_COLUMNS)[column] = code.across_lanes(operator.add, total)[0]
        walk.finish(corner, sums, UNIT_COLUMNS, row_count, column_count)


def multiply_by_dots(code: Code, product: Product) -> None:
    """Tiles of dot products, for at most `MOST_TILED_ROWS` rows of f32. The depth is whole vectors.

    The tiles of three columns share the prefetching of the next three, as one run of addresses.
    """
    pitch, lanes = UNIT_COLUMNS + 1, code.lanes_for(F32.itemsize)  # a tile stores four sums to a row
    walk, sums = ProductWalk(code, product), code.array(F32, MOST_TILED_ROWS * pitch)
    depth, right_pitch = walk.depth.size, walk.columns.strides[RIGHT]
    turn_bytes = _TILE_COLUMNS * lanes * product.dtypes[RIGHT].itemsize  # that a turn of the inner loop reads
    for unit in code.units():
        corner, row_count, column_count = walk.locate(unit)
        pace = pieces_in(depth.like(turn_bytes), pieces_in(row_count, MOST_ROWS))
        for column in code.range(0, column_count, _TILE_COLUMNS):
            rights = [corner[RIGHT] + minimum(column + k, column_count - 1) * right_pitch for k in range(_TILE_COLUMNS)]
            ahead = code.variable((corner[RIGHT] + (column + _TILE_COLUMNS) * right_pitch).address)
            for row in code.range(0, row_count, MOST_ROWS):
                lefts = walk.left_rows(corner[LEFT], row, MOST_ROWS, row_count)
                tile = [[code.variable(code.constant(0, F32), lanes) for _ in rights] for _ in lefts]
                for start in code.range(0, depth, lanes):
                    Pointer(code, ahead.value, U8).prefetch(Lanes(depth.like(0), turn_bytes), 0)
                    ahead.value += pace
                    weights = [right[Lanes(start, lanes)].cast(F32) for right in rights]
                    for left, totals in zip(lefts, tile, strict=True):
                        x = left[Lanes(start, lanes)]
                        for weight, total in zip(weights, totals, strict=True):
                            total.value = multiply_add(x, weight, total.value)
                for k, totals in enumerate(tile):
                    a, b, c = (total.value for total in totals)
                    (sums + (row + k) * pitch)[Lanes(column, 4)] = _sums_of_four(code, a, b, c, c)
        walk.finish(corner, sums, pitch, row_count, column_count)


def _sums_of_four(code: Code, a: Value, b: Value, c: Value, d: Value) -> Value:
    """The sum of each vector's lanes. Most shuffles stay within four lanes, where they are cheapest."""
    width = lanes_of(a)
    evens = [first + k for first in range(0, width, 4) for k in (0, 2, width, width + 2)]

    def in_pairs(x: Value, y: Value) -> Value:
        return code.shuffle(x, y, evens) + code.shuffle(x, y, [k + 1 for k in evens])

    sums = in_pairs(in_pairs(a, b), in_pairs(c, d))
    while (width := width // 2) >= 4:
        sums = code.shuffle(sums, sums, range(width)) + code.shuffle(sums, sums, range(width, 2 * width))
    return sums
