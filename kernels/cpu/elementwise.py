"""The elementwise engine: one loop nest for every formula, dtype and rank."""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import intrinsic

from aclnn_gpu.core.dtypes import BIT, BOOL, I64, DType, widened

from . import formulas
from .elements import Elements, dtype_of, numba_type
from .primitives import (
    LINE_BYTES,
    WORD,
    Kernel,
    Lowered,
    address_of,
    branchless_select,
    finish_streaming,
    on_stack,
    prefetch,
    stream_line,
    words,
)

STAGING_BYTES = 256
PREFETCH_BYTES = 4096


def apply_formula(
    formula: str,
    dtypes: tuple[DType, ...],
    compute: tuple[DType, ...],
    scalars: tuple[DType, ...],
    inner_strides: tuple[int | None, ...],
    bypasses_cache: bool,
) -> Kernel:
    """The operands are the output, an input per entry of `compute`, and perhaps a mask.

    A unit of work is a tile of the two innermost axes. `inner_strides` holds those strides along the
    innermost axis that are known now, as 0 or 1, which is what lets LLVM vectorise. With `bypasses_cache`, an
    output that is not also an input is written in whole lines, which then need not be read first.

    Arguments: the scalars, two words each; the operands' addresses; the tile's width and height and the number of outer
    axes; then for each axis its size and the operands' strides in bytes.
    """
    operands = len(dtypes)
    addresses_at = 16 * len(scalars)
    axis_bytes = 8 * (1 + operands)
    batch = STAGING_BYTES // dtypes[0].itemsize
    looks_ahead = inner_strides[0] == 1 and operands > 1 + len(compute)  # it pays only for masked outputs
    visit = _visitor(getattr(formulas, formula), dtypes, compute, scalars, inner_strides)

    def kernel(begin: int, end: int, arguments: int) -> None:
        width, height, outer_axes = words(arguments + addresses_at + 8 * operands, 3)
        axes = arguments + addresses_at + 8 * operands + 24
        (columns,), column_strides = words(axes, 1), words(axes + 8, operands)
        (rows,), row_strides = words(axes + axis_bytes, 1), words(axes + axis_bytes + 8, operands)
        across, down = (columns + width - 1) // width, (rows + height - 1) // height
        staging = address_of(on_stack(STAGING_BYTES, np.uint8))
        for unit in range(begin, end):
            rest = unit // across
            column, row = (unit - rest * across) * width, rest % down * height
            rest //= down
            corner = _advance(words(arguments + addresses_at, operands), column_strides, column)
            for axis in range(2, 2 + outer_axes):
                (size,) = words(axes + axis * axis_bytes, 1)
                corner = _advance(corner, words(axes + axis * axis_bytes + 8, operands), rest % size)
                rest //= size
            for y in range(row, min(row + height, rows)):
                starts = _advance(corner, row_strides, y)
                count, done = min(width, columns - column), 0
                if bypasses_cache and starts[0] % LINE_BYTES == 0 and starts[0] not in starts[1:]:
                    while done + batch <= count:
                        at = _advance(starts, column_strides, done)
                        for x in range(batch):
                            visit(tuple_setitem(at, 0, staging), column_strides, x, arguments)
                        for line in range(0, STAGING_BYTES, LINE_BYTES):
                            stream_line(at[0] + line, staging + line)
                        done += batch
                if looks_ahead:
                    while done + 4 * batch <= count:
                        at = _advance(starts, column_strides, done)
                        for line in range(0, 4 * STAGING_BYTES, LINE_BYTES):
                            prefetch(at[0] + PREFETCH_BYTES + line)
                        for x in range(4 * batch):
                            visit(at, column_strides, x, arguments)
                        done += 4 * batch
                for x in range(done, count):
                    visit(starts, column_strides, x, arguments)
        if bypasses_cache:
            finish_streaming()

    return kernel


@intrinsic
def _advance(typing: Any, addresses: Any, strides: Any, steps: Any) -> Lowered:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts, distances = (cgutils.unpack_tuple(builder, values) for values in arguments[:2])
        moved = [builder.add(a, builder.mul(d, arguments[2])) for a, d in zip(starts, distances, strict=True)]
        return context.make_tuple(builder, addresses, moved)

    return addresses(addresses, strides, types.int64), generate


def _visitor(
    formula: Any,
    dtypes: tuple[DType, ...],
    compute: tuple[DType, ...],
    scalars: tuple[DType, ...],
    inner_strides: tuple[int | None, ...],
) -> Any:
    """An intrinsic that computes the element at `x` of the rows that begin at `starts`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        starts, strides = (cgutils.unpack_tuple(builder, values) for values in arguments[:2])
        x, scalars_address = arguments[2:]
        elements = Elements(context, builder)
        places = [
            (builder.add(start, builder.mul(stride, x)), WORD(0), dtype)
            if known is None
            else (start, builder.mul(x, WORD(known)), dtype)
            for start, stride, known, dtype in zip(starts, strides, inner_strides, dtypes, strict=True)
        ]
        # No store changes what a later element loads: the plan stages any input that overlaps the output
        # other than exactly. Unless told so, LLVM runs in-place calls through its scalar loop.
        scope = _alias_scope(builder.module)

        values = []
        for k, wanted in enumerate(compute, start=1):
            if wanted is BIT:  # its "address" has advanced by a byte for each bit
                base = elements.load(scalars_address, WORD(2 * len(scalars) + k), I64, noalias=scope)
                position = builder.sub(builder.add(*places[k][:2]), base)
                values.append(elements.load_bit(base, position, noalias=scope))
            else:
                value = elements.convert(elements.load(*places[k], noalias=scope), dtypes[k], wanted)
                values.append(elements.convert(value, wanted, widened(wanted)))
        for k, dtype in enumerate(scalars):
            values.append(elements.load(builder.add(scalars_address, WORD(16 * k)), WORD(0), dtype, noalias=scope))
        function = context.typing_context.resolve_value_type(formula)
        call = function.get_call_type(
            context.typing_context, tuple(map(numba_type, (*map(widened, compute), *scalars))), {}
        )
        result = context.get_function(function, call)(builder, values)
        result = elements.convert(result, dtype_of(call.return_type), dtypes[0])
        if len(dtypes) > 1 + len(compute):
            is_written = elements.load(*places[-1][:2], BOOL, noalias=scope)
            result = branchless_select(builder, is_written, result, elements.load(*places[0], noalias=scope))
        elements.store(*places[0], result, **{"alias.scope": scope})

    @intrinsic
    def visit(typing: Any, starts: Any, strides: Any, x: Any, scalars_address: Any) -> Lowered:
        return types.void(starts, strides, types.int64, types.int64), generate

    return visit


def _alias_scope(module: Any) -> Any:
    domain = module.add_metadata(["elementwise"])
    return module.add_metadata([module.add_metadata(["output", domain])])
