"""Finds the host touching the target of a queued copy before it can know that the copy is done.

Touches are seen by the page. One is a fault only if the page holds nothing else that the host could have wanted: each
of its bytes is such a target, or was never written.
"""

from collections.abc import Callable
from mmap import PAGESIZE

import numpy as np

from .accesses import Access
from .ordering import Operation, Party, Track
from .pages import Pages


class EarlyReads:
    def __init__(self, on_read: Callable[[Operation, Access], None]) -> None:
        self._on_read = on_read
        self._targets: dict[Pages, dict[tuple[Track | None, Access], Operation]] = {}  # with the last copy to each
        self._visitors: dict[Access, list[Operation]] = {}  # tasks that will touch pinned memory, and not by its alias
        self._callbacks = 0  # that are running. One may use a buffer before its stream comes to the next copy there

    def expect_copy(self, operation: Operation, access: Access, pages: Pages) -> None:
        self._judge(pages, span := pages.span(access.low, access.high))
        self._targets.setdefault(pages, {})[operation.track, access] = operation
        self._watch(pages, span)

    def expect_visit(self, operation: Operation, access: Access, pages: Pages) -> None:
        self._judge(pages, span := pages.span(access.low, access.high))
        if operation.track:
            others = [other for other in self._visitors.get(access, ()) if other.track is not operation.track]
            self._visitors[access] = [*others, operation]
        pages.watch(span, np.zeros(len(span), bool))

    def forgive(self, access: Access, pages: Pages) -> None:
        self._watch(pages, pages.span(access.low, access.high))

    def retire(self, is_over: Callable[[Operation, Access], bool]) -> None:
        """The host may now read the chosen targets."""
        self._visitors = {a: tasks for a, tasks in self._visitors.items() if not all(t.is_known_done for t in tasks)}
        for pages, targets in list(self._targets.items()):
            if over := [key for key, operation in targets.items() if is_over(operation, key[1])]:
                self._judge(pages, span := _span_of(pages, over))
                for key in over:
                    del targets[key]
                self._watch(pages, span)
                if not targets:
                    del self._targets[pages]

    def begin_callback(self) -> None:
        for pages, targets in self._targets.items():
            self._judge(pages, _span_of(pages, list(targets)))
        self._callbacks += 1

    def end_callback(self) -> None:
        self._callbacks -= 1
        for pages, targets in self._targets.items():
            self._watch(pages, _span_of(pages, list(targets)))

    def _judge(self, pages: Pages, span: range) -> None:
        for page in () if self._callbacks else pages.touched(span):
            if copies := self._sole_users(pages, page):
                return self._on_read(*copies[0])

    def _watch(self, pages: Pages, span: range) -> None:
        is_chosen, shared = np.zeros(len(span), bool), set[int]()

        def part(some: range) -> slice:
            return slice(max(some.start - span.start, 0), max(some.stop - span.start, 0))

        for _, access in self._targets.get(pages, ()):
            own = pages.span(access.low, access.high)
            if access.is_dense:
                is_chosen[part(own[1:-1])] = True
            shared.update(page for page in ((own[0], own[-1]) if access.is_dense else own) if page in span)
        for page in shared:
            is_chosen[page - span.start] = bool(self._sole_users(pages, page))
        for access in self._visitors:
            is_chosen[part(pages.span(access.low, access.high))] = False
        pages.watch(span, is_chosen)

    def _sole_users(self, pages: Pages, page: int) -> list[Party]:
        """The copies into a page, if nothing else was ever written there."""
        start, is_other, copies = pages.base + page * PAGESIZE, pages.written_bytes(page), []
        for (_, access), operation in self._targets.get(pages, {}).items():
            low, high = max(access.low - start, 0), min(access.high - start, PAGESIZE)
            if low >= high:
                continue
            if access.is_dense:
                is_other[low:high] = False
            else:
                (_, width), (pitch, _) = access.layout.shape, access.layout.strides
                is_gap = (np.arange(low, high) + (start - access.low)) % pitch >= width
                if is_gap.all():
                    continue
                is_other[low:high] &= is_gap
            copies.append((operation, access))
        return [] if is_other.any() else copies


def _span_of(pages: Pages, targets: list[tuple[Track | None, Access]]) -> range:
    return pages.span(min(access.low for _, access in targets), max(access.high for _, access in targets))
