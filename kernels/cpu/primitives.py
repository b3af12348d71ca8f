"""Raw memory and exact-width arithmetic, which Numba does not offer."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, register_jitable

F = TypeVar("F", bound=Callable[..., Any])
Kernel = Callable[[int, int, int], None]
Lowered = tuple[Any, Callable[..., Any]]  # an intrinsic's signature, and what generates its code

WORD = ir.IntType(64)
LINE_BYTES = 64


def inlined(function: F) -> F:
    """Makes `function` callable from kernels. Division follows IEEE and does not raise."""
    return cast(F, register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function))


@intrinsic
def pointer(typing: Any, address: Any, dtype: Any) -> Lowered:
    """`address` as a pointer to the NumPy type `dtype`."""
    result = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, dtype), generate


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, count: Any, dtype: Any) -> Lowered:
    """A pointer to a constant `count` of uninitialised elements, valid until the caller returns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), size=count.literal_value)

    return types.CPointer(dtype.dtype)(count, dtype), generate


@intrinsic(prefer_literal=True)
def words(typing: Any, address: Any, count: Any) -> Lowered:
    """A tuple of the constant `count` of int64s at `address`."""
    result = types.UniTuple(types.int64, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = builder.inttoptr(arguments[0], WORD.as_pointer())
        values = [builder.load(builder.gep(start, [WORD(k)])) for k in range(result.count)]
        return context.make_tuple(builder, result, values)

    return result(types.int64, count), generate


@intrinsic
def like(typing: Any, value: Any, model: Any) -> Lowered:
    """`value` in the type of `model`. Left alone, Numba widens i32 to i64 and f32 to f64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], value, model)

    return model(value, model), generate


def branchless_select(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    choice = builder.select(condition, if_true, if_false)
    choice.set_metadata("unpredictable", builder.module.add_metadata([]))  # or LLVM may turn it into a branch
    return choice


@intrinsic
def select(typing: Any, condition: Any, if_true: Any, if_false: Any) -> Lowered:
    """A choice without a branch, in the type of `if_true`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return branchless_select(builder, *arguments)

    return if_true(types.boolean, if_true, if_true), generate


@intrinsic
def shifted_right(typing: Any, value: Any, shift: Any) -> Lowered:
    """`value >> shift`, at the width of `value`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ashr(*arguments)

    return value(value, value), generate


def _reinterpreted(value: Any, result: Any) -> Lowered:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), generate


@intrinsic
def bits_of(typing: Any, value: Any) -> Lowered:
    """A float's bit pattern, as an unsigned integer of its width."""
    return _reinterpreted(value, types.Integer.from_bitwidth(value.bitwidth, signed=False))


@intrinsic
def float_of(typing: Any, bits: Any) -> Lowered:
    return _reinterpreted(bits, types.float32 if bits.bitwidth == 32 else types.float64)


def _high_half(builder: Any, a: Any, b: Any) -> Any:
    double = ir.IntType(2 * a.type.width)
    product = builder.mul(builder.zext(a, double), builder.zext(b, double))
    return builder.trunc(builder.lshr(product, double(a.type.width)), a.type)


@intrinsic
def high_half(typing: Any, a: Any, b: Any) -> Lowered:
    """The upper 64 bits of an unsigned 128-bit product."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _high_half(builder, *arguments)

    return types.int64(a, b), generate


@intrinsic
def quotient(typing: Any, dividend: Any, multiplier: Any, shift: Any) -> Lowered:
    """Unsigned division by the constant that core/division.py turned into `multiplier` and `shift`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        n, m, s = arguments
        return builder.lshr(builder.add(_high_half(builder, n, m), n), s)

    return dividend(dividend, multiplier, shift), generate


@intrinsic
def signed_quotient(typing: Any, a: Any, b: Any) -> Lowered:
    """Truncating division, for `b` neither 0 nor -1. On i32 it goes through f64, which is exact and vectorises."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if a.bitwidth == 64:
            return builder.sdiv(*arguments)
        return builder.fptosi(builder.fdiv(*(builder.sitofp(x, ir.DoubleType()) for x in arguments)), arguments[0].type)

    return a(a, a), generate


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Lowered:
    """Fused where the processor can, so only for results that need not be the same everywhere."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(builder.fmul(*arguments[:2], flags=["contract"]), arguments[2], flags=["contract"])

    return a(a, a, a), generate


@intrinsic
def add_in_any_order(typing: Any, total: Any, term: Any) -> Lowered:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=["reassoc", "nsz"])

    return total(total, total), generate


@intrinsic
def address_of(typing: Any, target: Any) -> Lowered:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], WORD)

    return types.int64(target), generate


@intrinsic
def stream_line(typing: Any, target: Any, source: Any) -> Lowered:
    """Copies 64 bytes to an aligned address, past the cache. `finish_streaming` makes them visible."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, origin = (builder.inttoptr(a, ir.VectorType(WORD, 8).as_pointer()) for a in arguments)
        store = builder.store(builder.load(origin, align=1), to, align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(types.int64, types.int64), generate


@intrinsic
def finish_streaming(typing: Any) -> Lowered:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def prefetch(typing: Any, address: Any) -> Lowered:
    """Starts to load a line. Any address will do."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number, start = ir.IntType(32), builder.inttoptr(arguments[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [start.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [start, number(0), number(2), number(1)])

    return types.void(types.int64), generate
