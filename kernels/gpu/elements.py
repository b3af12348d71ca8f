"""Loading and storing elements of any dtype. Dtypes go by their short names, and a complex value is a pair."""

import triton
import triton.language as tl


@triton.jit
def load(pointer: tl.tensor, offsets: tl.tensor, mask: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """`pointer` is to u8 for bool and bit, u64 for c64 and f64 for c128, and a number for index. `mask` may be None.

    For a table, this gives what `look_up` takes.
    """
    if DTYPE == "table":
        value = _table(pointer, offsets, mask)
    elif DTYPE == "index":
        value = pointer + offsets.to(tl.int64)
    elif DTYPE == "c128":
        if mask is not None:
            mask = mask[:, :, None]
        value = tl.split(tl.load(pointer + 2 * offsets[:, :, None] + tl.arange(0, 2), mask))
    elif DTYPE == "c64":
        both = tl.load(pointer + offsets, mask)
        value = (
            both.to(tl.uint32).to(tl.float32, bitcast=True),
            (both >> 32).to(tl.uint32).to(tl.float32, bitcast=True),
        )
    elif DTYPE == "bit":
        value = (tl.load(pointer + offsets // 8, mask).to(tl.int32) >> (offsets & 7).to(tl.int32)) & 1
    else:
        value = tl.load(pointer + offsets, mask)
    return value


@triton.jit
def load_all(pointers: tl.tuple, offsets: tl.tuple, mask: tl.tensor, DTYPES: tl.tuple, FIRST: tl.constexpr) -> tl.tuple:
    """The operands from FIRST on. Those that go unused cost nothing."""
    values = ()
    for k in tl.static_range(FIRST, len(pointers)):
        values += (load(pointers[k], offsets[k], mask, DTYPES[k]),)  # type: ignore[assignment]
    return values


@triton.jit
def _table(pointer: tl.tensor, offsets: tl.tensor, mask: tl.tensor) -> tl.tuple:
    return pointer, offsets, tl.full((), 1, tl.int1) if mask is None else mask


@triton.jit
def look_up(table: tl.tuple, offset: tl.tensor, is_inside: tl.tensor) -> tl.tensor:
    pointer, offsets, mask = table
    return tl.load(pointer + (offsets + offset), mask & is_inside)


@triton.jit
def store(pointer: tl.tensor, offsets: tl.tensor, value: tl.tensor, mask: tl.tensor, DTYPE: tl.constexpr) -> None:
    if DTYPE == "c128":
        if mask is not None:
            mask = mask[:, :, None]
        pairs = tl.join(tl.broadcast_to(value[0], offsets.shape), tl.broadcast_to(value[1], offsets.shape))
        tl.store(pointer + 2 * offsets[:, :, None] + tl.arange(0, 2), pairs, mask)
    elif DTYPE == "c64":
        real, imag = value[0].to(tl.uint32, bitcast=True), value[1].to(tl.uint32, bitcast=True)
        tl.store(pointer + offsets, imag.to(tl.uint64) << 32 | real.to(tl.uint64), mask)
    else:
        tl.store(pointer + offsets, value.to(pointer.dtype.element_ty), mask)


@triton.jit
def report(status: tl.tensor, faults: tl.tensor) -> None:
    """Stores any fault that is not 0. Triton's own store would first move them between threads."""
    tl.inline_asm_elementwise(
        "{ .reg .pred bad; setp.ne.s64 bad, $2, 0; @bad st.global.b64 [$1], $2; mov.b32 $0, 0; }",
        "=r,l,l",
        [status.to(tl.int64), faults],
        tl.int32,
        is_pure=False,
        pack=1,
    )
