"""The least of many non-negative 60-bit keys, in order, with no allocation."""

from typing import Any

import numpy as np

from .primitives import inlined, on_stack, pointer

AFTER_ALL = 2**63 - 1
DIGIT_BITS = 10
DIGITS = 2**DIGIT_BITS


@inlined
def radix_sort(keys: int, spare: int, count: int) -> None:
    """Both are addresses. The number of passes is even, so the keys end where they began."""
    starts = on_stack(DIGITS, np.int32)
    for shift in range(0, 60, DIGIT_BITS):
        source, target, total = pointer(keys, np.int64), pointer(spare, np.int64), 0
        for digit in range(DIGITS):
            starts[digit] = 0
        for k in range(count):
            starts[source[k] >> shift & DIGITS - 1] += 1
        for digit in range(DIGITS):
            starts[digit], total = total, total + starts[digit]
        for k in range(count):
            digit = source[k] >> shift & DIGITS - 1
            target[starts[digit]] = source[k]
            starts[digit] += 1
        keys, spare = spare, keys


@inlined
def offer_to_heap(heap: Any, stride: int, size: int, keys: Any, count: int) -> None:
    """The heap keeps the least `size` keys that it has seen, with the greatest on top."""
    greatest = heap[0]
    for k in range(count):
        if keys[k] < greatest:
            _replace_greatest(heap, stride, size, keys[k])
            greatest = heap[0]


@inlined
def sort_heap(heap: Any, stride: int, size: int) -> None:
    for last in range(size - 1, 0, -1):
        greatest = heap[0]
        _replace_greatest(heap, stride, last, heap[last * stride])
        heap[last * stride] = greatest


@inlined
def _replace_greatest(heap: Any, stride: int, size: int, key: int) -> None:
    parent: Any = 0
    while 2 * parent + 1 < size:
        left = 2 * parent + 1
        child = left + np.int64(heap[min(left + 1, size - 1) * stride] > heap[left * stride])
        if heap[child * stride] <= key:
            break
        heap[parent * stride], parent = heap[child * stride], child
    heap[parent * stride] = key
