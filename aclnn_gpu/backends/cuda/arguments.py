"""Describes a call of a Triton kernel without importing Triton."""

from collections.abc import Hashable, Iterator, Set
from dataclasses import dataclass
from typing import NamedTuple

from ...core.division import multiplier_and_shift
from ...core.dtypes import BIT, BOOL, C64, C128, DType
from ...core.scalars import Scalar
from ...core.steps import Buffer, View
from ..interface import VECTOR_BYTES, Launch

_STORED_AS = {BIT: "u8", BOOL: "u8", C64: "u64", C128: "fp64"}


@dataclass(frozen=True)
class Slot:
    """A run-time parameter of a kernel: its Triton type, and a number that is promised to divide it."""

    type: str
    divisor: int = 1


@dataclass(frozen=True)
class Formula:
    """A function of kernels/gpu/formulas.py, as a compile-time argument."""

    name: str


@dataclass(frozen=True)
class Value:
    slot: Slot
    value: int | Buffer


class Kernel(NamedTuple):
    """One variant to compile."""

    function: str  # "module.function" in kernels/gpu
    signature: tuple[Hashable, ...]  # slots, constants and tuples of them
    warps: int


def launch(function: str, programs: int, *arguments: Hashable, warps: int = 4) -> Launch:
    """`arguments` are Values, constants and tuples of them, in the order of the function's parameters."""
    kernel = Kernel(function, tuple(map(_without_values, arguments)), warps)
    return Launch(kernel, programs, tuple(_values(arguments)))


def _without_values(argument: Hashable) -> Hashable:
    if isinstance(argument, tuple):
        return tuple(map(_without_values, argument))
    return argument.slot if isinstance(argument, Value) else argument


def _values(argument: Hashable) -> Iterator[int | Buffer]:
    if isinstance(argument, Value):
        yield argument.value
    elif isinstance(argument, tuple):
        for item in argument:
            yield from _values(item)


def integer(value: int, bits: int = 64, divisor: int = 1) -> Value:
    assert value % divisor == 0
    return Value(Slot(f"i{bits}", divisor), value)


def scalar(value: Scalar) -> Hashable:
    parts = tuple(Value(Slot(_triton_type(part.dtype)), part.bits) for part in value.parts())
    return parts if len(parts) > 1 else parts[0]


def divisor(value: int, bits: int = 64) -> tuple[Value, ...]:
    """What `integers.divide` takes."""
    return (integer(value, bits), *(Value(Slot(f"u{bits}"), n) for n in multiplier_and_shift(value, bits)))


def pointer(buffer: Buffer | int, dtype: DType, is_aligned: bool = False) -> Value:
    is_aligned = is_aligned or dtype.itemsize == VECTOR_BYTES
    return Value(Slot(f"*{_triton_type(dtype)}", VECTOR_BYTES if is_aligned else 1), buffer)


def are_aligned(views: tuple[View, ...], misaligned: Set[Buffer]) -> bool:
    return not any(view.buffer in misaligned for view in views)


def _triton_type(dtype: DType) -> str:
    return _STORED_AS.get(dtype) or ("fp" + dtype.short[1:] if dtype.short[0] == "f" else dtype.short)
