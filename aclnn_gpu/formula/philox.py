"""The random word stream W of docs/random.md."""

from ..core.dtypes import U64
from ..core.sampling import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS
from .value import Value

_LOW = 2**32 - 1


class Philox:
    def __init__(self, seed: Value, offset: Value) -> None:
        seed, self._offset = seed.view(U64), offset.view(U64)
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
