"""Whose errors a wait raises: its stream's, those of streams that it followed, and those in other libraries' graphs."""

from ..runtime.context import Context
from ..runtime.runners import report
from ..runtime.stream import AclStream, default_streams
from ..runtime.tasks import Work

_leaders: dict[AclStream, set[AclStream]] = {}
_kept: list[Work] = []
_kept_checks: dict[Context, list[Work]] = {}  # those of `_kept` that may report bad data


def note_leaders(stream: AclStream, leaders: set[AclStream]) -> None:
    _leaders[stream] = _leaders.get(stream, set()) | leaders


def with_leaders(stream: AclStream) -> set[AclStream]:
    return _leaders.get(stream, set()) | {stream}


def keep_for_good(work: Work, context: Context) -> None:
    """Keeps work alive for ever. It is in another library's graph, and nothing tells us when that runs or ends."""
    _kept.append(work)
    if work.reporters:
        _kept_checks.setdefault(context, []).append(work)


def collect_kept_errors(stream: AclStream) -> None:
    for work in _kept_checks.get(stream.context, ()):
        report(work, stream.errors)


def collect_all_kept_errors() -> None:
    for context in list(_kept_checks):
        collect_kept_errors(default_streams[context])


def raise_errors(stream: AclStream) -> None:
    """After a wait, raises the errors of the stream, and of the streams whose results it has used."""
    collect_kept_errors(stream)
    for source in (*_leaders.get(stream, ()), stream):
        if source is not stream:
            source.scheduler.retire()
        source.errors.raise_first()
    _leaders.pop(stream, None)


def wait_and_raise(stream: AclStream) -> None:
    stream.drain()
    raise_errors(stream)
