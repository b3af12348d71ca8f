"""Sorting distinct, non-negative int64s."""

from aclnn_gpu.core.dtypes import I64
from aclnn_gpu.formula import Value, minimum, where

from .code import Code
from .memory import Pointer

AFTER_ALL = 2**63 - 1
LONGEST_RANKED = 96

_DIGIT_BITS = 8


def sort_rows(code: Code, first_bit: int, bits: int) -> None:
    """A unit of work is a row, which is in order already by its bits below `first_bit`."""
    out, keys, (length,) = code.pointer(I64), code.pointer(I64), code.integers(1)
    for row in code.units():
        source, target = keys + row * length, out + row * length
        with code.when(length <= LONGEST_RANKED):
            for k in code.range(0, length):
                key = source[k]
                target[code.fold(Value.__add__, k.like(0), length, lambda at: (source[at] < key).cast(I64))] = key  # noqa: B023
        with code.when(length > LONGEST_RANKED):
            result = radix_sort(code, source, target, length, range(first_bit, first_bit + bits, _DIGIT_BITS))
            if result is source:
                for lanes in code.vectors(length, code.lanes_for(I64.itemsize)):
                    target[lanes] = source[lanes]


def least_of_rows(code: Code) -> None:
    """A unit of work is a row, of which only the least few keys are wanted."""
    out, keys, (length, wanted) = code.pointer(I64), code.pointer(I64), code.integers(2)
    for row in code.units():
        heap = out + row * length
        for k in code.range(0, wanted):
            heap[k] = AFTER_ALL
        offer_to_heap(code, heap, wanted, keys + row * length, length)
        sort_heap(code, heap, wanted)


def radix_sort(code: Code, keys: Pointer, spare: Pointer, count: Value, shifts: range) -> Pointer:
    """Sorts by the digits that begin at `shifts`. Returns whichever of `keys` and `spare` the result ends in."""
    digits = 2**shifts.step
    starts, source, target = code.array(I64, digits), code.variable(keys.address), code.variable(spare.address)
    for shift in code.range(shifts.start, shifts.stop, shifts.step):
        unsorted, result, total = Pointer(code, source.value, I64), Pointer(code, target.value, I64), code.variable(0)
        for digit in code.range(0, digits):
            starts[digit] = 0
        for k in code.range(0, count):
            starts[unsorted[k] >> shift & digits - 1] += 1
        for digit in code.range(0, digits):
            starts[digit], total.value = total.value, total.value + starts[digit]
        for k in code.range(0, count):
            key = unsorted[k]
            place = starts[digit := key >> shift & digits - 1]
            result[place], starts[digit] = key, place + 1
        source.value, target.value = target.value, source.value
    return spare if len(shifts) % 2 else keys


def offer_to_heap(code: Code, heap: Pointer, size: Value, keys: Pointer, count: Value) -> None:
    """The heap keeps the least `size` keys that it has seen, with the greatest on top."""
    greatest = code.variable(heap[0])
    for k in code.range(0, count):
        with code.when(keys[k] < greatest.value):
            _replace_greatest(code, heap, size, keys[k])
            greatest.value = heap[0]


def sort_heap(code: Code, heap: Pointer, size: Value) -> None:
    for done in code.range(1, size):
        last, greatest = size - done, heap[0]
        _replace_greatest(code, heap, last, heap[last])
        heap[last] = greatest


def _replace_greatest(code: Code, heap: Pointer, size: Value, key: Value) -> None:
    parent, left = code.variable(0), code.variable(1)
    with code.repeat_while(lambda: left.value < size):
        right = minimum(left.value + 1, size - 1)
        child = where(heap[right] > heap[left.value], right, left.value)
        left.value = size
        with code.when(heap[child] > key):
            heap[parent.value], parent.value, left.value = heap[child], child, 2 * child + 1
    heap[parent.value] = key
