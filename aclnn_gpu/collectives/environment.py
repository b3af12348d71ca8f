"""HCCL's environment variables. They are read whenever a communicator is made."""

import contextlib
import fcntl
import ipaddress
import math
import os
import socket
import struct

from ..core.status import AclError
from .errors import invalid

LOOPBACK = "127.0.0.1"
NEVER = 2e6  # seconds; the engines count milliseconds in 32 bits

_SIOCGIFADDR = 0x8915


def connect_seconds() -> float:
    return _seconds("HCCL_CONNECT_TIMEOUT", 120)


def execute_seconds() -> float:
    return _seconds("HCCL_EXEC_TIMEOUT", 1836)


def base_port() -> int:
    text = os.environ.get("HCCL_IF_BASE_PORT") or "60000"
    if not (text.isdecimal() and 1024 <= int(text) <= 65535):
        raise _refusal("HCCL_IF_BASE_PORT", "a port from 1024 to 65535")
    return int(text)


def own_host() -> str:
    """The one address that this process listens on."""
    if text := os.environ.get("HCCL_IF_IP"):
        if not is_host(text):
            raise _refusal("HCCL_IF_IP", "one IPv4 or IPv6 address of this machine")
        return text
    if rule := os.environ.get("HCCL_SOCKET_IFNAME"):
        hosts = _interfaces()
        for name in sorted(hosts, key=lambda name: (is_loopback(hosts[name]), name.startswith("docker"), name)):
            if _is_chosen(name, rule):
                return hosts[name]
        raise _refusal("HCCL_SOCKET_IFNAME", f"a rule that chooses one of {', '.join(hosts)}")
    return LOOPBACK


def interface_of(host: str) -> str | None:
    return "lo" if is_loopback(host) else {address: name for name, address in _interfaces().items()}.get(host)


def is_host(text: object) -> bool:
    """Whether `text` is the numeric address of one machine. Names are never looked up."""
    try:
        address = ipaddress.ip_address(text if isinstance(text, str) else "")
    except ValueError:
        return False
    return not (address.is_unspecified or address.is_multicast)


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback


def _is_chosen(name: str, rule: str) -> bool:
    """Whether a rule chooses a network interface.

    A rule lists prefixes, or after "=" whole names. A "^" in front makes them the ones to avoid.
    """
    listed = rule.removeprefix("^")
    is_listed = name in listed[1:].split(",") if listed.startswith("=") else name.startswith(tuple(listed.split(",")))
    return is_listed != rule.startswith("^")


def _interfaces() -> dict[str, str]:
    """The IPv4 address of each network interface, by its name."""
    hosts = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has none
                hosts[name] = socket.inet_ntoa(
                    fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", name.encode()))[20:24]
                )
    return hosts


def _seconds(name: str, default: float) -> float:
    try:
        seconds = float(os.environ.get(name) or default)
    except ValueError:
        seconds = math.nan
    if not (seconds == 0 or seconds >= 0.01):
        raise _refusal(name, "at least 0.01 seconds, or 0 for no limit")
    return min(seconds or NEVER, NEVER)


def _refusal(name: str, rule: str) -> AclError:
    return invalid(f"{name} is {os.environ[name]!r}; it must be {rule}")
