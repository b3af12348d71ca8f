"""Finds neighbouring launches of a batch that can run in turns, a unit at a time, so that their data stay in the cache.

The record of a launch that may do so ends with a PartitionedRange for each operand, whose parts are its units and
whose ends count from the operand's address. Last is the place among its arguments of the flag that lets it write
around the cache, or 0.
"""

from collections.abc import Iterator

from aclnn_gpu.core.launch_header import HEADER_WORDS, LaunchHeader
from aclnn_gpu.core.partitions import PartitionedRange
from aclnn_gpu.formula import Value

from .code import Code
from .memory import Pointer

UNITS, LENGTH, RANGES = map(LaunchHeader._fields.index, ("size", "length", "ranges"))

_MOST_LINKS = 12
_RANGE_WORDS = len(PartitionedRange._fields)


def records_in(code: Code, first: Pointer, words: Value) -> Iterator[Pointer]:
    place = code.variable(0)
    with code.repeat_while(lambda: place.value < words):
        yield (record := first + place.value)
        place.value += record[LENGTH]


def chain_from(code: Code, first: Pointer, most_words: Value) -> Value:
    """The length in words of the chain that starts at a record. What its links share, they now write to the cache."""
    words, links = code.variable(first[LENGTH]), code.variable(1)
    goes_on = code.variable(first[RANGES] != 0)
    with code.repeat_while(lambda: goes_on.value & (words.value < most_words) & (links.value < _MOST_LINKS)):
        following = first + words.value
        goes_on.value = following[UNITS] == first[UNITS]
        shares = code.variable(goes_on.value.like(False))
        for _, ours, theirs in _pairs(code, first, words.value, following):
            goes_on.value &= ~ours.conflicts_with(theirs) | ours.keeps_pace_with(theirs)
            shares.value |= ours.overlaps(theirs)
        goes_on.value &= shares.value
        with code.when(goes_on.value):
            for link, ours, theirs in _pairs(code, first, words.value, following):
                _keep_in_cache(code, link, ours, theirs)
                _keep_in_cache(code, following, theirs, ours)
            words.value, links.value = words.value + following[LENGTH], links.value + 1
    length: Value = words.value
    return length


def _pairs(
    code: Code, first: Pointer, words: Value, following: Pointer
) -> Iterator[tuple[Pointer, PartitionedRange, PartitionedRange]]:
    """Each link, with each of its ranges and each of those of the record that follows the chain."""
    for link in records_in(code, first, words):
        for ours in _ranges(code, link):
            for theirs in _ranges(code, following):
                yield link, ours, theirs


def _ranges(code: Code, record: Pointer) -> Iterator[PartitionedRange]:
    for k in code.range(0, record[RANGES]):
        words = record + (record[LENGTH] - 1 - _RANGE_WORDS * (record[RANGES] - k))
        address = record[k + HEADER_WORDS]
        yield PartitionedRange(address + words[0], address + words[1], address + words[2], words[3], words[4])


def _keep_in_cache(code: Code, record: Pointer, ours: PartitionedRange, theirs: PartitionedRange) -> None:
    flag = record[record[LENGTH] - 1]
    with code.when((ours.is_written != 0) & ours.overlaps(theirs) & (flag != 0)):
        record[flag + HEADER_WORDS] = flag.like(0)
