"""The launch that sorts rows, or selects from them."""

from ...core.division import ceil_div
from ...core.dtypes import F64
from ...kernels.cpu import key_order, sorting
from ...steps import Buffer, Sort
from ...steps.sorting import KeyMasks, key_dtype
from ..interface import Launch
from .compiler import CpuKernel

_MOST_UNITS = 256  # each has its own scratch
_LONGEST_SORTED_WHOLE = 64


def is_worth_selecting(length: int, wanted: int) -> bool:
    return length > _LONGEST_SORTED_WHOLE and 2 * wanted <= length


def lower_sort(step: Sort) -> Launch:
    x, (rows, length) = step.inputs[0], step.inputs[0].shape
    block, selects = ceil_div(rows, _MOST_UNITS), is_worth_selecting(length, step.wanted)
    units = ceil_div(rows, block)
    scratch = Buffer(units * key_order.SortScratch.bytes_for(length, key_dtype(x.dtype).itemsize))
    buffers = [view.buffer if view else 0 for view in (step.positions, step.values, x, step.ranks)]
    sizes = (rows, block, length, x.layout.strides[0], step.wanted, step.rank)
    spare_bits = key_order.SPARE_BITS_OF_FLOATS if x.dtype is F64 else key_order.SPARE_BITS_OF_INTEGERS
    kernel = CpuKernel(sorting.sort_rows, (x.as_unsigned().dtype, selects, spare_bits))
    cost = rows * (length + 10 * (step.wanted if selects else length))
    return Launch(kernel, units, (*buffers, *sizes, *KeyMasks.of(x.dtype, step.descending), scratch), cost)
