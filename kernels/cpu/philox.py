"""The random word stream W of docs/random.md, and the dropout mask drawn from it."""

from aclnn_gpu.core.dtypes import I64, U8, U64
from aclnn_gpu.core.sampling import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS
from aclnn_gpu.formula import Value, where

from .code import Code

_LOW = 2**32 - 1


class Stream:
    def __init__(self, code: Code) -> None:
        """Reads four arguments: pointers to a seed and an offset, or 0, and what to add to each."""
        tensors, numbers = (code.pointer(I64), code.pointer(I64)), list(map(code.variable, code.integers(2)))
        with code.when(tensors[0].address != 0):
            for tensor, number in zip(tensors, numbers, strict=True):
                number.value += tensor[0]
        seed, self._offset = (number.value.view(U64) for number in numbers)
        pairs = list(zip((seed, seed >> 32), PHILOX_KEY_STEPS, strict=True))
        self._keys = [[key + turn * step for key, step in pairs] for turn in range(PHILOX_ROUNDS)]

    def block(self, number: Value) -> list[Value]:
        """W[4 * number] to W[4 * number + 3], each in a u64.

        Words stay in 64-bit lanes, where a vector multiplication yields both halves of each product with no
        shuffle. Their upper halves hold garbage until the end, since the multiplication ignores them.
        """
        c0, c1, c2, c3 = number.view(U64), number.view(U64) >> 32, self._offset, self._offset >> 32
        for k0, k1 in self._keys:
            a, b = (c0 & _LOW) * PHILOX_MULTIPLIERS[0], (c2 & _LOW) * PHILOX_MULTIPLIERS[1]
            c0, c1, c2, c3 = b >> 32 ^ c1 ^ k0, b, a >> 32 ^ c3 ^ k1, a
        return [word & _LOW for word in (c0, c1, c2, c3)]


def random_bits(code: Code) -> None:
    """A unit of work is 16 bytes of the mask."""
    out, word_mask, threshold, stream = code.pointer(U8), code.scalar(U64), code.scalar(U64), Stream(code)
    for lanes in code.whole_vectors(16 * code.begin, 16 * code.end, code.lanes_for(U64.itemsize, registers=2)):
        words = [word for half in range(2) for word in stream.block(2 * lanes.positions + half)]
        bits = threshold.like(0)
        for k, word in enumerate(words):
            bits = where(word & word_mask >= threshold, bits | 1 << k, bits)
        out[lanes] = bits.cast(U8)
