"""The product of a batch of rows with a layer's weights in bf16, as in serving. Each row has a lane of a vector.

The left matrix is small, so it is the one that is packed. The weights pass through once, as they are stored, and each
pair of them is spread over all lanes.
"""

from aclnn_gpu.core.dtypes import F32, U32
from aclnn_gpu.formula import Value, minimum

from .code import Code
from .memory import Lanes, Pointer
from .product_walk import LEFT, RIGHT, ProductForm, ProductWalk
from .tiles import add_pairs, transpose

LANES = 16
MOST_ROWS = 4 * LANES
UNIT_COLUMNS = 3 * LANES
MOST_LEFT_ELEMENTS = 128 << 10  # with the rows rounded up to whole vectors
DEPTH_MULTIPLE = 2 * LANES  # a line of each column

_TILE_COLUMNS = {1: 12, 2: 12, 3: 8, 4: 6}  # by the vectors of rows. Twelve sums keep the multipliers busy
_UNROLLING = 2


def multiply_row_lanes(code: Code, product: ProductForm, vectors: int) -> None:
    """Both factors are dense in depth. There are at most `vectors * LANES` rows."""
    walk, height, width = ProductWalk(code, product), vectors * LANES, _TILE_COLUMNS[vectors]
    panel = code.array(U32, MOST_LEFT_ELEMENTS // 2)
    by_column, by_row = (code.array(F32, height * UNIT_COLUMNS) for _ in range(2))
    pairs, pitch, packed = walk.depth.size >> 1, walk.columns.strides[RIGHT], code.variable(0)
    for unit in code.units():
        corner, row_count, column_count = walk.locate(unit)
        with code.when(corner[LEFT].address != packed.value):
            packed.value = corner[LEFT].address
            for row in code.range(0, row_count, LANES):
                rows = [x.viewed(U32) for x in walk.left_rows(corner[LEFT], row, LANES, row_count)]
                for at in code.whole_vectors(0, pairs, LANES):
                    _store_transposed(code, panel + at.start * height + row, height, [x[at] for x in rows])
        for first in code.range(0, column_count, width):
            columns = [corner[RIGHT] + minimum(first + k, column_count - 1) * pitch for k in range(width)]
            tile = _tile(code, panel, vectors, columns, pairs, pairs.like(width) * pitch)
            for k, total in enumerate(tile):
                by_column[Lanes(first * height + k * LANES, LANES)] = total
        for row in code.range(0, row_count, LANES):
            for first in code.range(0, column_count, LANES):
                square = [by_column[Lanes((first + k) * height + row, LANES)] for k in range(LANES)]
                _store_transposed(code, by_row + row * UNIT_COLUMNS + first, UNIT_COLUMNS, square)
        walk.finish(corner, by_row, UNIT_COLUMNS, row_count, column_count)


def _store_transposed(code: Code, target: Pointer, pitch: int, square: list[Value]) -> None:
    for k, vector in enumerate(transpose(code, square)):
        target[Lanes(code.begin.like(k * pitch), LANES)] = vector


def _tile(code: Code, panel: Pointer, vectors: int, columns: list[Pointer], pairs: Value, ahead: Value) -> list[Value]:
    """Each column's sums in turn. Meanwhile this asks for the columns that are `ahead` elements further on."""
    tile = [[code.variable(code.constant(0, F32), LANES) for _ in range(vectors)] for _ in columns]
    for line in code.range(0, pairs, LANES):
        for column in columns:
            (column + ahead).viewed(U32).prefetch(Lanes(line, 1), 0)
        for first in code.range(line, line + LANES, _UNROLLING):
            for pair in (first + k for k in range(_UNROLLING)):
                lefts = [panel[Lanes((pair * vectors + k) * LANES, LANES)] for k in range(vectors)]
                for column, totals in zip(columns, tile, strict=True):
                    weights = code.spread(column.viewed(U32)[pair], LANES)
                    for left, total in zip(lefts, totals, strict=True):
                        total.value = add_pairs(left, weights, total.value)
    return [total.value for totals in tile for total in totals]
