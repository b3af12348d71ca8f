"""Loading, converting and storing elements of any dtype.

Dtypes go by their short names. A complex value is a pair (real, imaginary), and a bool is an int1.
"""

import triton
import triton.language as tl


@triton.constexpr_function
def _part_of(dtype: str) -> str | None:
    return {"c64": "f32", "c128": "f64"}.get(dtype)


@triton.constexpr_function
def _real_type(dtype: str) -> tl.dtype:
    kind = dtype.rstrip("0123456789")
    return tl.dtype({"u": "uint", "i": "int", "f": "fp", "bf": "bf"}[kind] + dtype.removeprefix(kind))


@triton.constexpr_function
def _is_pair(value: tl.tensor) -> bool:
    return isinstance(value, tl.tuple)


@triton.jit
def load(pointer: tl.tensor, offsets: tl.tensor, mask: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """`pointer` is to u8 for bool and bit, u64 for c64 and f64 for c128. `mask` may be None."""
    if DTYPE == "c128":
        if mask is not None:
            mask = mask[:, :, None]
        value = tl.split(tl.load(pointer + 2 * offsets[:, :, None] + tl.arange(0, 2), mask))
    elif DTYPE == "c64":
        both = tl.load(pointer + offsets, mask)
        value = (
            both.to(tl.uint32).to(tl.float32, bitcast=True),
            (both >> 32).to(tl.uint32).to(tl.float32, bitcast=True),
        )
    elif DTYPE == "bool":
        value = tl.load(pointer + offsets, mask) != 0
    elif DTYPE == "bit":
        value = (tl.load(pointer + offsets // 8, mask).to(tl.int32) >> (offsets & 7).to(tl.int32)) & 1 != 0
    else:
        value = tl.load(pointer + offsets, mask)
    return value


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
def convert(value: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """The conversion that docs/operators.md defines."""
    PART: tl.constexpr = _part_of(DTYPE)
    if not _is_pair(value):
        if PART is None:
            result = _convert_real(value, DTYPE)
        else:
            real = _convert_real(value, PART)
            result = real, tl.zeros_like(real)
    elif PART is not None:
        result = _convert_real(value[0], PART), _convert_real(value[1], PART)
    elif DTYPE == "bool":
        result = (value[0] != 0) | (value[1] != 0)
    else:
        result = _convert_real(value[0], DTYPE)
    return result


@triton.jit
def _convert_real(x: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if DTYPE == "bool" or DTYPE == "bit":
        result = x != 0
    else:
        TARGET: tl.constexpr = _real_type(DTYPE)
        if x.dtype == TARGET:
            result = x
        elif TARGET.is_int() and x.dtype.is_floating():
            result = _truncate(x if x.dtype == tl.float64 else x.to(tl.float32), TARGET)
        elif TARGET.is_floating() and (TARGET.primitive_bitwidth == 16 or x.dtype.primitive_bitwidth == 16):
            result = x.to(tl.float32).to(TARGET)
        else:
            result = x.to(TARGET)
    return result


@triton.constexpr_function
def _saturating_instruction(source: tl.dtype, target: tl.dtype) -> str:
    sign = "s" if target.is_int_signed() else "u"
    return f"cvt.rzi.{sign}{target.primitive_bitwidth}.f{source.primitive_bitwidth} $0, $1;"


@triton.constexpr_function
def _registers(source: tl.dtype, target: tl.dtype) -> str:
    return f"={'l' if target.primitive_bitwidth == 64 else 'r'},{'d' if source.primitive_bitwidth == 64 else 'f'}"


@triton.jit
def _truncate(x: tl.tensor, TARGET: tl.constexpr) -> tl.tensor:
    # PTX saturates, but LLVM may assume that a cast is in range. PTX's result for NaN depends on the widths.
    WIDE: tl.constexpr = TARGET if TARGET.primitive_bitwidth >= 32 else tl.int32
    whole = tl.inline_asm_elementwise(
        _saturating_instruction(x.dtype, WIDE), _registers(x.dtype, WIDE), [x], WIDE.value, is_pure=True, pack=1
    )
    return tl.where(x == x, whole, 0).to(TARGET)
