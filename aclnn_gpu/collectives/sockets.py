"""Keeps our sockets from child processes. Peers learn of a rank's death when they close, which a copy would put off.

A socket is marked by the signal that it would send under O_ASYNC, which none of ours has. Unlike a list of descriptors,
that cannot go stale when Gloo closes one. `sdk/c/forks.c` goes by the same mark for a fork from C.
"""

import contextlib
import ctypes
import os
from collections.abc import Callable, Collection
from fcntl import F_GETSIG, F_SETSIG, fcntl
from os import close, dup2, listdir, set_inheritable
from socket import AF_INET, AF_INET6, inet_ntop
from struct import unpack_from
from typing import NamedTuple, TypeVar

from ..core.status import AclError, HcclResult

T = TypeVar("T")

_MARK = 33  # a signal that the C library keeps from programs
_HOST_BYTES: dict[int, slice] = {AF_INET: slice(4, 8), AF_INET6: slice(8, 24)}  # of a sockaddr
_ATTEMPTS = 100

# Wrapping a descriptor in Python's socket could change its blocking mode. These keep the GIL, as they never wait.
_libc = ctypes.PyDLL(None)
_has_marked = False


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"port {self.port} of {self.host}"


def withhold(descriptor: int) -> None:
    global _has_marked
    _has_marked = True
    with contextlib.suppress(OSError):  # it was closed meanwhile
        set_inheritable(descriptor, False)
        fcntl(descriptor, F_SETSIG, _MARK)


def withhold_those_at(listeners: Collection[Address]) -> None:
    """Withholds the sockets of these listeners, and both ends of their connections."""
    for descriptor, ends in _sockets().items():
        if any(end in listeners for end in ends):
            withhold(descriptor)


def find_listener(listen: Callable[[], T]) -> tuple[T, Address]:
    """Calls a library that does not tell where it listens, and again if another thread opened a socket meanwhile."""
    for _ in range(_ATTEMPTS):
        before, made = set(_sockets().values()), listen()
        match [own for own, peers in set(_sockets().values()) - before if not peers]:
            case [address]:
                return made, address
    raise AclError(HcclResult.HCCL_E_INTERNAL, "the socket on which Gloo listens cannot be found in /proc/self/fd")


def _sockets() -> dict[int, tuple[Address, Address | None]]:
    """The own end and the peer's of each that is bound, by descriptor."""
    return {
        descriptor: (own, _end(_libc.getpeername, descriptor))
        for descriptor in _descriptors()
        if (own := _end(_libc.getsockname, descriptor)) and own.port
    }


def _end(ask: Callable[..., int], descriptor: int) -> Address | None:
    data = ctypes.create_string_buffer(128)
    if ask(descriptor, data, ctypes.byref(ctypes.c_uint32(len(data)))):
        return None
    (family,), (port,) = unpack_from("H", data), unpack_from("!H", data, 2)
    return Address(inet_ntop(family, data.raw[_HOST_BYTES[family]]), port) if family in _HOST_BYTES else None


def _descriptors() -> list[int]:
    return [int(name) for name in listdir("/proc/self/fd")]


def _drop_marked() -> None:
    """Points the marked descriptors at /dev/null.

    Their numbers stay taken, as the objects that own them may yet close them.
    """
    global _has_marked
    if _has_marked:
        _has_marked, nothing = False, os.open(os.devnull, os.O_RDWR)
        for descriptor in _descriptors():
            with contextlib.suppress(OSError):  # that of the listing itself
                if fcntl(descriptor, F_GETSIG) == _MARK:
                    dup2(nothing, descriptor, inheritable=False)
        close(nothing)


os.register_at_fork(after_in_child=_drop_marked)
