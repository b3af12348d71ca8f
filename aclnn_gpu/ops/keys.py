"""The keys that a Sort step orders: some bits, above the position from which they came."""

from ..formula import Value
from ..steps import Sort

KEY_BITS = 32  # as many as fit above a position
MOST_KEYS = 2**30  # in a row


def packed(bits: Value, position: Value) -> Value:
    return bits << Sort.POSITION_BITS | position


def bits_of(key: Value) -> Value:
    return key >> Sort.POSITION_BITS


def position_of(key: Value) -> Value:
    return key & (1 << Sort.POSITION_BITS) - 1
