"""The ranks of a communicator find each other, and choose their engine."""

import functools
import json
import os
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from ..core.status import AclError, HcclResult
from ..runtime.device import Device
from ..runtime.observer import observers
from . import environment
from .engine import Engine
from .errors import first_line, invalid, ranks
from .gloo import GlooEngine
from .stores import Address, Store
from .venues import Venue

VERDICT = "verdict"  # the key under which a rank that fails tells each of the others

_LONGEST_NAP_SECONDS = 0.05
_GET_NCCL = "pip install nvidia-nccl-cu12, or nvidia-nccl-cu13 with the extra cuda13"

_has_explained = False  # why GPUs use Gloo


class Terms(NamedTuple):
    """What one rank brings to the meeting."""

    venue: Venue
    rank: int
    size: int
    device: Device
    address: Address  # of its process's store
    connect_seconds: float
    execute_seconds: float


class Member(NamedTuple):
    """What it tells the others."""

    host: str
    port: int
    size: int
    card: str  # empty if it cannot use NCCL
    is_checked: bool
    nonce: str

    @classmethod
    def parse(cls, text: str) -> "Member":
        match json.loads(text):
            case [str(host), int(port), int(size), str(card), bool(is_checked), str(nonce)]:
                if environment.is_host(host):
                    return cls(host, port, size, card, is_checked, nonce)
        raise ValueError(f"a rank introduced itself as {text[:80]!r}")

    @property
    def address(self) -> Address:
        return Address(self.host, self.port)


class Team:
    def __init__(self, terms: Terms, is_given_up: Callable[[], bool]) -> None:
        self.rank, self.size, self.name, self.seconds = terms.rank, terms.size, terms.venue.name, terms.execute_seconds
        self._stores: dict[int, Store] = {}
        device, host = terms.device.native, terms.address.host
        is_checked = any(observer.compares_ranks for observer in observers)
        own = Member(*terms.address, self.size, _card_of(terms.device), is_checked, os.urandom(8).hex())
        store, self.members = _meet(terms, own, is_given_up)
        self.gloo = GlooEngine(store, self.rank, self.size, host, device, terms.connect_seconds)
        self.engine: Engine = self.gloo
        cards = {member.card for member in self.members}
        if all(cards) and len(cards) == self.size:
            from . import nccl

            nccl.choose_interface(host)
            identity = self.gloo.gather_bytes(nccl.new_id(device, self.rank))[0]
            verdict = functools.partial(self.store_of(self.rank).get, VERDICT)
            self.engine = nccl.NcclEngine(identity, self.rank, self.size, device, self.seconds, self.gloo, verdict)
        elif device.ordinal is not None and self.size > 1:
            self._explain("ranks share a card" if all(cards) else f"a rank lacks NCCL ({_GET_NCCL})")
        self.gloo.gather_bytes(b"!")  # after which nobody needs the venue
        self.gloo.limit_waits(self.seconds)

    def store_of(self, rank: int) -> Store:
        if rank not in self._stores:
            self._stores[rank] = self.open_store_of(rank)
        return self._stores[rank]

    def open_store_of(self, rank: int) -> Store:
        return Store(self.members[rank].address, f"{self.name}/{rank}")

    def _explain(self, reason: str) -> None:
        global _has_explained
        if self.rank == 0 and not _has_explained:
            print(f"aclnn-gpu: {reason}, so collectives go through Gloo and host memory", file=sys.stderr)
        _has_explained |= self.rank == 0 or self.members[0].address != self.members[self.rank].address


def _card_of(device: Device) -> str:
    if device.native.ordinal is None:
        return ""
    try:
        from . import nccl
    except ImportError:
        return ""
    return nccl.card_of(device.native)


def _meet(terms: Terms, own: Member, is_given_up: Callable[[], bool]) -> tuple[Store, list[Member]]:
    venue, start = terms.venue, time.monotonic()
    members: dict[int, Member] = {}
    missing = [0]

    def nap() -> None:
        waited = time.monotonic() - start
        if waited > terms.connect_seconds or is_given_up():
            raise AclError(
                HcclResult.HCCL_E_TIMEOUT,
                f"{ranks(missing)} of {terms.size} did not arrive at {venue.address} "
                f"within {terms.connect_seconds:g} s, which HCCL_CONNECT_TIMEOUT sets",
            )
        time.sleep(min(waited / 8, _LONGEST_NAP_SECONDS))

    while not (store := _open(venue)):
        nap()
    try:
        if Member.parse(store.claim(f"member {terms.rank}", json.dumps(own))) != own:
            raise invalid(f"rank is {terms.rank}, which is taken; ranks must differ, and root info serves only once")
        missing = list(range(terms.size))
        while True:
            members |= {rank: Member.parse(text) for rank in missing if (text := store.get(f"member {rank}"))}
            for rank, member in members.items():
                if member.size != terms.size:
                    raise invalid(f"rank {rank} counts {member.size} ranks, and this one {terms.size}; they must agree")
            if not (missing := [rank for rank in missing if rank not in members]):
                return store, [members[rank] for rank in range(terms.size)]
            nap()
    except RuntimeError as error:
        raise AclError(
            HcclResult.HCCL_E_REMOTE, f"the root's process ended before {ranks(missing)} of {terms.size} had arrived"
        ) from error


def _open(venue: Venue) -> Store | None:
    try:
        return Store(venue.address, venue.name)
    except OSError as error:
        if venue.may_open_late:
            return None
        raise AclError(
            HcclResult.HCCL_E_TCP_CONNECT,
            f"the root, at {venue.address}, cannot be reached ({first_line(error)}); its process must still be running",
        ) from None
