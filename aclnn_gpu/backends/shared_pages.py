"""Host pages that other processes of the same user can map, given a number.

These are System V segments. Unlike files in /dev/shm they take no descriptor, escape Docker's limit of 64 MiB, and go
with the last process that maps them, however it ends.
"""

import ctypes
import os
from ctypes import c_int, c_size_t, c_ssize_t
from pathlib import Path

_PRIVATE_KEY = _REMOVE = 0
_OWNER_ONLY_AND_UNRESERVED = 0o10600
_libc = ctypes.CDLL(None)
_libc.shmget.argtypes = (c_int, c_size_t, c_int)
_libc.shmat.restype = c_ssize_t
_libc.shmdt.argtypes = (c_size_t,)

detach = _libc.shmdt  # takes the address that `create` or `attach` gave


def create(size: int) -> tuple[int, int]:
    """The number and the address of new pages of zeros."""
    number = _libc.shmget(_PRIVATE_KEY, size, _OWNER_ONLY_AND_UNRESERVED)
    try:
        address = attach(number)
    finally:
        _libc.shmctl(number, _REMOVE, None)  # Linux lets others attach it for as long as anyone has it
    if address is None:
        raise MemoryError(f"the system refused {size} bytes of shared memory; `ipcs -l` shows its limits")
    return number, address


def attach(number: int) -> int | None:
    """Maps pages that some process has created. None if they are gone, or are another user's."""
    address: int = _libc.shmat(number, None, 0)
    return None if address == -1 else address


def numbers_of_size(size: int) -> list[int]:
    """Those of all segments that were created with exactly that size."""
    listing = Path("/proc/sysvipc/shm")
    rows = map(str.split, listing.read_text().splitlines()[1:] if os.path.exists(listing) else ())
    return [int(number) for _, number, _, length, *_ in rows if int(length) == size]
