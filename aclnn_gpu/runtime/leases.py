"""Memory that is freed when the object that owns it is, with no Python code in a finaliser."""

from collections.abc import Hashable

from .allocations import Allocation, lock


class Lease:
    """An allocation that belongs to an object, whose finaliser puts the lease in `expired`."""

    allocation: Allocation | None = None
    writer: Hashable = None  # if set when allocating, the stream that will first use the memory

    def end(self, allocation: Allocation) -> None:
        """Frees it. This is called again if it is interrupted."""
        raise NotImplementedError


expired: dict[Lease, None] = {}


def end_expired_leases() -> None:
    with lock:
        for lease in tuple(expired):
            if lease.allocation and lease.allocation.is_live:
                lease.end(lease.allocation)
            lease.allocation = None
            expired.pop(lease, None)
