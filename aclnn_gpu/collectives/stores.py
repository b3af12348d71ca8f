"""Each process serves a small store of texts. Ranks meet in one of them, and leave word for each other in the rest.

A request is one connection: a line of JSON that names a room and offers entries, answered by all that the room holds.
PyTorch's own store would look up the name of each peer's address, which can stall for many seconds.
"""

import contextlib
import errno
import functools
import os
from json import dumps, loads
from socket import AF_INET, AF_INET6, SO_REUSEADDR, SOL_SOCKET, SOMAXCONN, SocketType
from time import sleep
from typing import Any, NamedTuple

from ..core.status import AclError, HcclResult
from ..core.threads import NAP_SECONDS, is_exiting, new_lock, start_thread
from .background import shield_thread
from .sockets import Address, withhold

Entries = dict[str, str]  # in the order of their arrival

_PATIENCE_SECONDS = 3.0
_LONGEST_LINE = 1 << 28

_lock = new_lock()
_servers: dict[Address, Address] = {}  # by what was asked for
_rooms: dict[tuple[Address, str], Entries] = {}


class KeyValueStore(NamedTuple):
    """One room of a process's store.

    Use raises a ConnectionError if that process has ended, and another OSError if it is silent.
    """

    address: Address
    room: str

    def look(self, offers: Entries | None = None) -> Entries:
        """Adds the offers whose keys are free. Returns all that is there now."""
        with _lock:
            if self.address in _servers.values():
                entries = _rooms.setdefault(self, {})
                for key, text in (offers or {}).items():
                    entries.setdefault(key, text)
                return entries.copy()
        with contextlib.closing(_new_socket(self.address)) as connection:
            connection.settimeout(_PATIENCE_SECONDS)
            connection.connect(self.address)
            _send(connection, [self.room, offers or {}])
            return _entries(_receive(connection))

    def claim(self, key: str, text: str) -> str:
        """Puts the text unless there is one. Returns the one that is there now."""
        return self.look({key: text}).get(key, "")

    def get(self, key: str) -> str | None:
        return self.look().get(key)

    def put(self, key: str, text: str) -> None:
        """Sets an entry, in a store that this process serves."""
        with _lock:
            _rooms.setdefault(self, {})[key] = text


def serve(host: str, port: int = 0) -> Address:
    """Starts a server, unless this process has one there. It lasts until the exit."""
    if is_exiting():
        raise AclError(HcclResult.HCCL_E_UNAVAIL, "the process is exiting, so no communicator can be made")
    wanted = Address(host, port)
    with _lock:
        if wanted not in _servers:
            _servers[wanted] = _listen(wanted)
        return _servers[wanted]


def _listen(wanted: Address) -> Address:
    listener = _new_socket(wanted)
    try:
        listener.bind(wanted)
        listener.listen(SOMAXCONN)
    except OSError as error:
        listener.close()
        where = wanted if wanted.port else wanted.host
        raise AclError(HcclResult.HCCL_E_TCP_CONNECT, f"cannot listen on {where}: {error.strerror}") from None
    listener.settimeout(None)
    address = wanted._replace(port=listener.getsockname()[1])
    if not start_thread(functools.partial(_accept, listener, address)):
        listener.close()
        raise AclError(HcclResult.HCCL_E_UNAVAIL, "no thread can be started for the communicator")
    return address


def _accept(listener: Any, address: Address) -> None:
    shield_thread()
    while True:
        try:
            descriptor, _ = listener._accept()  # `accept` would call `socket.socket`, which tests often replace
        except OSError:  # such as a lack of descriptors, which may pass
            sleep(NAP_SECONDS)
            continue
        if not start_thread(answer := functools.partial(_answer, descriptor, address)):
            answer()


def _answer(descriptor: int, address: Address) -> None:
    with contextlib.suppress(OSError), contextlib.closing(SocketType(fileno=descriptor)) as connection:
        withhold(descriptor)
        connection.settimeout(10 * _PATIENCE_SECONDS)
        match _receive(connection):
            case [str(room), offers]:
                _send(connection, KeyValueStore(address, room).look(_entries(offers)))


def _new_socket(address: Address) -> SocketType:
    made = SocketType(AF_INET6 if ":" in address.host else AF_INET)
    made.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)  # for clients too, which may chance upon the port of a rank table
    withhold(made.fileno())
    return made


def _send(connection: SocketType, value: object) -> None:
    connection.sendall(dumps(value).encode() + b"\n")


def _receive(connection: SocketType) -> object:
    line = bytearray()
    while not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
        if not (part := connection.recv(1 << 16)):
            raise ConnectionResetError(errno.ECONNRESET, "the connection was closed")
        line += part
    try:
        return loads(line)
    except (ValueError, RecursionError):
        return None


def _entries(value: object) -> Entries:
    if isinstance(value, dict) and all(isinstance(text, str) for text in value.values()):
        return value
    raise OSError(errno.EPROTO, "what answers there is not a rank")


def _forget_servers() -> None:
    _servers.clear()
    _rooms.clear()


os.register_at_fork(after_in_child=_forget_servers)
