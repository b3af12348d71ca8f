"""A heap that keeps the least `size` keys that it has seen, with the greatest on top."""

from aclnn_gpu.formula import Value, minimum, where

from .code import Code
from .memory import Pointer


def offer_to_heap(code: Code, heap: Pointer, size: Value, keys: Pointer, chosen: Value) -> None:
    """Offers the keys whose bits are set in `chosen`."""
    for k in code.set_bits(chosen):
        with code.when(keys[k] < heap[0]):
            _replace_greatest(code, heap, size, keys[k])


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
