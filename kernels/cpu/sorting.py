"""The Sort step: make a row's keys, drop those that cannot be wanted, order the rest, and copy their elements."""

from aclnn_gpu.core.dtypes import I32, I64, DType
from aclnn_gpu.formula import Value, minimum
from aclnn_gpu.steps.sorting import KeyMasks, key_dtype, key_of

from .code import Code
from .key_order import Order, Scratch, order_of
from .selection import keep_candidates


def sort_rows(code: Code, dtype: DType, selects: bool, spare_bits: int) -> None:
    """A unit of work is `block` rows, and has scratch of its own. `dtype` is unsigned, and stands for its width."""
    positions, values, elements, ranks = (code.pointer(each) for each in (I64, dtype, dtype, I64))
    rows, block, length, pitch, wanted, rank = code.integers(6)
    masks, key = [code.scalar(dtype) for _ in KeyMasks._fields], I64 if key_dtype(dtype).bits == 64 else I32
    scratch = Scratch(code.pointer(key), length, code.begin)
    for row in code.range(code.begin * block, minimum(code.end * block, rows)):
        source, first = elements + row * pitch, code.variable(rank)
        with code.when(ranks.address != 0):
            first.value = ranks[row]
        for lanes in code.vectors(length, code.lanes_for(key.itemsize)):
            source.prefetch(lanes)
            scratch.keys[lanes.whole] = key_of(source[lanes], *masks).view(key) ^ key.limits[0]
        order = least_keys(code, scratch, length, first.value, wanted, selects, spare_bits)

        found = positions + row * wanted
        with code.when(values.address == 0):
            for k in code.range(0, wanted):
                found[k] = order.position(k)
        with code.when(values.address != 0):
            target = values + row * wanted
            for k in code.range(0, wanted):
                found[k] = position = order.position(k)
                target[k] = source[position]


def least_keys(
    code: Code, scratch: Scratch, count: Value, first: Value, wanted: Value, selects: bool, spare_bits: int
) -> Order:
    """The order of `wanted` keys in scratch, from the rank `first` on. `selects` saves time if they are few."""
    if selects:
        count, first = keep_candidates(code, scratch, count, first, wanted)
    order = order_of(code, scratch, count, spare_bits)
    return order._replace(words=order.words + first, positions=scratch.positions if selects else None)
