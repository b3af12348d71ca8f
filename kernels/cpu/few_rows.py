"""The product of a few rows with a matrix that is dense in depth, which passes through once, as it is stored."""

import operator

from aclnn_gpu.core.dtypes import F32, DType
from aclnn_gpu.formula import minimum, multiply_add
from aclnn_gpu.formula.tracing import Formula

from .code import Code, divide, pieces_in
from .factors import widener
from .operands import Axis, Strides, at_outer_index, read_operands

MOST_ROWS = 4
UNIT_COLUMNS = 32


def multiply_few_rows(
    code: Code,
    formula: Formula,
    dtypes: tuple[DType, ...],
    scalar_dtypes: tuple[DType, ...],
    column_strides: Strides,
    scale_count: int,
    height: int,
) -> None:
    """Takes the arguments of `matmul.multiply`, but the left may have any dtype. It has at most `height` rows."""
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    (_, reciprocal), unknown = code.integers(2), (None,) * len(dtypes)
    columns, rows, depth = Axis(code, column_strides), Axis(code, unknown), Axis(code, unknown)
    lanes, together = code.lanes_for(F32.itemsize, 2), max(code.processor.registers // 8 // height, 1)
    sums = code.array(F32, height * UNIT_COLUMNS)
    for unit in code.units():
        plane, across = divide(unit, pieces_in(columns.size, UNIT_COLUMNS))
        corner = columns.advance(at_outer_index(code, operands, plane), across * UNIT_COLUMNS)
        count = minimum(columns.size - across * UNIT_COLUMNS, UNIT_COLUMNS)
        widen = widener(corner[3 : 3 + scale_count], columns, depth, reciprocal)
        # Past the end, the last row or column is taken again.
        lefts = [corner[1] + minimum(rows.size - 1, k) * rows.strides[1] for k in range(height)]
        for first in code.range(0, count, together):
            chosen = [minimum(first + k, count - 1) for k in range(together)]
            totals = [[code.variable(code.constant(0, F32), lanes) for _ in lefts] for _ in chosen]
            for at in code.vectors(depth.size, lanes):
                factors = [left[at].cast(F32) for left in lefts]
                for column, own in zip(chosen, totals, strict=True):
                    right = corner[2] + column * columns.strides[2]
                    right.prefetch(at)
                    weights = at.only(widen(right[at], column, at.start), code.constant(0, F32))
                    for factor, total in zip(factors, own, strict=True):
                        total.value = multiply_add(factor, weights, total.value)
            for k, own in enumerate(totals):
                for row, total in enumerate(own):
                    (sums + row * UNIT_COLUMNS)[first + k] = code.across_lanes(operator.add, total.value)[0]
        for number in code.range(0, rows.size):
            out, *inputs = columns.along(rows.advance(corner, number))
            for at in code.vectors(count, lanes // 2):
                others = (x[at] for x in inputs[2 + scale_count :])
                (out[at],) = formula((sums + number * UNIT_COLUMNS)[at], *others, *scalars)
