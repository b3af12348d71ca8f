"""A part of a view, such as a slice, whose layout a plan knows and whose start varies from call to call."""

import math
from dataclasses import replace

from ..core.dtypes import I64
from ..core.layout import Layout
from ..formula import Store, Table, Value
from .building import Indexed, copy, mapping, scatter
from .kinds import Step
from .late_scalars import LateObject, LateScalar
from .views import View

_WIDEST_ACCESS = 16  # bytes


class LatePart:
    """`part` gives each call's view, which lies within `whole`."""

    def __init__(self, whole: View, part: LateObject[View]) -> None:
        self._whole, self._part = whole, part
        self.shape = part.decide(lambda view: view.shape)

    def read_into(self, out: View) -> list[Step]:
        if 0 in self.shape:
            return []
        (table, start), find = self._table(), self._part.find
        step = mapping(_read, out.as_unsigned(), table, start)
        return [replace(step, find_exact=lambda arguments: [copy(out, find(arguments))])]

    def write_from(self, source: View) -> list[Step]:
        if 0 in self.shape:
            return []
        (table, start), find = self._table(), self._part.find
        step = scatter(_written, [table], source.as_unsigned(), start)
        return [replace(step, find_exact=lambda arguments: [copy(find(arguments), source)])]

    def _table(self) -> tuple[Indexed, LateScalar]:
        """The part with a further dimension, of every place where it could start; and the call's index there."""
        whole, layout = self._whole, self._part.decide(lambda view: view.layout)
        (low, high), (own_low, own_high), itemsize = whole.layout.extent(), layout.extent(), whole.dtype.itemsize
        lowest = whole.buffer + (low - own_low)
        # If whole rows move, by whole vectors, a GPU can still access those.
        pitch = math.gcd(_WIDEST_ACCESS // itemsize, *whole.layout.strides[:-1])
        if self.shape[-1:] != whole.shape[-1:] or not self._part.decide(
            lambda view: (view.buffer.offset_bytes - lowest.offset_bytes) % (pitch * itemsize) == 0
        ):
            pitch = 1
        places = ((high - low) - (own_high - own_low)) // (pitch * itemsize) + 1
        table = View(lowest, Layout(whole.dtype, (*layout.shape, places), (*layout.strides, pitch)))
        start = self._part.derive(
            lambda view: (view.buffer.offset_bytes - lowest.offset_bytes) // (pitch * itemsize), I64
        )
        return Indexed(table.as_unsigned()), start


def _read(table: Table, start: Value) -> Value:
    return table[start]


def _written(x: Value, start: Value) -> Store:
    return Store(x, at=start)
