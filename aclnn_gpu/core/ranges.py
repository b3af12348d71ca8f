"""Ranges of addresses."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import TypeVar

T = TypeVar("T")


def clusters(ranges: Iterable[tuple[int, int, T]]) -> Iterator[list[T]]:
    """The labels of each set of half-open ranges that meet one another, directly or through others."""
    labels: list[T] = []
    end = 0
    for low, high, label in sorted(ranges, key=itemgetter(0)):
        if labels and low >= end:
            yield labels
            labels = []
        end = max(end, high) if labels else high
        labels.append(label)
    if labels:
        yield labels
