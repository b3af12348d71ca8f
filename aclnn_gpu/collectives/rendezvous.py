"""Where ranks meet, as root info or a rank table tells them."""

import contextlib
import hashlib
import json
import os
import socket
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from ..core.hccl import Macro
from ..core.status import AclError
from . import environment
from .errors import invalid
from .origins import Origin
from .pytorch import torch
from .sockets import Address
from .stores import KeyValueStore, serve

MOST_RANKS = 4096

_MAGIC = b"aclnn-gpu root info 1\n"
_LARGEST_TABLE = 16 << 20
_OPEN_UP = "set HCCL_IF_IP or HCCL_SOCKET_IFNAME on every machine"

_uses: Counter[tuple[str, int]] = Counter()  # by name and rank


class Rendezvous(NamedTuple):
    address: Address
    name: str  # no other meeting there has it
    origin: Origin | None = None  # ours, if another job could come there too. Such a rendezvous may open late


def recurring(name: str, rank: int) -> str:
    """A name for the next of a series of meetings, which each rank counts for itself."""
    chosen = _next_name(name, rank)
    _uses[name, rank] += 1
    return chosen


def _next_name(name: str, rank: int) -> str:
    return f"{hashlib.sha256(name.encode()).hexdigest()[:16]}-{_uses[name, rank] + 1}"


def new_rendezvous() -> Rendezvous:
    torch()  # whose lack is better told before the other ranks wait
    return Rendezvous(serve(environment.own_host()), os.urandom(8).hex())


def root_info_of(rendezvous: Rendezvous) -> bytes:
    body = json.dumps([*rendezvous.address, rendezvous.name, socket.gethostname()]).encode()
    return (_MAGIC + b"%08x" % zlib.crc32(body) + body).ljust(Macro.HCCL_ROOT_INFO_BYTES, b"\0")


def of_root_info(data: bytes) -> Rendezvous:
    text = data.removeprefix(_MAGIC).rstrip(b"\0")
    is_intact = data.startswith(_MAGIC) and text[:8] == b"%08x" % zlib.crc32(text[8:])
    match _parsed(text[8:]) if is_intact else None:
        case [str(host), int(port), str(name), str(machine)] if environment.is_host(host) and 0 < port < 2**16:
            if environment.is_loopback(host) and machine != socket.gethostname():
                raise invalid(f"rootInfo is from {machine}, which listens on loopback only; {_OPEN_UP}")
            if not environment.is_loopback(host) and environment.is_loopback(environment.own_host()):
                raise invalid(f"rootInfo is from {host}, but this process listens on loopback only; {_OPEN_UP}")
            return Rendezvous(Address(host, port), name)
    raise invalid(
        f"rootInfo begins with {data[:8].hex(' ')}, and is damaged or not ours; "
        f"it must be all {len(data)} bytes that HcclGetRootInfo wrote on one rank"
    )


def of_rank_table(path: str, rank: int) -> tuple[Rendezvous, int]:
    """The rendezvous of a rank table, and its number of ranks. They meet at rank 0, on a port that all know."""
    try:
        with Path(path).open("rb") as file:
            servers, status = _servers_by_rank(_table(file.read(_LARGEST_TABLE + 1))), os.fstat(file.fileno())
    except OSError as error:
        raise invalid(f"clusterInfo is {path!r}, which cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise invalid(f"clusterInfo is {path!r}, which is no rank table: {error}") from None
    if rank >= len(servers):
        raise invalid(f"rank is {rank}; it must be below {len(servers)}, the number in {path!r}")

    own, port = environment.own_host(), environment.base_port()
    hosts = filter(environment.is_host, (servers[0].get("host_ip"), servers[0].get("server_id")))
    if environment.is_loopback(own):
        host = environment.LOOPBACK
    elif not (host := own if servers[rank] is servers[0] else str(next(hosts, ""))):
        raise invalid(f"clusterInfo is {path!r}, in which the server of rank 0 has no host_ip; it needs one")
    origin = Origin.of_this_process(rank, own, path, status)
    address, series = Address(host, port), json.dumps(servers)
    if rank == 0:
        _open(KeyValueStore(address, _next_name(series, rank)), origin)
    return Rendezvous(address, recurring(series, rank), origin), len(servers)


def _open(store: KeyValueStore, origin: Origin) -> None:
    try:
        serve(*store.address)
    except AclError as error:
        with contextlib.suppress(OSError):  # a job that has the port must learn that some of its ranks may be ours
            store.claim(os.urandom(8).hex(), origin.text())
        raise AclError(error.status, f"{error.message}; give each job a free HCCL_IF_BASE_PORT of its own") from None


def _table(data: bytes) -> Any:
    if len(data) > _LARGEST_TABLE:
        raise ValueError(f"it has more than {_LARGEST_TABLE >> 20} MiB")
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        fault = error.msg.removesuffix(" at").removesuffix(" starting")
        raise ValueError(f"it is not valid JSON at line {error.lineno}, column {error.colno}: {fault}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not valid {error.encoding.upper()}; save it as UTF-8") from None
    except RecursionError:
        raise ValueError("its brackets are nested too deeply") from None


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _servers_by_rank(table: Any) -> list[dict[str, Any]]:
    if not isinstance(table, dict):
        raise ValueError("it must be a JSON object")
    if table.get("status") != "completed":
        raise ValueError(f"status is {table.get('status')!r}; it must be 'completed'")
    placed = [
        (str(device.get("rank_id")), server)
        for server in _objects(table, "server_list")
        for device in _objects(server, "device")
    ]
    if len(placed) > MOST_RANKS:
        raise ValueError(f"it has {len(placed)} devices; it may have {MOST_RANKS}")
    servers = dict(placed)
    for rank in range(len(placed)):
        if str(rank) not in servers:
            raise ValueError(f"no device has the rank_id {rank}; each from 0 to {len(placed) - 1} must come once")
    return [servers[str(rank)] for rank in range(len(placed))]


def _objects(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = parent.get(key)
    if not (isinstance(items, list) and items and all(isinstance(item, dict) for item in items)):
        raise ValueError(f"{key} must be a list of one or more objects")
    return items
