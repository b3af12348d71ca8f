"""Work that finds which special values a tensor holds, on its device."""

import functools
import math
from enum import IntFlag

from ..core.dtypes import BF16, F16, F32, F64, I32, PART_OF, U8
from ..core.finalisers import on_release
from ..core.layout import Layout, loop_axes
from ..core.scalars import Number, Scalar
from ..formula import Value, fold, is_nan, where
from ..runtime.device import Device
from ..runtime.launch import bind
from ..runtime.programs import program_for
from ..runtime.tasks import Call, Work
from ..steps import Buffer, View, reduction
from ..steps.plan import Operand, Plan

_LEAST_SCRATCH_BYTES = 1 << 16
_LOWEST = {dtype: Scalar(dtype, Scalar.of(-math.inf, dtype).bits - 1).value.real for dtype in (F16, BF16, F32, F64)}


class Special(IntFlag):
    NAN = 1
    INFINITY = 2
    MINUS_INFINITY = 4
    LOWEST = 8  # of the finite values, with which masks are often filled in place of -inf

    @classmethod
    def of(cls, number: Number) -> "Special":
        found = cls(0)
        for x in (number.real, number.imag):
            found |= cls.NAN if x != x else {math.inf: cls.INFINITY, -math.inf: cls.MINUS_INFINITY}.get(x, 0)
            found |= cls.LOWEST if x in _LOWEST.values() else 0
        return found


def _specials(x: Value, lowest: float) -> Value:
    found = where(is_nan(x), x.like(Special.NAN.value, I32), 0)
    for special, number in (
        (Special.INFINITY, math.inf),
        (Special.MINUS_INFINITY, -math.inf),
        (Special.LOWEST, lowest),
    ):
        found = where(x == number, special.value, found)
    return fold(_either, (0,), found)[0]


def _either(a: Value, b: Value) -> Value:
    return a | b


@functools.lru_cache(1024)
def _plan(layout: Layout) -> Plan:
    dtype, shape, strides = layout.without_repeats()
    if dtype in PART_OF:
        dtype, shape, strides = PART_OF[dtype], (*shape, 2), (*(2 * stride for stride in strides), 1)
    axes = loop_axes(shape, [strides])[::-1]
    x = View(Buffer(), Layout(dtype, tuple(axis.size for axis in axes), tuple(axis.strides[0] for axis in axes)))
    out = View(Buffer(), Layout.row_major(U8, (1,) * len(axes)))
    operands = [
        Operand("self", x.layout, 0, *x.layout.extent(), x.buffer, None),
        Operand("out", out.layout, 0, 0, 1, None, out.buffer),
    ]
    return Plan(
        "a scan for NaN", "", (), operands, [reduction(_specials, out, range(len(axes)), x, _LOWEST[dtype])], ()
    )


_spare_scratch: dict[tuple[Device, int], list[int]] = {}  # by size


class _Scratch:
    """Device memory for scans.

    It is not from the pool, which may wait for streams, and which the program and the checker can see.
    """

    def __init__(self, device: Device, least: int) -> None:
        self.size = max(1 << least.bit_length(), _LEAST_SCRATCH_BYTES)
        spare = _spare_scratch.setdefault((device, self.size), [])
        try:
            self.address = spare.pop()
        except IndexError:
            self.address = device.native.allocate(self.size)
        self._token = on_release(spare.append, self.address)


class Scanner:
    """Makes the work that scans tensors for special values.

    Its scans share a workspace, so they must run one after another.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._scratch = device, _Scratch(device, 0)

    def scan(self, layout: Layout, address: int, result: int) -> Work:
        """Writes a Special to the pinned byte at `result`."""
        plan, data = _plan(layout), (address, result)
        program = program_for(plan, data)
        if program.workspace_bytes > self._scratch.size:
            self._scratch = _Scratch(self._device, program.workspace_bytes)
        call = Call(plan, data, self._scratch.address, program.workspace_bytes, ())
        return bind(program, call, self._device, self._scratch)
