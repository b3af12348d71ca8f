"""The matrix product."""

from aclnn_gpu.core.dtypes import BF16, F32, U32, DType
from aclnn_gpu.formula import minimum
from aclnn_gpu.formula.tracing import Formula

from .code import Code, divide, pieces_in
from .factors import scales_among, widener
from .operands import LoopAxis, Strides, at_outer_index, read_operands
from .tiles import TILE_ROWS, clear, multiply_tile, pack, panel_columns

MOST_ROWS = 86 * TILE_ROWS  # of a unit, which all share its packing
UNIT_COLUMNS = 64  # in one panel or several, which share each read of the left matrix
_DEPTH = 512  # of a panel. A unit's panels and sums take 256 KiB of stack


def multiply(
    code: Code,
    formula: Formula,
    dtypes: tuple[DType, ...],
    scalar_dtypes: tuple[DType, ...],
    column_strides: Strides,
    scale_count: int,
    is_dense_in_depth: bool,
) -> None:
    """The operands are the output, the left matrix, the right one and its scales, and the formula's other inputs.

    The left is dense in depth, and f32 unless both are bf16 that go in pairs. A unit of work is some columns of
    some rows. Own arguments: how many, and the reciprocal for `widener`. Axes: columns, rows, depth and the outer ones.
    """
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    (height, reciprocal), unknown = code.integers(2), (None,) * len(dtypes)
    columns, rows = LoopAxis(code, column_strides), LoopAxis(code, unknown)
    depth = LoopAxis(code, (0, 1, 1 if is_dense_in_depth else None, *unknown[3:]))
    width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
    packed, per_word = (U32, 2) if dtypes[1] is BF16 else (F32, 1)
    panels, sums = code.array(packed, _DEPTH * UNIT_COLUMNS), code.array(F32, MOST_ROWS * UNIT_COLUMNS)
    for unit in code.units():
        rest, across = divide(unit, pieces_in(columns.size, UNIT_COLUMNS))
        plane, down = divide(rest, pieces_in(rows.size, height))
        corner = rows.advance(at_outer_index(code, operands, plane), down * height)
        corner = columns.advance(corner, across * UNIT_COLUMNS)
        row_count = minimum(height, rows.size - down * height)
        column_count = minimum(columns.size - across * UNIT_COLUMNS, UNIT_COLUMNS)
        clear(code, sums, pieces_in(row_count, TILE_ROWS) * (TILE_ROWS * UNIT_COLUMNS))
        for start in code.range(0, depth.size, _DEPTH * per_word):
            count = minimum((depth.size - start).quotient(per_word), _DEPTH)
            for column in code.range(0, column_count, width):
                own = columns.advance(corner, column)
                widen = widener(scales_among(own, scale_count, columns, depth), reciprocal, start)
                right, breadth = depth.advance(own, start)[2].by(columns.strides[2]), column_count - column
                pack(code, panels + column * count, right, depth.strides[2], minimum(breadth, width), count, widen)
            left = depth.advance(corner, start)[1]
            for row in code.range(0, row_count, TILE_ROWS):
                # Past the end, the last row is taken again.
                lefts = [left + minimum(row + k, row_count - 1) * rows.strides[1] for k in range(TILE_ROWS)]
                for column in code.range(0, column_count, width):
                    tile, panel = sums + (row * UNIT_COLUMNS + column), panels + column * count
                    multiply_tile(code, tile, UNIT_COLUMNS, [x.viewed(packed) for x in lefts], panel, count)
        for row in code.range(0, row_count):
            out, _, _, *inputs = columns.along(rows.advance(corner, row))
            for at in code.vectors(column_count, lanes):
                (out[at],) = formula((sums + row * UNIT_COLUMNS)[at], *(x[at] for x in inputs[scale_count:]), *scalars)
