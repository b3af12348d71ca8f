"""The matrix product. A panel of the right matrix is packed as f32, and tiles are summed in registers."""

from aclnn_gpu.core.dtypes import F32, DType
from aclnn_gpu.formula import Value, minimum, multiply_add
from aclnn_gpu.formula.tracing import Formula

from .code import Code, divide, pieces_in
from .memory import Lanes, Pointer
from .operands import Axis, Strides, read_operands
from .primitives import Processor

TILE_ROWS = 6
MOST_ROWS = 86 * TILE_ROWS  # of a unit, which all share its packing
_DEPTH = 512  # of a panel. It and the unit's sums take 256 KiB of stack


def panel_columns(processor: Processor) -> int:
    """The tile takes three quarters of the registers."""
    return processor.registers // 8 * processor.register_bytes // F32.itemsize


def multiply(
    code: Code,
    formula: Formula,
    dtypes: tuple[DType, ...],
    scalar_dtypes: tuple[DType, ...],
    column_strides: Strides,
    is_dense_in_depth: bool,
) -> None:
    """The operands are the output, the left matrix in f32, the right one, and the formula's other inputs.

    A unit of work is a panel's columns of some rows. Own argument: how many. Axes: columns, rows, depth and batch.
    """
    operands, scalars = read_operands(code, dtypes, scalar_dtypes)
    (height,), unknown = code.integers(1), (None,) * len(dtypes)
    columns, rows = Axis(code, column_strides), Axis(code, unknown)
    depth, batch = Axis(code, (0, 1, 1 if is_dense_in_depth else None, *unknown[3:])), Axis(code, unknown)
    width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
    panel, sums = code.array(F32, _DEPTH * width), code.array(F32, MOST_ROWS * width)
    for unit in code.units():
        rest, across = divide(unit, pieces_in(columns.size, width))
        plane, down = divide(rest, pieces_in(rows.size, height))
        corner = columns.advance(rows.advance(batch.advance(operands, plane), down * height), across * width)
        row_count, column_count = (
            minimum(height, rows.size - down * height),
            minimum(columns.size - across * width, width),
        )
        _clear(code, sums, pieces_in(row_count, TILE_ROWS) * (TILE_ROWS * width))
        with code.when(column_count < width):  # or subnormal garbage could slow the products down
            _clear(code, panel, minimum(depth.size, _DEPTH) * width)
        for start in code.range(0, depth.size, _DEPTH):
            count, (_, left, right, *_) = minimum(depth.size - start, _DEPTH), depth.advance(corner, start)
            _pack(code, panel, right.by(columns.strides[2]), depth.strides[2], column_count, count)
            for row in code.range(0, row_count, TILE_ROWS):
                # Past the end, the last row is taken again.
                lefts = [left + minimum(row + k, row_count - 1) * rows.strides[1] for k in range(TILE_ROWS)]
                _add_tile(code, sums + row * width, lefts, panel, count)
        for row in code.range(0, row_count):
            out, _, _, *inputs = columns.along(rows.advance(corner, row))
            for at in code.vectors(column_count, lanes):
                (out[at],) = formula((sums + row * width)[at], *(x[at] for x in inputs), *scalars)


def _clear(code: Code, target: Pointer, count: Value) -> None:
    for lanes in code.whole_vectors(0, count, code.lanes_for(F32.itemsize)):
        target[lanes] = 0


def _pack(code: Code, panel: Pointer, right: Pointer, pitch: Value | int, columns: Value, depth: Value) -> None:
    width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
    done: Value | int = 0
    if isinstance(pitch, int):  # dense along the depth, as a layer's weights are
        for column in code.range(0, columns, lanes):
            sources = [(right + minimum(column + k, columns - 1) * right.stride).by(1) for k in range(lanes)]
            for at in code.whole_vectors(0, depth, lanes):
                for k, vector in enumerate(_transpose(code, [source[at].cast(F32) for source in sources])):
                    (panel + (at.start + k) * width)[Lanes(column, lanes)] = vector
        done = depth & -lanes
    for row in code.range(done, depth):
        for at in code.vectors(columns, lanes):
            (panel + row * width)[at.whole] = (right + row * pitch)[at].cast(F32)


def _transpose(code: Code, vectors: list[Value]) -> list[Value]:
    """Each round interleaves the first half of the vectors with the second."""
    size, half = len(vectors), len(vectors) // 2
    zips = [[first + k // 2 + k % 2 * size for k in range(size)] for first in (0, half)]
    for _ in range(half.bit_length()):
        vectors = [code.shuffle(vectors[k], vectors[k + half], choices) for k in range(half) for choices in zips]
    return vectors


def _add_tile(code: Code, sums: Pointer, lefts: list[Pointer], panel: Pointer, depth: Value) -> None:
    width, lanes = panel_columns(code.processor), code.lanes_for(F32.itemsize)
    places = [Lanes(depth.like(first), lanes) for first in range(0, width, lanes)]
    tile = [[code.variable(code.constant(0, F32), lanes) for _ in places] for _ in lefts]
    for k in code.range(0, depth):
        rights = [(panel + k * width)[place] for place in places]
        for left, totals in zip(lefts, tile, strict=True):
            factor = code.spread(left[k], lanes)
            for right, total in zip(rights, totals, strict=True):
                total.value = multiply_add(factor, right, total.value)
    for row, totals in enumerate(tile):
        for place, total in zip(places, totals, strict=True):
            (sums + row * width)[place] += total.value
