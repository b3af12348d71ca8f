"""The product of a few rows with a matrix that is dense in depth, which passes through once, as it is stored."""

import operator

from aclnn_gpu.core.dtypes import F32, INT4, DType
from aclnn_gpu.formula import minimum
from aclnn_gpu.formula.tracing import Formula

from .code import Code, divide, pieces_in
from .dots import WidenedRow, float_dots
from .factors import scales_among
from .operands import LoopAxis, Strides, at_outer_index, read_operands

MOST_ROWS = 4
UNIT_COLUMNS = 32


def multiply_few_rows(
    code: Code,
    formula: Formula,
    dtypes: tuple[DType, ...],
    scalar_dtypes: tuple[DType, ...],
    column_strides: Strides,
    scale_count: int,
    depth_strides: Strides,
    height: int,
    scales_sums: bool,
) -> None:
    """Takes the arguments of `matmul.multiply`, but the left may have any dtype. It has at most `height` rows.

    Columns go one at a time: neighbours that are read together come from memory at less than half the speed.
    """
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    (_, reciprocal), unknown = code.integers(2), (None,) * len(dtypes)
    columns, rows, depth = LoopAxis(code, column_strides), LoopAxis(code, unknown), LoopAxis(code, depth_strides)
    sums = code.array(F32, height * UNIT_COLUMNS)
    only_row = WidenedRow(code, operands[1], depth.size, dtypes[2] is INT4) if scales_sums else None
    for unit in code.units():
        plane, across = divide(unit, pieces_in(columns.size, UNIT_COLUMNS))
        corner = columns.advance(at_outer_index(code, operands, plane), across * UNIT_COLUMNS)
        count = minimum(columns.size - across * UNIT_COLUMNS, UNIT_COLUMNS)
        # Past the end, the last row is taken again.
        lefts = [corner[1] + minimum(rows.size - 1, k) * rows.strides[1] for k in range(height)]
        for column in code.range(0, count):
            pointers = columns.advance(corner, column)
            right, scales = pointers[2], scales_among(pointers, scale_count, columns, depth)
            if only_row:
                totals = [only_row.dot(right, *scales)]
            else:
                totals = float_dots(code, lefts, right, depth.size, scales, reciprocal)
            for k, total in enumerate(totals):
                (sums + k * UNIT_COLUMNS)[column] = code.across_lanes(operator.add, total)[0]
        for row in code.range(0, rows.size):
            out, *inputs = columns.along(rows.advance(corner, row))
            for at in code.vectors(count, code.lanes_for(F32.itemsize)):
                others = (x[at] for x in inputs[2 + scale_count :])
                (out[at],) = formula((sums + row * UNIT_COLUMNS)[at], *others, *scalars)
