"""The Sort step: make a row's keys, drop those that cannot be wanted, order the rest, and copy their elements."""

from aclnn_gpu.core.dtypes import I32, I64, DType
from aclnn_gpu.formula import minimum
from aclnn_gpu.steps.sorting import KeyMasks, key_dtype, key_of

from .code import Code
from .key_order import SortScratch, order_of
from .selection import keep_candidates


def sort_rows(code: Code, dtype: DType, selects: bool, spare_bits: int) -> None:
    """A unit of work is `block` rows, and has scratch of its own. `dtype` is unsigned, and stands for its width."""
    positions, values, elements, ranks = (code.pointer(each) for each in (I64, dtype, dtype, I64))
    rows, block, length, pitch, wanted, rank = code.integers(6)
    masks, key = [code.scalar(dtype) for _ in KeyMasks._fields], I64 if key_dtype(dtype).bits == 64 else I32
    sign, _, infinity, flip = masks
    scratch, width = SortScratch(code.pointer(key), length, code.begin), code.lanes_for(I64.itemsize)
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
        order = order_of(code, scratch, count, spare_bits)
        order = order._replace(words=order.words + start)

        found, target = positions + row * wanted, values + row * wanted
        for lanes in code.vectors(wanted, 1 if selects else width):
            slot = order.slot(lanes.whole)
            found[lanes] = scratch.positions[slot].cast(I64) if selects else slot
        with code.when(values.address != 0):
            # An integer can be had from its key, which spares a read from anywhere in the row.
            is_undone = order.has_keys & (infinity == dtype.limits[1])
            with code.when(is_undone):
                for lanes in code.vectors(wanted, width):
                    target[lanes] = (order.key(lanes.whole) ^ key.limits[0]).cast(dtype) ^ (sign ^ flip)
            with code.when(~is_undone):
                for k in code.range(0, wanted):
                    target[k] = source[found[k]]
