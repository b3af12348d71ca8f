"""A Map of one input that is dense along the rows to one output that is dense along the columns."""

from aclnn_gpu.core.dtypes import BF16, F16, F32, U16, U32, DType
from aclnn_gpu.formula import minimum
from aclnn_gpu.formula.tracing import Formula

from .code import Code, divide, pieces_in
from .memory import LINE_BYTES, Lanes
from .operands import LoopAxis, at_outer_index, read_operands
from .tiles import transpose

DTYPES = (F32, U32, F16, BF16, U16)
LEAST_SIZE = 16  # of both axes, which is the widest square
UNIT_COLUMNS, UNIT_ROWS = 16, 256  # few enough streams of the input for the processor to follow


def apply_transposed(code: Code, formula: Formula, dtypes: tuple[DType, ...], scalar_dtypes: tuple[DType, ...]) -> None:
    """Goes by squares that are transposed in registers. The last of an axis may overlap the one before."""
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    columns, rows, lanes = LoopAxis(code, (1, None)), LoopAxis(code, (None, 1)), code.lanes_for(F32.itemsize)
    for unit in code.units():
        rest, across = divide(unit, pieces_in(columns.size, UNIT_COLUMNS))
        plane, down = divide(rest, pieces_in(rows.size, UNIT_ROWS))
        corner, top, left = at_outer_index(code, operands, plane), down * UNIT_ROWS, across * UNIT_COLUMNS
        for row in code.range(top, minimum(top + UNIT_ROWS, rows.size), lanes):
            strip = rows.advance(corner, minimum(row, rows.size - lanes))
            for column in code.range(left, minimum(left + UNIT_COLUMNS, columns.size), lanes):
                out, x = columns.advance(strip, minimum(column, columns.size - lanes))
                at, results = Lanes(unit.like(0), lanes), []
                for k in range(lanes):
                    source = x + k * columns.strides[1]
                    source.prefetch(at, 2 * LINE_BYTES)
                    results += [code.spread(result, lanes) for result in formula(source[at], *scalars)]
                for k, vector in enumerate(transpose(code, results)):
                    (out + k * rows.strides[0])[at] = vector
