"""The Sort step: make a row's keys, drop those that cannot be wanted, order the rest, and copy their elements."""

from typing import NamedTuple

from aclnn_gpu.core.dtypes import I32, I64, DType
from aclnn_gpu.formula import Value, minimum
from aclnn_gpu.steps.sorting import KeyMasks, key_dtype, key_of

from .code import Code
from .key_order import SortScratch, slots_in_order
from .memory import Pointer
from .selection import keep_candidates


class _WantedKeys(NamedTuple):
    words: Pointer
    slot_mask: Value
    first: Value  # the word of the first wanted key
    positions: Pointer | None  # of the keys in their row, if those are not their slots

    def at(self, column: Value) -> Value:
        """The position of the element that goes to a column of the outputs."""
        slot: Value = (self.words + self.first)[column] & self.slot_mask
        return self.positions[slot].cast(I64) if self.positions else slot


def sort_rows(code: Code, dtype: DType, selects: bool, spare_bits: int) -> None:
    """A unit of work is `block` rows, and has scratch of its own. `dtype` is unsigned, and stands for its width."""
    positions, values, elements, ranks = (code.pointer(each) for each in (I64, dtype, dtype, I64))
    rows, block, length, pitch, wanted, rank = code.integers(6)
    masks, key = [code.scalar(dtype) for _ in KeyMasks._fields], I64 if key_dtype(dtype).bits == 64 else I32
    scratch = SortScratch(code.pointer(key), length, code.begin)
    for row in code.range(code.begin * block, minimum(code.end * block, rows)):
        source, first = elements + row * pitch, code.variable(rank)
        with code.when(ranks.address != 0):
            first.value = ranks[row]
        for lanes in code.vectors(length, code.lanes_for(key.itemsize)):
            source.prefetch(lanes)
            scratch.keys[lanes.whole] = key_of(source[lanes], *masks).view(key) ^ key.limits[0]
        count, start = length, first.value
        if selects:
            count, start = keep_candidates(code, scratch.keys, scratch.words, scratch.positions, count, start, wanted)
        order = _WantedKeys(
            *slots_in_order(code, scratch, count, spare_bits), start, scratch.positions if selects else None
        )

        found = positions + row * wanted
        with code.when(values.address == 0):
            for k in code.range(0, wanted):
                found[k] = order.at(k)
        with code.when(values.address != 0):
            target = values + row * wanted
            for k in code.range(0, wanted):
                found[k] = position = order.at(k)
                target[k] = source[position]
