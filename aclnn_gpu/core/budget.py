"""A bound in bytes on what several caches hold together."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

from .threads import new_lock

_LEAST_ENTRIES = 4  # so that a loop over a few huge ones does not make each anew at every turn


class Budget:
    def __init__(self, most_bytes: int, evict: Callable[..., object]) -> None:
        """`evict` is called with the oldest entries, until the rest fit."""
        self._most_bytes, self._evict = most_bytes, evict
        self._sizes: OrderedDict[Hashable, int] = OrderedDict()
        self._bytes = 0
        self._lock = new_lock()

    def charge(self, entry: Hashable, size: int) -> None:
        with self._lock:
            self._sizes[entry] = self._sizes.get(entry, 0) + size
            self._bytes += size
            while self._bytes > self._most_bytes and len(self._sizes) > _LEAST_ENTRIES:
                self._evict(oldest := next(iter(self._sizes)))
                self.refund(oldest)

    def clear(self) -> None:
        with self._lock:
            self._sizes, self._bytes = OrderedDict(), 0

    def refund(self, entry: Hashable) -> None:
        with self._lock:
            if entry in self._sizes:
                self._bytes -= self._sizes[entry]
                del self._sizes[entry]
