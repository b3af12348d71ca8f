"""The passes of a reduction."""

import numpy as np

from aclnn_gpu.core.dtypes import DType

from . import formulas
from .elements import loader, storer
from .primitives import Kernel, address_of, on_stack, words


def fold(formula: str, dtype: DType, compute: DType, out_dtype: DType, block: int) -> Kernel:
    """A unit of work is `block` columns of a row. Arguments: the output, the input, and their widths."""
    combine, load, store = getattr(formulas, formula), loader(dtype, compute), storer(out_dtype)
    recall, remember = loader(compute), storer(compute)

    def kernel(begin: int, end: int, arguments: int) -> None:
        out, x, width, span = words(arguments, 4)
        totals, blocks = address_of(on_stack(block, np.int64)), (width + block - 1) // block
        for unit in range(begin, end):
            row, first = unit // blocks, unit % blocks * block
            count = min(block, width - first)
            for k in range(count):
                remember(totals, k, load(x, row * span + first + k))
            for start in range(first + width, span, width):
                for k in range(min(count, span - start)):
                    remember(totals, k, combine(recall(totals, k), load(x, row * span + start + k)))
            for k in range(count):
                store(out, row * width + first + k, recall(totals, k))

    return kernel
