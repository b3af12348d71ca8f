"""The random word stream W of docs/random.md, and the dropout mask drawn from it."""

from aclnn_gpu.core.dtypes import I64, U8, U64
from aclnn_gpu.formula import where
from aclnn_gpu.formula.philox import Philox

from .code import Code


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
    for lanes in code.whole_vectors(16 * code.begin, 16 * code.end, code.lanes_for(U64.itemsize, registers=2)):
        words = [word for half in range(2) for word in stream.block(2 * lanes.positions + half)]
        bits = threshold.like(0)
        for k, word in enumerate(words):
            bits = where(word & word_mask >= threshold, bits | 1 << k, bits)
        out[lanes] = bits.cast(U8)
