"""Small records in shared memory, which describe what a process has exported. A token of 64 bits leads to one."""

import ctypes
import os
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from ..backends import shared_pages
from ..backends.host import is_mapped
from ..core.finalisers import on_release
from ..core.status import AclError, Status
from ..core.threads import new_lock

_RECORD_BYTES, _RECORDS_PER_SEGMENT = 512, 256
_SEGMENT_BYTES = _RECORD_BYTES * _RECORDS_PER_SEGMENT

_lock = new_lock()
_unused: list[tuple[int, int, object]] = []  # never reused, so that a stale token stays stale
os.register_at_fork(after_in_child=_unused.clear)


def _places_in_new_segment() -> Iterator[tuple[int, int, object]]:
    """For each record, the high bits of its token, its address, and what keeps it mapped."""
    number, address = shared_pages.create(_SEGMENT_BYTES)
    mapping = on_release(shared_pages.detach, address)
    return ((number << 32 | k << 24, address + k * _RECORD_BYTES, mapping) for k in range(_RECORDS_PER_SEGMENT))


class SharedRecord(ctypes.Structure):
    """A token holds the segment's number, the record's place there, and 24 random bits."""

    _fields_: ClassVar[Any] = (("token", ctypes.c_uint64), ("source", ctypes.c_char * 32), ("owner", ctypes.c_int32))
    SOURCE: ClassVar[str]  # the function that gives out such tokens
    mapping: object

    @classmethod
    def create(cls) -> Self:
        assert ctypes.sizeof(cls) <= _RECORD_BYTES
        with _lock:
            if not _unused:
                _unused.extend(_places_in_new_segment())
            place, address, mapping = _unused.pop()
        record = cls.from_address(address)
        record.mapping, record.source, record.owner = mapping, cls.SOURCE.encode(), os.getpid()
        record.token = place | int.from_bytes(os.urandom(3)) | 1
        return record

    @classmethod
    def find(cls, token: int, name: str, shown: str) -> Self:
        """`name` and `shown` are those of the argument that held the token."""
        if token and (segment := shared_pages.attach(token >> 32)):
            record = cls.from_address(address := segment + (token >> 24) % _RECORDS_PER_SEGMENT * _RECORD_BYTES)
            is_readable = is_mapped(segment, address + _RECORD_BYTES)
            if is_readable and (record.token, record.source) == (token, cls.SOURCE.encode()):
                record.mapping = on_release(shared_pages.detach, segment)
                return record
            shared_pages.detach(segment)
        raise AclError(
            Status.ACL_ERROR_RT_PARAM_INVALID,
            f"{name} is {shown}; it must come from {cls.SOURCE}, in a running process of this user that has not "
            "closed or freed what it exported",
        )

    def withdraw(self) -> None:
        """Makes the token stale. Those who have the record keep it."""
        if self.owner == os.getpid():  # and not a forked child
            self.token = 0
