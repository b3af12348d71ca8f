"""A set of addresses, kept as runs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator


class Intervals:
    """A set of addresses, held as half-open ranges."""

    def __init__(self) -> None:
        self._edges: list[int] = []  # where each run starts, and then where it ends

    def add(self, low: int, high: int) -> None:
        first, last = bisect_left(self._edges, low), bisect_right(self._edges, high)
        self._edges[first:last] = (low, high)[first % 2 : 2 - last % 2]

    def remove(self, low: int, high: int) -> None:
        first, last = bisect_left(self._edges, low), bisect_right(self._edges, high)
        self._edges[first:last] = (low, high)[1 - first % 2 : 1 + last % 2]

    def covers(self, low: int, high: int) -> bool:
        position = bisect_right(self._edges, low)
        return position % 2 == 1 and high <= self._edges[position]

    def within(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        for k in range(bisect_right(self._edges, low) // 2 * 2, bisect_left(self._edges, high), 2):
            yield max(self._edges[k], low), min(self._edges[k + 1], high)
