"""Finds out whose fault a failure is. An engine knows only that a connection broke, or that time ran out.

Each rank keeps its latest call in its own store. The first to fail asks the others' stores, of which a dead rank's is
gone, and leaves its verdict in them all: by the time that they fail in turn, it may be gone itself.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable
from time import monotonic, sleep
from typing import NamedTuple, TypeVar

from ..core.status import AclError, HcclResult
from .background import start_background_job
from .errors import first_line, ranks
from .operations import Operation
from .team import VERDICT, Team

T = TypeVar("T")

_PATIENCE_SECONDS = 2.0
_SETTLING_SECONDS = 0.1  # a process that is dying closes its sockets one by one
_NAP_SECONDS = 0.01
_LONGEST_NOTE = 1000
_LATEST = "latest"
_DEAD, _LEFT = "its process has ended", "it has destroyed the communicator"
_STATUSES = {str(status.value): status for status in HcclResult if status}


class _Latest(NamedTuple):
    collectives: int  # that the rank has begun
    words: str


class FaultReporter:
    def __init__(self, team: Team) -> None:
        self._team, self._store = team, team.store_of(team.rank)
        self._collectives, self._began = 0, 0.0

    def note(self, operation: Operation) -> None:
        self._collectives += operation.is_collective
        self._began = monotonic()
        number = f"collective {self._collectives}, " * operation.is_collective
        self._store.put(_LATEST, f"{self._collectives} its latest call is {number}{operation}"[:_LONGEST_NOTE])

    def note_leaving(self) -> None:
        self._store.put(_LATEST, f"0 {_LEFT}")

    def judge(self, operation: Operation, cause: Exception) -> AclError:
        """Decides why an operation failed, and tells the other ranks."""
        team = self._team
        if isinstance(cause, AclError) and cause.status == HcclResult.HCCL_E_PARA:
            verdict = cause
        elif isinstance(cause, RuntimeError | OSError):
            verdict = self._inquire(operation, cause)
        else:
            verdict = AclError(HcclResult.HCCL_E_INTERNAL, f"rank {team.rank} failed: {first_line(cause)}")
        self.announce(verdict)
        return verdict

    def announce(self, verdict: AclError) -> None:
        def tell(rank: int) -> None:
            with contextlib.suppress(OSError):
                self._team.store_of(rank).claim(VERDICT, f"{verdict.status} {verdict.message}")

        if not self._verdict():
            _from_each(set(range(self._team.size)) - {self._team.rank}, tell)

    def _verdict(self) -> AclError | None:
        status, _, message = (self._store.get(VERDICT) or "").partition(" ")
        return AclError(_STATUSES[status], message) if status in _STATUSES else None

    def _inquire(self, operation: Operation, cause: Exception) -> AclError:
        team, start = self._team, monotonic()
        peers = {peer for peer, _ in (*operation.sends, *operation.receives)} | {team.rank}
        involved = range(team.size) if operation.is_collective else sorted(peers)
        is_overdue = start - self._began >= 0.99 * team.seconds
        while True:
            sleep(_SETTLING_SECONDS)
            if verdict := self._verdict():
                return verdict
            latest = _from_each(involved, self._ask)
            gone = [rank for rank in involved if rank in latest and latest[rank].words in (_DEAD, _LEFT)]
            if gone or is_overdue or monotonic() - start > 2 * _PATIENCE_SECONDS:
                break
        if verdict := self._verdict():
            return verdict

        latest = {rank: latest.get(rank) or _Latest(-1, "it does not answer") for rank in involved}
        late = [rank for rank in involved if latest[rank].collectives < self._collectives]
        late = late if operation.is_collective else [rank for rank in involved if rank != team.rank]
        if gone:
            status, summary = HcclResult.HCCL_E_REMOTE, f"lost {ranks(gone)}"
        elif is_overdue:
            status, whom = HcclResult.HCCL_E_TIMEOUT, f" for {ranks(late)}" if late else ""
            summary = f"waited{whom} for {team.seconds:g} s, which HCCL_EXEC_TIMEOUT sets"
        else:
            status, summary = HcclResult.HCCL_E_TCP_TRANSFER, f"could not go on: {first_line(cause)}"
        lines = [f"rank {rank}: {latest[rank].words}" for rank in involved]
        return AclError(status, "\n  ".join([f"rank {team.rank} {summary}", *lines]))

    def _ask(self, rank: int) -> _Latest | None:
        try:
            number, _, words = (self._team.store_of(rank).get(_LATEST) or "0 it has made no call").partition(" ")
            return _Latest(int(number), words)
        except ConnectionError:
            return _Latest(-1, _DEAD)
        except (OSError, ValueError):
            return None


def _from_each(numbers: Iterable[int], ask: Callable[[int], T | None]) -> dict[int, T]:
    """The answers that come in time. Each rank is asked on a thread of its own, as a frozen one never replies."""
    answers: dict[int, T | None] = {}
    expiry, asked = monotonic() + _PATIENCE_SECONDS, list(numbers)

    def collect(rank: int) -> None:
        answers[rank] = ask(rank)

    for rank in asked:
        start_background_job(functools.partial(collect, rank))
    while len(answers) < len(asked) and monotonic() < expiry:
        sleep(_NAP_SECONDS)
    return {rank: answer for rank, answer in answers.copy().items() if answer is not None}
