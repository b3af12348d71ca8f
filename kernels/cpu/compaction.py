"""Compaction: count each tile's chosen elements, turn the counts into starts, then move the elements there."""

import numpy as np

from aclnn_gpu.core.dtypes import DType

from .elements import loader, storer
from .primitives import Kernel, pointer, words


def count_tiles(tile: int) -> Kernel:
    def kernel(begin: int, end: int, arguments: int) -> None:
        counts, mask, size = words(arguments, 3)
        for unit in range(begin, end):
            count, flags = 0, pointer(mask + unit * tile, np.uint8)
            for k in range(min(tile, size - unit * tile)):
                count += flags[k] != 0
            pointer(counts, np.int64)[unit] = count

    return kernel


def find_starts() -> Kernel:
    def kernel(begin: int, end: int, arguments: int) -> None:
        address, total, tiles = words(arguments, 3)
        counts, start = pointer(address, np.int64), 0
        for unit in range(tiles):
            counts[unit], start = start, start + counts[unit]
        pointer(total, np.int64)[0] = start

    return kernel


def move_tiles(dtype: DType, tile: int) -> Kernel:
    load, store = loader(dtype), storer(dtype)

    def kernel(begin: int, end: int, arguments: int) -> None:
        out, stride, x, starts, mask, size = words(arguments, 6)
        for unit in range(begin, end):
            position = pointer(starts, np.int64)[unit]
            for k in range(unit * tile, min(unit * tile + tile, size)):
                if pointer(mask, np.uint8)[k]:
                    store(out, position * stride, load(x, k))
                    position += 1

    return kernel
