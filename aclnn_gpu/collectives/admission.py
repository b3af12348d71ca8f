"""Keeps two jobs with equal rank tables apart. Both come to the same port, where only one has its rank 0.

Each process enters its origin in the store. All read the entries in the order of their arrival, so all judge alike.
"""

from os import urandom
from time import monotonic, sleep

from .errors import invalid
from .meetings import LONGEST_NAP_SECONDS, Meeting
from .origins import REMEDY, Origin
from .stores import Entries

_ROOT, _CLOSED = "root", "closed"
# Where nothing tells two jobs apart, they still show by a rank that comes twice. It gets this long to come.
_RIVAL_SECONDS = 3.0


def admit(meeting: Meeting, own: Origin) -> None:
    """Returns when the job has all its ranks, and moves the meeting to a room that only they enter."""
    key, closing = urandom(8).hex() if own.rank else _ROOT, None
    offers = {key: own.text()}
    while True:
        if _ROOT in (entries := meeting.look(offers)):
            admitted = _admitted(meeting, entries, key)
            meeting.missing = [rank for rank in range(meeting.size) if rank not in admitted]
            if _CLOSED in entries:
                meeting.store = meeting.store._replace(room=entries[_CLOSED])
                return
            if key == _ROOT and not meeting.missing:
                is_certain = own.job or len({(origin.host, origin.lineage[0]) for origin in admitted.values()}) == 1
                closing = closing or monotonic() + (0 if is_certain else min(_RIVAL_SECONDS, meeting.seconds_left / 2))
                if monotonic() >= closing:
                    offers[_CLOSED] = urandom(8).hex()
                    continue
        meeting.nap()


def _admitted(meeting: Meeting, entries: Entries, own_key: str) -> dict[int, Origin]:
    """The origins of the job's processes, by rank.

    Raises if we are turned away, or if there is no telling who should be.
    """
    keys = list(entries)
    in_time = keys[: keys.index(_CLOSED)] if _CLOSED in entries else keys
    if own_key not in in_time:
        raise invalid(f"another job with this rank table has all its ranks at {meeting.store.address}; {REMEDY}")
    admitted: dict[int, Origin] = {}
    for key in sorted(in_time, key=lambda key: key != _ROOT):
        origin = Origin.parse(entries[key])
        if doubt := _doubt(origin, admitted):
            if key == own_key:
                raise invalid(f"{doubt}; {REMEDY}")
            meeting.remark = f". One was turned away: {doubt}; {REMEDY}"
        elif rival := admitted.get(origin.rank):
            sleep(10 * LONGEST_NAP_SECONDS * (own_key == _ROOT))  # for the others to read it before our store is gone
            raise invalid(f"{rival} and {origin} both came with this rank table, so two jobs may be mixed; {REMEDY}")
        else:
            admitted[origin.rank] = origin
    return admitted


def _doubt(origin: Origin, admitted: dict[int, Origin]) -> str | None:
    for other in admitted.values():
        if difference := origin.difference(other):
            return f"{origin} and {other} may be of two jobs with equal rank tables, as {difference}"
    return None
