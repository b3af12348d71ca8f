"""Products for groups of rows or of depths. A plain product's kernel is printed inline, and given each block."""

from aclnn_gpu.core.dtypes import I64
from aclnn_gpu.formula import Value, clamp, minimum
from aclnn_gpu.steps import GroupedMatmul

from .code import Code, divide, pieces_in
from .loops import BodyKernel
from .memory import Pointer


def multiply_groups(
    code: Code, body: BodyKernel, places: tuple[int, int, int], operands: int, are_ends: bool, is_of_depth: bool
) -> None:
    """A unit of work is some columns of one group. `body` multiplies a block in one unit of its own.

    Its first arguments are the operands' addresses, and it has the rows, the columns and the depth at `places`.
    The arguments are the list with its stride and length, the first group, the status, the three sizes, a block's
    rows and columns, the body's arguments, and each operand's bytes along groups, rows, columns and depth.
    """
    group_list, (stride, entries, first), status = code.pointer(I64), code.integers(3), code.pointer(I64)
    m, n, k, height, width = code.integers(5)
    given, pitches = code.unread, code.unread + body.argument_count
    bounds, is_good = _read_groups(code, group_list, stride, entries, k if is_of_depth else m, status, are_ends)
    current = code.array(I64, body.argument_count)
    for position in code.range(0, body.argument_count):
        current[position] = given[position]
    with code.when(is_good):
        for unit in code.units():
            group, across = divide(unit, pieces_in(n, width))
            own, column, zero = (bounds[first + group], bounds[first + group + 1]), across * width, unit.like(0)
            (top, bottom), (start, end) = ((zero, m), own) if is_of_depth else (own, (zero, k))
            for row in code.range(top, bottom, height):
                for operand in range(operands):
                    steps = (x * pitches[4 * operand + axis] for axis, x in enumerate((group, row, column, start)))
                    current[operand] = sum(steps, given[operand])
                sizes = minimum(bottom - row, height), minimum(n - column, width), end - start
                for place, size in zip(places, sizes, strict=True):
                    current[place] = size
                code.begin, code.end, code.unread = zero, unit.like(1), current
                body.function(code, *body.parameters)


def _read_groups(
    code: Code, group_list: Pointer, stride: Value, entries: Value, size: Value, status: Pointer, are_ends: bool
) -> tuple[Pointer, Value]:
    """0 and each group's end, and whether all lie in order within `size`. The first bad one is reported."""
    bounds, fault = code.array(I64, GroupedMatmul.MOST_GROUPS + 1), code.variable(0)
    bounds[0] = size.like(0)
    for entry in code.range(0, entries):
        start, value = bounds[entry], group_list[entry * stride]
        bounds[entry + 1] = end = value if are_ends else start + value  # which wraps only to below the start
        with code.when((fault.value == 0) & ((end < start) | (end > size))):
            reported = clamp(value, -GroupedMatmul.LARGEST_REPORTED, GroupedMatmul.LARGEST_REPORTED)
            status[0] = fault.value = (reported << GroupedMatmul.ENTRY_BITS) + entry + 1
    return bounds, fault.value == 0
