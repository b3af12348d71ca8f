"""The random word stream W of docs/random.md, and the dropout mask drawn from it."""

from aclnn_gpu.core.dtypes import I64, U8, U32, U64, UNSIGNED_OF_SIZE
from aclnn_gpu.formula import where
from aclnn_gpu.formula.philox import Philox

from .code import Code
from .memory import Lanes
from .primitives import type_of, typed


class SeededPhilox(Philox):
    def __init__(self, code: Code) -> None:
        """Reads four arguments: pointers to a seed and an offset, or 0, and what to add to each."""
        tensors, numbers = (code.pointer(I64), code.pointer(I64)), list(map(code.variable, code.integers(2)))
        with code.when(tensors[0].address != 0):
            for tensor, number in zip(tensors, numbers, strict=True):
                number.value += tensor[0]
        super().__init__(*(number.value for number in numbers))


def random_bits(code: Code) -> None:
    """A unit of work is 16 bytes of the mask."""
    out, word_mask, threshold, stream = code.pointer(U8), code.scalar(U64), code.scalar(U64), SeededPhilox(code)
    width = max(code.lanes_for(U64.itemsize, registers=2), 4)  # blocks at a time, each of which gives half a byte
    mask, least = word_mask.cast(U32), threshold.cast(U32)
    is_reachable = threshold < 2**32
    for first in code.range(32 * code.begin, 32 * code.end, width):
        w0, w1, w2, w3 = stream.block(Lanes(first, width).positions)
        pairs = [
            code.result(U32, 2 * width, f"bitcast {typed(a | b << 32)} to {type_of(U32, 2 * width)}")
            for a, b in ((w0, w1), (w2, w3))
        ]
        order = [k // 4 * 2 + k % 2 + (k & 2) * width for k in range(4 * width)]
        flags = code.shuffle(*pairs, order) & mask >= least
        unit = UNSIGNED_OF_SIZE[width // 2]
        (out + (first >> 1)).viewed(unit)[0] = where(
            is_reachable, code.result(unit, 1, f"bitcast {typed(flags)} to {type_of(unit)}"), 0
        )
