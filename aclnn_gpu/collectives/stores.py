"""Each process serves a small store of texts. Ranks meet in one of them, and leave word for each other in the rest."""

import os
import socket
from datetime import timedelta
from typing import Any, NamedTuple

from ..core.status import AclError, HcclResult
from ..core.threads import is_exiting, new_lock, run_apart
from .errands import abandon, shield_thread
from .pytorch import torch

_PATIENCE = timedelta(seconds=30)
_TO_CONNECT = timedelta(seconds=1)  # to a server that has just answered

_lock = new_lock()
_servers: dict["Address", Any] = {}  # by what was asked for


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"port {self.port} of {self.host}"


class Store:
    """The keys that begin with a prefix. Opening one raises an OSError if nothing listens; using it, a RuntimeError."""

    def __init__(self, address: Address, prefix: str) -> None:
        self.native = torch().distributed.PrefixStore(prefix, _client_of(address))
        self.native.set_timeout(_PATIENCE)

    def put(self, key: str, text: str) -> None:
        """Does not wait for the server."""
        self.native.set(key, text)

    def claim(self, key: str, text: str) -> str:
        """Puts the text unless there is one. Returns the one that is there now."""
        return _decoded(self.native.compare_set(key, "", text))

    def get(self, key: str) -> str | None:
        return _decoded(self.native.get(key)) if self.native.check([key]) else None

    def remove(self, key: str) -> None:
        self.native.delete_key(key)


def _client_of(address: Address) -> Any:
    """PyTorch would go on trying a dead server, and loudly, so the first try is short."""
    distributed = torch().distributed

    def connect(limit: timedelta) -> Any:
        socket.create_connection(address, 5).close()
        return distributed.TCPStore(*address, timeout=limit)

    try:
        return connect(_TO_CONNECT)
    except distributed.DistNetworkError:  # it looks up the host's name, which can stall for seconds
        return connect(_PATIENCE)


def _decoded(data: bytes) -> str:
    return data.decode(errors="replace")


def serve(host: str, port: int = 0) -> Address:
    """Starts a server, unless this process has one there. It lasts until the exit."""
    if is_exiting():
        raise AclError(HcclResult.HCCL_E_UNAVAIL, "the process is exiting, so no communicator can be made")
    wanted, distributed = Address(host, port), torch().distributed

    def start() -> None:
        shield_thread()
        with _lock:
            if wanted not in _servers:
                # Left to itself, PyTorch would listen on every interface.
                listener = socket.create_server(wanted, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
                options = {"is_master": True, "timeout": _PATIENCE, "wait_for_workers": False}
                bound = listener.getsockname()[1]
                _servers[wanted] = distributed.TCPStore(host, bound, master_listen_fd=listener.detach(), **options)

    try:
        run_apart(start)
    except OSError as error:
        where = f"{wanted}, which HCCL_IF_BASE_PORT sets" if port else host
        raise AclError(HcclResult.HCCL_E_TCP_CONNECT, f"cannot listen on {where}: {error.strerror}") from None
    return Address(host, _servers[wanted].port)


def _forget_servers() -> None:
    abandon(_servers.copy())
    _servers.clear()


os.register_at_fork(after_in_child=_forget_servers)
