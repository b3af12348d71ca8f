"""Describes a call of a Triton kernel without importing Triton."""

import functools
import math
from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from ...core.division import multiplier_and_shift
from ...core.dtypes import BIT, BOOL, C64, C128, INDEX, INT4, DType
from ...core.layout import Axis
from ...core.scalars import Scalar
from ...formula.tracing import Formula
from ...kernels.gpu.primitives import source_along_rows, source_of
from ...steps import Buffer, LateScalar, View
from ...steps.late_scalars import bits_of
from ..interface import VECTOR_BYTES, Argument, Launch

# Triton appends pointers to its global and profiling scratch, which these kernels never use.
HIDDEN_PARAMETERS = 2
FULL_CARD = 512  # programs: about four for each multiprocessor of the largest cards
MOST_ARGUMENTS = 4096 // 8 - HIDDEN_PARAMETERS  # of a kernel, on every card and driver
SEARCHES = 256  # independent ones, in a program

_RANKS = (1, 2, 3, 4, 8)  # others are padded to the next, to keep variants few
_INDEX_HEADROOM = 2**16  # for the lanes of the last program that lie past the end
_STORED_AS = {BIT: "u8", INT4: "u8", BOOL: "u8", C64: "u64", C128: "fp64"}


@dataclass(frozen=True)
class Slot:
    """A run-time parameter of a kernel: its Triton type, and a number that is promised to divide it."""

    type: str
    divisor: int = 1


@dataclass(frozen=True)
class Printed:
    """A formula, as a compile-time argument."""

    name: str
    source: str


@dataclass(frozen=True)
class ByCapability:
    """A compile-time argument that is `older` for cards before capability 8.0, whose products hold tiles as f32."""

    usual: int
    older: int


@dataclass(frozen=True)
class KernelArgument:
    slot: Slot
    value: Argument


class GpuKernel(NamedTuple):
    """One variant to compile."""

    function: str  # "module.function" in kernels/gpu
    signature: tuple[Hashable, ...]  # slots, constants and tuples of them
    warps: int
    stages: int = 3  # the most, of a product's loop; each keeps a copy of its operands in shared memory


def launch(function: str, programs: int, *arguments: Hashable, warps: int = 4, stages: int = 3) -> Launch:
    """Makes a launch. `arguments` are KernelArguments, constants and tuples of them, in the function's order."""
    kernel = GpuKernel(function, tuple(map(_without_values, arguments)), warps, stages)
    return Launch(kernel, programs, tuple(_values(arguments)))


def _without_values(argument: Hashable) -> Hashable:
    if isinstance(argument, tuple):
        return tuple(map(_without_values, argument))
    return argument.slot if isinstance(argument, KernelArgument) else argument


def _values(argument: Hashable) -> Iterator[Argument]:
    if isinstance(argument, KernelArgument):
        yield argument.value
    elif isinstance(argument, tuple):
        for item in argument:
            yield from _values(item)


def words_in(argument: Hashable) -> int:
    """How many words of a launch it fills."""
    return sum(1 for _ in _values(argument))


def slots_of(signature: Hashable) -> list[Slot]:
    if isinstance(signature, tuple):
        return [slot for item in signature for slot in slots_of(item)]
    return [signature] if isinstance(signature, Slot) else []


def integer(value: int, bits: int = 64, divisor: int = 1) -> KernelArgument:
    assert value % divisor == 0
    return KernelArgument(Slot(f"i{bits}", divisor), value)


@functools.lru_cache(4096)
def printed(formula: Formula) -> Printed:
    return Printed(*source_of(formula))


@functools.lru_cache(1024)
def along_rows(combine: Formula, is_running: bool) -> Printed:
    return Printed(*source_along_rows(combine, is_running))


def scalar(value: Scalar | LateScalar) -> Hashable:
    parts = tuple(KernelArgument(Slot(_triton_type(part.dtype)), bits_of(part)) for part in value.parts())
    return parts if len(parts) > 1 else parts[0]


def divisor(value: int, bits: int = 64) -> tuple[KernelArgument, ...]:
    """The kernel arguments that `integers.divide` takes as a divisor."""
    return (integer(value, bits), *(KernelArgument(Slot(f"u{bits}"), n) for n in multiplier_and_shift(value, bits)))


def pointer(buffer: Buffer | int, dtype: DType, is_aligned: bool = False) -> KernelArgument:
    if dtype is INDEX:
        return KernelArgument(Slot("i64"), buffer)
    is_aligned = is_aligned or dtype.itemsize == VECTOR_BYTES
    return KernelArgument(Slot(f"*{_triton_type(dtype)}", VECTOR_BYTES if is_aligned else 1), buffer)


def is_aligned(view: View, misaligned: Set[Buffer]) -> bool:
    return view.dtype is INDEX or not (view.buffer.whole in misaligned or view.buffer.offset_bytes % VECTOR_BYTES)


def are_aligned(views: Sequence[View], misaligned: Set[Buffer]) -> bool:
    return all(is_aligned(view, misaligned) for view in views)


def matrix_hint(view: View, misaligned: Set[Buffer], vector: int) -> int:
    """What divides a view's start and strides, other than one of 1 along either of the last two dimensions."""
    *outer, down, across = view.layout.strides
    strides = [*outer, across if down == 1 else down, 0 if 1 in (down, across) else across]
    return vector if is_aligned(view, misaligned) and not any(stride % vector for stride in strides) else 1


def stride_of(value: int, bits: int, divisor: int) -> Hashable:
    """A stride as a kernel argument. Strides of 0 and 1 are compiled in."""
    return value if value in (0, 1) else integer(value, bits, divisor)


def strides_along(axis: Axis, hints: Sequence[int], bits: int) -> tuple[Hashable, ...]:
    """Each operand's stride along `axis`, as kernel arguments. Each of the `hints` divides that operand's strides."""
    return tuple(stride_of(value, bits, hint) for value, hint in zip(axis.strides, hints, strict=True))


def outer_walk(
    inner_sizes: Sequence[int], axes: Sequence[Axis], hints: Sequence[int], bits: int
) -> tuple[Hashable, ...]:
    """Divisors for `inner_sizes` and then for the axes, and their strides by operand, as `offsets_at` takes them."""
    axes = padded(axes or [Axis(1, (0,) * len(hints))])
    return (
        tuple(divisor(size, bits) for size in (*inner_sizes, *(axis.size for axis in axes[:-1]))),
        tuple(tuple(integer(axis.strides[k], bits, hint) for axis in axes) for k, hint in enumerate(hints)),
    )


def pointers_to(views: Sequence[View], hints: Sequence[int]) -> tuple[KernelArgument, ...]:
    return tuple(pointer(view.buffer, view.dtype, hint > 1) for view, hint in zip(views, hints, strict=True))


def padded(axes: Sequence[Axis]) -> list[Axis]:
    rank = next((rank for rank in _RANKS if rank >= len(axes)), len(axes))
    return [*axes, *[Axis(1, (0,) * len(axes[0].strides))] * (rank - len(axes))]


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def smallest_of(choices: Sequence[int], wanted: int) -> int:
    """The first of the `choices` that is at least `wanted`, or else the last."""
    return next((choice for choice in choices if choice >= wanted), choices[-1])


def index_bits(views: Sequence[View]) -> int:
    """The width of a kernel's indices: 32 only if every index and offset fits, counting a c128 as two elements."""
    reach = 0
    for _, layout in views:
        unit = min(layout.dtype.itemsize, 8)
        reach = max(reach, math.prod(filter(None, layout.shape)), *(abs(end) // unit for end in layout.extent()))
    return 32 if reach + _INDEX_HEADROOM < 2**31 else 64


def _triton_type(dtype: DType) -> str:
    return _STORED_AS.get(dtype) or ("fp" + dtype.short[1:] if dtype.short[0] == "f" else dtype.short)
