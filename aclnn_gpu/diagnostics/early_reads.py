"""Finds the host touching the target of a queued copy before it can know that the copy is done.

Touches are seen by the page. One is a fault only if the page holds nothing else that the host could have wanted: each
of its bytes is such a target, or was never written.
"""

from collections.abc import Callable, Iterable
from mmap import PAGESIZE

import numpy as np

from .accesses import Access
from .ordering import CheckedOperation, Party, Track
from .pages import Pages

_Key = tuple[Track | None, Access]


class _Targets:
    """The targets of pending copies in one allocation.

    They are counted by the page, and by the byte in pages that they cover in part.
    """

    def __init__(self, pages: Pages) -> None:
        self.copies: dict[_Key, CheckedOperation] = {}  # the last to each
        self._pages = pages
        self._whole = np.zeros(pages.size // PAGESIZE, np.int32)
        self._parts: dict[int, np.ndarray] = {}

    def add(self, operation: CheckedOperation, access: Access) -> None:
        if (operation.track, access) not in self.copies:
            self._count(access, 1)
        self.copies[operation.track, access] = operation

    def remove(self, key: _Key) -> None:
        del self.copies[key]
        self._count(key[1], -1)

    def _count(self, access: Access, change: int) -> None:
        span = self._pages.span(access.low, access.high)
        if access.is_dense:
            self._whole[span.start + 1 : span.stop - 1] += change
        for page in {span[0], span[-1]} if access.is_dense else span:
            counts = self._parts.setdefault(page, np.zeros(PAGESIZE, np.int32))
            counts[self._bytes_in(page, access)] += change
            if change < 0 and not counts.any():
                del self._parts[page]

    def _bytes_in(self, page: int, access: Access) -> slice | np.ndarray:
        start = access.low - self._pages.base - page * PAGESIZE
        low, high = max(start, 0), min(start + access.high - access.low, PAGESIZE)
        if access.is_dense:
            return slice(low, high)
        (_, width), (pitch, _), places = access.layout.shape, access.layout.strides, np.arange(low, high)
        return places[(places - start) % pitch < width]

    def own_pages(self, span: range) -> np.ndarray:
        """For each page, whether it has a target, and nothing else was ever written there."""
        is_own = self._whole[span.start : span.stop] > 0
        for page in [page for page in (span if len(span) < len(self._parts) else self._parts) if page in span]:
            if (counts := self._parts.get(page)) is not None and counts.any():
                is_own[page - span.start] |= not (self._pages.written_bytes(page) & (counts == 0)).any()
        return is_own

    def first_in(self, page: int) -> Party:
        parties = ((copy, access) for (_, access), copy in self.copies.items())
        return next(party for party in parties if page in self._pages.span(party[1].low, party[1].high))

    def span(self, keys: Iterable[_Key]) -> range:
        lows, highs = zip(*((access.low, access.high) for _, access in keys), strict=True)
        return self._pages.span(min(lows), max(highs))


class EarlyReads:
    def __init__(self, on_read: Callable[[CheckedOperation, Access], None]) -> None:
        self._on_read = on_read
        self._targets: dict[Pages, _Targets] = {}
        self._visitors: dict[_Key, CheckedOperation] = {}  # tasks that will touch pinned memory, and not by its alias
        self._callbacks = 0  # that are running. One may use a buffer before its stream comes to the next copy there

    def expect_copy(self, operation: CheckedOperation, access: Access, pages: Pages) -> None:
        self._judge(pages, span := pages.span(access.low, access.high))
        (self._targets.get(pages) or self._targets.setdefault(pages, _Targets(pages))).add(operation, access)
        self._watch(pages, span)

    def expect_visit(self, operation: CheckedOperation, access: Access, pages: Pages) -> None:
        self._judge(pages, span := pages.span(access.low, access.high))
        if operation.track:
            self._visitors[operation.track, access] = operation
        pages.watch(span, np.zeros(len(span), bool))

    def forgive(self, access: Access, pages: Pages) -> None:
        self._watch(pages, pages.span(access.low, access.high))

    def retire(self, is_over: Callable[[CheckedOperation, Access], bool]) -> None:
        """The host may now read the chosen targets."""
        self._visitors = {key: task for key, task in self._visitors.items() if not task.is_known_done}
        for pages, targets in list(self._targets.items()):
            if over := [key for key, operation in targets.copies.items() if is_over(operation, key[1])]:
                self._judge(pages, span := targets.span(over))
                if len(over) == len(targets.copies):
                    del self._targets[pages]
                else:
                    for key in over:
                        targets.remove(key)
                self._watch(pages, span)

    def begin_callback(self) -> None:
        for pages, targets in self._targets.items():
            self._judge(pages, targets.span(targets.copies))
        self._callbacks += 1

    def end_callback(self) -> None:
        self._callbacks -= 1
        for pages, targets in self._targets.items():
            self._watch(pages, targets.span(targets.copies))

    def _judge(self, pages: Pages, span: range) -> None:
        if not self._callbacks and (targets := self._targets.get(pages)) and (touched := pages.touched(span)):
            is_own = targets.own_pages(span)
            if certain := [page for page in touched if is_own[page - span.start]]:
                self._on_read(*targets.first_in(certain[0]))

    def _watch(self, pages: Pages, span: range) -> None:
        is_chosen = targets.own_pages(span) if (targets := self._targets.get(pages)) else np.zeros(len(span), bool)
        for _, access in self._visitors:
            visited = pages.span(access.low, access.high)
            is_chosen[max(visited.start - span.start, 0) : max(visited.stop - span.start, 0)] = False
        pages.watch(span, is_chosen)
