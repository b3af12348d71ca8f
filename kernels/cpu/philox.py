"""The random word stream W of docs/random.md, and the dropout mask drawn from it."""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from aclnn_gpu.core.sampling import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS

from .primitives import WORD, Kernel, Lowered, inlined, pointer, words

Stream = tuple[int, int]  # seed and offset


@inlined
def open_stream(source: int) -> Stream:
    """`source` is the address of four arguments: pointers to a seed and an offset, or 0, and what to add to each."""
    seed_address, offset_address, seed, offset = words(source, 4)
    if seed_address:
        return words(seed_address, 1)[0] + seed, words(offset_address, 1)[0] + offset
    return seed, offset


@intrinsic
def block_words(typing: Any, block: Any, stream: Any) -> Lowered:
    """W[4 * block] to W[4 * block + 3], each in an int64.

    Words stay in 64-bit lanes, where a vector multiplication yields both halves of each product with no
    shuffle. Their upper halves hold garbage until the end, since the multiplication ignores them.
    """
    result = types.UniTuple(types.int64, 4)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def low(word: Any) -> Any:
            return builder.and_(word, WORD(2**32 - 1))

        def high(word: Any) -> Any:
            return builder.lshr(word, WORD(32))

        seed, offset = cgutils.unpack_tuple(builder, arguments[1])
        c0, c1, c2, c3 = arguments[0], high(arguments[0]), offset, high(offset)
        keys = [seed, high(seed)]
        for _ in range(PHILOX_ROUNDS):
            a, b = (builder.mul(low(c), WORD(m)) for c, m in zip((c0, c2), PHILOX_MULTIPLIERS, strict=True))
            c0, c2 = (builder.xor(builder.xor(high(b), c1), keys[0]), builder.xor(builder.xor(high(a), c3), keys[1]))
            c1, c3 = b, a
            keys = [builder.add(key, WORD(step)) for key, step in zip(keys, PHILOX_KEY_STEPS, strict=True)]
        return context.make_tuple(builder, result, [low(word) for word in (c0, c1, c2, c3)])

    return result(types.int64, stream), generate


@inlined
def _nibble(block: int, stream: Stream, word_mask: int, threshold: int) -> Any:
    w0, w1, w2, w3 = block_words(block, stream)
    return (
        np.int64(w0 & word_mask >= threshold)
        | np.int64(w1 & word_mask >= threshold) << 1
        | np.int64(w2 & word_mask >= threshold) << 2
        | np.int64(w3 & word_mask >= threshold) << 3
    )


def random_bits() -> Kernel:
    """A unit of work is a byte of the mask."""

    def kernel(begin: int, end: int, arguments: int) -> None:
        address, word_mask, threshold = words(arguments, 3)
        stream, out = open_stream(arguments + 24), pointer(address, np.uint8)
        for byte in range(begin, end):
            low = _nibble(2 * byte, stream, word_mask, threshold)
            out[byte] = low | _nibble(2 * byte + 1, stream, word_mask, threshold) << 4

    return kernel
