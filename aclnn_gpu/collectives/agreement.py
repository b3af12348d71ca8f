"""Ranks compare their calls, since an engine would move the wrong data, hang or abort if they differed.

An operation sends a note over Gloo to each peer: one for a collective, or one for each message. A collective matches
only the same collective, and the nth send to a rank its nth receive. Neither rank's operation can end before all its
notes are matched, so if both are left with some, they disagree. No GPU is waited for.
"""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator
from hashlib import blake2b
from struct import Struct
from typing import NamedTuple

from ..backends.interface import Queue
from ..core.status import AclError
from ..runtime.observers import observers
from ..runtime.sites import Site
from .errors import invalid
from .gloo import Parcel
from .operations import Operation, contents
from .team import Team

_COLLECTIVE, _SEND, _RECEIVE = range(3)
_LINE_BYTES = 1000
_NOTE = Struct(f"!B?QQ{_LINE_BYTES}s")


class _Note(NamedTuple):
    kind: int
    is_last: bool  # of its operation's to this peer
    terms: int  # a digest of what must be equal
    balance: int  # of a collective's parts. Over all ranks it comes to 0 if each is received as it is sent
    line: bytes  # the call in words


class Agreement:
    def __init__(self, team: Team) -> None:
        self._team = team
        self._expected: defaultdict[int, deque[Parcel]] = defaultdict(deque)  # all three are by peer
        self._surplus: defaultdict[int, int] = defaultdict(int)  # how many more notes we asked for than we sent
        self._unmatched: defaultdict[int, list[_Note]] = defaultdict(list)  # of a batch that outlasts our operation
        self._sent: list[Parcel] = []

    def run(self, operation: Operation, queue: Queue, site: Site | None) -> None:
        line = (f"{operation}, at {site}" if site else str(operation)).encode(errors="replace")
        line = line if len(line) <= _LINE_BYTES else line[: _LINE_BYTES - 3] + b"..."
        if operation.is_collective:
            self._compare_calls(self._call_note(operation, line))
            return operation.run(self._team.engine, queue)
        notes = self._message_notes(operation, line)
        for peer, own in notes.items():
            self._post(peer, own)
        if sum(map(len, notes.values())) > 1:  # one peer may not come until another has had its data
            return operation.run(self._team.engine, queue, lambda: self._compare_messages(notes))
        self._compare_messages(notes)
        operation.run(self._team.engine, queue)

    # Writing notes

    def _call_note(self, operation: Operation, line: bytes) -> _Note:
        rank = self._team.rank
        sent = sum(_digest(rank, peer, contents(b)) for peer, b in operation.sends if b.length and peer != rank)
        received = sum(_digest(peer, rank, contents(b)) for peer, b in operation.receives if b.length and peer != rank)
        return _Note(_COLLECTIVE, True, _digest(operation.name, operation.terms), (sent - received) % 2**64, line)

    def _message_notes(self, operation: Operation, line: bytes) -> dict[int, list[_Note]]:
        """A note for each send and receive, by peer. An empty message needs no counterpart."""
        notes = defaultdict(list)
        for kind, messages in ((_SEND, operation.sends), (_RECEIVE, operation.receives)):
            for peer, buffer in messages:
                if buffer.length and peer != self._team.rank:
                    notes[peer].append(_Note(kind, False, _digest(contents(buffer)), 0, line))
        return {peer: [*own[:-1], own[-1]._replace(is_last=True)] for peer, own in notes.items()}

    def _post(self, peer: int, notes: list[_Note]) -> None:
        """Sends notes to a peer.

        It asks for as many at once, so that the peer's delivery never waits while we wait for another.
        """
        gloo = self._team.gloo
        for note in notes:
            if self._surplus[peer]:
                self._surplus[peer] -= 1
            else:
                self._expected[peer].append(gloo.expect(peer, _NOTE.size))
            self._sent.append(gloo.post(peer, _NOTE.pack(*note)))

    # Reading them

    def _next_operation(self, peer: int) -> list[_Note]:
        notes: list[_Note] = []
        while not (notes and notes[-1].is_last):
            if not self._expected[peer]:
                self._expected[peer].append(self._team.gloo.expect(peer, _NOTE.size))
                self._surplus[peer] += 1
            notes.append(_Note(*_NOTE.unpack(self._expected[peer].popleft().wait())))
        return notes

    def _compare_calls(self, own: _Note) -> None:
        peers = [rank for rank in range(self._team.size) if rank != self._team.rank]
        for peer in peers:
            self._post(peer, [own])
        calls = {peer: (self._unmatched[peer] or self._next_operation(peer))[0] for peer in peers}
        calls[self._team.rank] = own
        is_alike = all((call.kind, call.terms) == (own.kind, own.terms) for call in calls.values())
        if not is_alike or sum(call.balance for call in calls.values()) % 2**64:
            raise self._disagreement(calls)
        self._wait_for_delivery()

    def _compare_messages(self, notes: dict[int, list[_Note]]) -> None:
        for peer, own in notes.items():
            while own:
                theirs = self._unmatched[peer] or self._next_operation(peer)
                calls, pairs = {self._team.rank: own[0], peer: theirs[0]}, list(_take_pairs(own, theirs))
                if (own and theirs) or any(first.terms != second.terms for first, second in pairs):
                    raise self._disagreement(calls)
                self._unmatched[peer] = theirs
        self._wait_for_delivery()

    def _wait_for_delivery(self) -> None:
        while self._sent:
            self._sent.pop().wait()

    def _disagreement(self, notes: dict[int, _Note]) -> AclError:
        """The error for ranks whose calls differ.

        Of the ranks that have a checker, the first to get here reports it.
        """
        lines = {rank: note.line.rstrip(b"\0").decode(errors="replace") for rank, note in notes.items()}
        calls, rank = [f"rank {rank}: {line}" for rank, line in sorted(lines.items())], str(self._team.rank)
        with contextlib.suppress(OSError):
            if observers and self._team.store_of(min(notes)).claim("reporter", rank) == rank:
                for observer in observers:
                    observer.disagreed(calls)
        return invalid("\n  ".join(["the ranks disagree:", *calls]))


def _take_pairs(own: list[_Note], theirs: list[_Note]) -> Iterator[tuple[_Note, _Note]]:
    """Removes the counterparts from both lists."""
    for kind, opposite in ((_SEND, _RECEIVE), (_RECEIVE, _SEND)):
        sides = [note for note in own if note.kind == kind], [note for note in theirs if note.kind == opposite]
        for first, second in zip(*sides, strict=False):
            own.remove(first)
            theirs.remove(second)
            yield first, second


def _digest(*values: object) -> int:
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest())
