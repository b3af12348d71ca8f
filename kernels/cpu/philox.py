"""The random word stream W of docs/random.md, and the dropout mask drawn from it."""

from aclnn_gpu.core.dtypes import I64, U8, U32, U64, UNSIGNED_OF_SIZE
from aclnn_gpu.formula import Value, where
from aclnn_gpu.formula.philox import Philox

from .code import Code
from .memory import Lanes
from .primitives import lanes_of, type_of, typed


class SeededPhilox(Philox):
    def __init__(self, code: Code) -> None:
        """Reads four arguments: pointers to a seed and an offset, or 0, and what to add to each."""
        tensors, numbers = (code.pointer(I64), code.pointer(I64)), list(map(code.variable, code.integers(2)))
        with code.when(tensors[0].address != 0):
            for tensor, number in zip(tensors, numbers, strict=True):
                number.value += tensor[0]
        self._code, self._state = code, [number.value for number in numbers]
        super().__init__(*self._state)

    def for_vectors(self, width: int) -> Philox:
        """The stream with its keys spread over lanes beforehand, which LLVM would otherwise do at each use."""
        return Philox(*(self._code.spread(number, width) for number in self._state))


def random_bits(code: Code) -> None:
    """A unit of work is 16 bytes of the mask, or 32 blocks."""
    out, word_mask, threshold, seeded = code.pointer(U8), code.scalar(U64), code.scalar(U64), SeededPhilox(code)
    width, unit = code.lanes_for(U64.itemsize), UNSIGNED_OF_SIZE[code.lanes_for(U64.itemsize)]
    stream, is_reachable = seeded.for_vectors(width), threshold < 2**32
    mask, least = (code.spread(x.cast(U32), 2 * width) for x in (word_mask, threshold))
    # Even lanes take the first half of a vector's blocks, so that no word has to leave its 128 bits to be in order.
    lane = Lanes(code.begin, width).numbers()
    numbers = code.variable(32 * code.begin + (lane >> 1) + (lane & 1) * (width // 2))
    for first in code.range(32 * code.begin, 32 * code.end, 2 * width):
        bits = first.like(0)
        for vector in range(2):
            w0, w1, w2, w3 = stream.block(numbers.value + vector * width)
            for half in range(2):
                order = [k + side for k in range(half, width, 2) for side in (0, width)]
                words = _as_words(code, code.shuffle(w0 | w1 << 32, w2 | w3 << 32, order))
                bits |= code.lane_bits(words & mask >= least) << (2 * vector + half) * 2 * width
        (out + (first >> 1)).viewed(unit)[0] = where(is_reachable, bits, 0).cast(unit)
        numbers.value += 2 * width


def _as_words(code: Code, pairs: Value) -> Value:
    return code.result(U32, 2 * lanes_of(pairs), f"bitcast {typed(pairs)} to {type_of(U32, 2 * lanes_of(pairs))}")
