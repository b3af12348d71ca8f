"""Softmax. Arguments: the output, the input, the length of a slice, and the distance between its elements."""

import math

from aclnn_gpu.core.dtypes import F64, DType, widened
from aclnn_gpu.formula import Value, convert, exp, minimum, where

from .code import Code, divide, pieces_in
from .memory import LINE_BYTES, Lanes, Pointer

BLOCK = 1024

_PIECE = 256
_ROOM = 8192  # for powers, on the stack


def along_rows(code: Code, dtype: DType, out_dtype: DType) -> None:
    """A unit of work is a row. Sums are kept in f64 between pieces, so that long rows lose nothing."""
    out, x, (length,), real = code.pointer(out_dtype), code.pointer(dtype), code.integers(1), widened(dtype)
    stack, spare, width = code.array(real, _ROOM), code.array(real, _PIECE), code.lanes_for(real.itemsize)
    for row in code.units():
        source, target, total = x + row * length, out + row * length, code.variable(code.constant(0, F64))
        # The powers of the first `kept` elements are saved. Any others are computed again.
        powers, kept = stack, minimum(length, _ROOM)
        if out_dtype is real:
            powers, kept = Pointer(code, where(length > _ROOM, target.address, stack.address), real), length
        top = code.fold(_larger, code.constant(-math.inf, real), length, lambda at: source[at].cast(real))  # noqa: B023
        for first in code.range(0, length, _PIECE):
            count = minimum(length - first, _PIECE)
            piece = Pointer(code, where(first < kept, (powers + first).address, spare.address), real)
            for lanes in code.vectors(count, width):
                # Memory would otherwise idle through this pass, and the next two would wait for it.
                (source + (length + first)).prefetch(lanes, 0)
                (target + (first + _PIECE)).prefetch(lanes, 0)
                piece[lanes] = _power(source + first, lanes, top)
            total.value += _sum(code, piece, count).cast(F64)
        scale = (1 / total.value).cast(real)
        for lanes in code.vectors(kept, width):
            target[lanes] = convert(powers[lanes] * scale, out_dtype)
        if out_dtype is not real:
            for lanes in code.vectors(length - kept, width):
                (target + kept)[lanes] = convert(_power(source + kept, lanes, top) * scale, out_dtype)


def across_rows(code: Code, dtype: DType, out_dtype: DType) -> None:
    """A unit of work is BLOCK neighbouring slices."""
    out, x, (length, inner), real = code.pointer(out_dtype), code.pointer(dtype), code.integers(2), widened(dtype)
    tops, totals, excesses = (code.array(real, BLOCK) for _ in range(3))
    width = code.lanes_for(real.itemsize)
    for unit in code.units():
        plane, block = divide(unit, pieces_in(inner, BLOCK))
        start, count = plane * length * inner + block * BLOCK, minimum(inner - block * BLOCK, BLOCK)
        rows = (start, start + length * inner, inner)
        for lanes in code.whole_vectors(0, count + (width - 1), width):
            tops[lanes], totals[lanes], excesses[lanes] = -math.inf, 0, 0
        for first in code.range(*rows):
            for lanes in code.vectors(count, width):
                tops[lanes] = _larger(tops[lanes], (x + first)[lanes].cast(real))
        for first in code.range(*rows):
            for lanes in code.vectors(count, width):  # Kahan's sum
                term, before = _power(x + first, lanes, tops[lanes]) - excesses[lanes], totals[lanes]
                totals[lanes], excesses[lanes] = before + term, (before + term - before) - term
        for lanes in code.vectors(count, width):
            totals[lanes] = 1 / totals[lanes]
        for first in code.range(*rows):
            for lanes in code.vectors(count, width):
                (out + first)[lanes] = convert(_power(x + first, lanes, tops[lanes]) * totals[lanes], out_dtype)


def _larger(top: Value, x: Value) -> Value:
    return where(x > top, x, top)


def _power(x: Pointer, lanes: Lanes, top: Value) -> Value:
    return exp(lanes.only(x[lanes].cast(top.dtype) - top, top.like(0)), is_at_most_zero=True)


def _sum(code: Code, terms: Pointer, count: Value) -> Value:
    """Sums by four lines at a time, then by half lines, then one by one: the same order on every processor."""
    line, zero = LINE_BYTES // terms.dtype.itemsize, code.constant(0, terms.dtype)
    lines = [code.variable(zero, line) for _ in range(4)]
    for lanes in code.whole_vectors(0, count, 4 * line):
        for k, partial in enumerate(lines):
            partial.value += terms[Lanes(lanes.start + k * line, line)]
    a, b, c, d = (partial.value for partial in lines)
    total = code.variable(code.across_lanes(Value.__add__, a + b + c + d)[0])
    with code.when(count & 4 * line - 1 >= line // 2):
        halves = code.variable(where(Lanes(count, line // 2).numbers() == 0, total.value, zero))
        for lanes in code.whole_vectors(count & -4 * line, count, line // 2):
            halves.value += terms[lanes]
        (total.value,) = code.across_lanes(Value.__add__, halves.value)
    for position in code.range(count & -(line // 2), count):
        total.value += terms[position]
    return total.value
