"""Under the checker, ranks compare their calls before any data moves."""

import hashlib
from collections import Counter

from ..core.status import AclError
from ..runtime.observer import observers
from ..runtime.sites import Site
from .errors import invalid
from .operations import Operation, contents
from .team import Team

_LINE_BYTES = 1024
_DIGEST_BYTES = 16


class Agreement:
    def __init__(self, team: Team) -> None:
        self._team = team
        self._messages: Counter[tuple[int, int]] = Counter()  # by sender and receiver

    def require(self, operation: Operation, site: Site) -> None:
        if operation.is_collective:
            self._compare_calls(operation, site)
        self._compare_messages(operation, site)
        if operation.is_collective and (operation.sends or operation.receives):
            self._team.gloo.gather_bytes(b"!")  # or a rank with nothing to wait for could be gone before it is asked

    def _compare_calls(self, operation: Operation, site: Site) -> None:
        team, digest = self._team, hashlib.sha256(str(operation).encode()).digest()[:_DIGEST_BYTES]
        line = f"{operation}, at {site}".encode(errors="replace")[:_LINE_BYTES].ljust(_LINE_BYTES)
        calls = team.gloo.gather_bytes(digest + line)
        if all(call.startswith(digest) for call in calls):
            return
        lines = {rank: call[_DIGEST_BYTES:].decode(errors="replace").rstrip() for rank, call in enumerate(calls)}
        error = _disagreement(lines, is_reported=team.rank == [m.is_checked for m in team.members].index(True))
        team.gloo.gather_bytes(b"!")  # a launcher ends all ranks when one fails, so the report must be out first
        raise error

    def _compare_messages(self, operation: Operation, site: Site) -> None:
        """Neither end waits: the first leaves word in the receiver's store, and the second compares."""
        team = self._team
        for is_sent, messages in ((True, operation.sends), (False, operation.receives)):
            for peer, buffer in messages:
                if peer == team.rank or not (buffer.length or operation.is_collective):
                    continue
                sender, receiver = route = (team.rank, peer) if is_sent else (peer, team.rank)
                self._messages[route] += 1
                key = f"message {self._messages[route]} from {sender}"
                action = f"sends {contents(buffer)} to" if is_sent else f"receives {contents(buffer)} from"
                own = f"{contents(buffer)}\n{operation.name} {action} rank {peer}, at {site}"
                store = team.store_of(receiver)
                if (first := store.claim(key, own)) != own:
                    store.remove(key)
                    (theirs, _, their_line), (ours, _, our_line) = first.partition("\n"), own.partition("\n")
                    if theirs != ours:
                        raise _disagreement({peer: their_line, team.rank: our_line}, is_reported=True)


def _disagreement(lines: dict[int, str], is_reported: bool) -> AclError:
    calls = [f"rank {rank}: {line}" for rank, line in sorted(lines.items())]
    for observer in observers if is_reported else ():
        observer.disagreed(calls)
    return invalid("\n  ".join(["the ranks disagree:", *calls]))
