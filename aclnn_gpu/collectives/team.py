"""The ranks of a communicator find each other, and choose their engine."""

import functools
import sys
from collections.abc import Callable
from json import dumps, loads
from os import urandom
from typing import NamedTuple

from ..runtime.device import Device
from . import environment
from .admission import admit
from .engine import Engine
from .errors import invalid
from .gloo import GlooEngine
from .meetings import Meeting
from .rendezvous import Rendezvous
from .sockets import Address
from .stores import KeyValueStore

VERDICT = "verdict"  # the key under which a rank that fails tells each of the others

_GET_NCCL = "pip install nvidia-nccl-cu12, or nvidia-nccl-cu13 with the extra cuda13"

_has_explained = False  # why GPUs use Gloo


class Terms(NamedTuple):
    """What one rank brings to the meeting."""

    rendezvous: Rendezvous
    rank: int
    size: int
    device: Device
    address: Address  # of its process's store
    connect_seconds: float
    execute_seconds: float


class Member(NamedTuple):
    """What a rank tells the others about itself."""

    host: str
    port: int
    size: int
    card: str  # empty if it cannot use NCCL
    nonce: str

    @classmethod
    def parse(cls, text: str) -> "Member":
        match loads(text):
            case [str(host), int(port), int(size), str(card), str(nonce)]:
                if environment.is_host(host):
                    return cls(host, port, size, card, nonce)
        raise ValueError(f"a rank introduced itself as {text[:80]!r}")

    @property
    def address(self) -> Address:
        return Address(self.host, self.port)


class Team:
    def __init__(self, terms: Terms, is_given_up: Callable[[], bool]) -> None:
        self.rank, self.size, self.seconds = terms.rank, terms.size, terms.execute_seconds
        device, host = terms.device.native, terms.address.host
        own = Member(*terms.address, self.size, _card_of(terms.device), urandom(8).hex())
        meeting = Meeting(terms.rendezvous, self.size, terms.connect_seconds, is_given_up)
        if terms.rendezvous.origin:
            admit(meeting, terms.rendezvous.origin)
        self.name, self.members = meeting.store.room, _meet(meeting, self.rank, own)
        self.gloo = GlooEngine(meeting, self.rank, host, device, self.seconds)
        self.engine: Engine = self.gloo
        cards = {member.card for member in self.members}
        if all(cards) and len(cards) == self.size:
            from . import nccl

            nccl.choose_interface(host)
            identity = self.gloo.gather_bytes(nccl.new_id(device, self.rank))[0]
            verdict = functools.partial(self.store_of(self.rank).get, VERDICT)
            communicator = nccl.connect(identity, self.rank, device, meeting)
            self.engine = nccl.NcclEngine(communicator, device, self.seconds, self.gloo, verdict)
        elif device.ordinal is not None and self.size > 1:
            self._explain("ranks share a card" if all(cards) else f"a rank lacks NCCL ({_GET_NCCL})")
        self.gloo.gather_bytes(b"!")  # after which nobody needs the rendezvous
        self.gloo.limit_waits()

    def store_of(self, rank: int) -> KeyValueStore:
        return KeyValueStore(self.members[rank].address, f"{self.name}/{rank}")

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


def _meet(meeting: Meeting, rank: int, own: Member) -> list[Member]:
    offers = {f"member {rank}": dumps(own)}
    while True:
        entries = meeting.look(offers)
        members = {n: Member.parse(text) for n in range(own.size) if (text := entries.get(f"member {n}"))}
        if members.get(rank) != own:
            raise invalid(f"rank is {rank}, which is taken; ranks must differ, and root info serves only once")
        for peer, member in members.items():
            if member.size != own.size:
                raise invalid(f"rank {peer} counts {member.size} ranks, and this one {own.size}; they must agree")
        meeting.missing = [peer for peer in range(own.size) if peer not in members]
        if not meeting.missing:
            return list(members.values())
        meeting.nap()
