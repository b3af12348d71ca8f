"""Finds the operators that make a NaN or an infinity: each is queued between scans of its inputs and its outputs."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..core.dtypes import Category, DType
from ..core.scalars import Scalar
from ..core.status import AclError
from ..core.threads import new_lock
from ..runtime.callbacks import HostCall
from ..runtime.device import Device
from ..runtime.failures import StreamErrors
from ..runtime.graph import AclGraph
from ..runtime.observer import Observer
from ..runtime.observers import observers
from ..runtime.scheduler import wait_for_runnable_work
from ..runtime.sites import users_line
from ..runtime.status_words import HostWord
from ..runtime.stream import AclStream
from ..runtime.tasks import Call, Task, Work
from ..steps import Buffer, Step
from ..steps.plan import Plan
from .accesses import Access
from .findings import Findings, Kind
from .footprints import uses
from .ordering import CheckedOperation, Track
from .records import Record
from .replays import IN_A_REPLAY
from .scans import Scanner, Special
from .uses import Placed, Uses, whole_of

_BYTES_PER_WORD = 8
_INFINITE = Special.INFINITY | Special.MINUS_INFINITY
# Logarithms that are kept for a backward pass. A masked row, or an impossible path, makes them infinite by design.
_MAY_BE_INFINITE = ("softmaxMax", "softmaxLse", "logAlpha")
_WORDS = {Special.NAN: "NaN", Special.INFINITY: "inf", Special.MINUS_INFINITY: "-inf"}


class _Scans(NamedTuple):
    before: list[Placed]
    after: list[Placed]


def _is_floating(dtype: DType) -> bool:
    return dtype.category >= Category.FLOATING


def _is_scanned(access: Access) -> bool:
    return _is_floating(access.layout.dtype) and not access.name.startswith(_MAY_BE_INFINITE)


_known_scans: WeakKeyDictionary[Uses, _Scans | None] = WeakKeyDictionary()


def _scans_of(call: Call) -> _Scans | None:
    if (used := uses(call)) not in _known_scans:
        _known_scans[used] = _choose_scans(call.plan, used)
    return _known_scans[used]


def _choose_scans(plan: Plan, used: Uses) -> _Scans | None:
    """The tensors to scan around a call.

    None if it can make no new NaN: copies and fills move their bits as integers.
    """
    sides = dict.fromkeys((k, access.is_written) for k, access in used.accesses)
    wholes = [(k, whole_of(plan.operands[k], is_written)) for k, is_written in sides]
    touched = [(k, access) for k, access in wholes if _is_scanned(access)]
    after = [(k, access) for k, access in touched if access.is_written]
    if not (after and any(_is_floating(out.dtype) for step in plan.steps for out in step.outs)):
        return None
    before = {k: access for k, access in touched if not access.is_written}
    stored = _bytes_surely_stored(plan.swept_steps)
    # What an output held is like an input, if some of it may be left there.
    kept = {k for k, access in used.accesses if access.is_written and not access.is_sure}
    before |= {k: access for k, access in after if k in kept or stored[plan.operands[k].target] < access.size}
    return _Scans(list(before.items()), after)


def _bytes_surely_stored(steps: Sequence[Step]) -> dict[Buffer | None, int]:
    sure = [step for step in steps if not step.is_partial]
    views = {(out.buffer.whole, out.buffer.offset_bytes, out.layout) for step in sure for out in step.outs}
    stored: dict[Buffer | None, int] = defaultdict(int)
    for buffer, _, layout in views:
        stored[buffer] += layout.without_repeats().size * layout.dtype.itemsize
    return stored


def _numbers(call: Call) -> Iterator[tuple[str, Special]]:
    for parameter, argument in zip(call.plan.parameters, call.arguments, strict=True):
        is_list = isinstance(argument, tuple) and not isinstance(argument, Scalar)
        for member in argument if is_list else [argument]:
            if isinstance(number := member.value if isinstance(member, Scalar) else member, float | complex):
                yield parameter.name, Special.of(number)


class _Verdict:
    """A byte for each scan of a call. Its stream shows them to us once the work is done."""

    def __init__(self, checker: "NanChecker", operation: CheckedOperation, scans: _Scans, device: Device) -> None:
        self._checker, self._operation, self._scans = checker, operation, scans
        count = len(scans.before) + len(scans.after)
        self._words = [HostWord(device.host_words) for _ in range(0, count, _BYTES_PER_WORD)]

    def places(self) -> Iterator[int]:
        return (word.address + k for word in self._words for k in range(_BYTES_PER_WORD))

    def report_to(self, errors: StreamErrors) -> None:
        found = b"".join([bytes(word.word) for word in self._words])
        if any(found[len(self._scans.before) :]) and not errors.first:  # a bad index leaves elements unstored
            self._judge(found, errors.stream_name)

    def _judge(self, found: bytes, stream_name: str) -> None:
        (before, after), call = self._scans, self._operation.subject
        assert isinstance(call, Call)
        inputs = [(access.name, Special(byte)) for (_, access), byte in zip(before, found, strict=False)]
        inputs += _numbers(call)
        given = functools.reduce(Special.__or__, (special for _, special in inputs), Special(0))
        if Special.NAN in given:
            return
        excused = _INFINITE if given & _INFINITE else Special.MINUS_INFINITY if given else Special(0)
        for kind, faults in ((Kind.NAN, Special.NAN), (Kind.INFINITY, _INFINITE & ~excused)):
            for (_, access), byte in zip(after, found[len(before) :], strict=False):
                if faults & byte:
                    detail = _holdings("Before", inputs) + _holdings("After", [(access.name, Special(byte))])
                    operation = self._operation.placed(self._operation.site, Track(stream_name))
                    return self._checker.report(kind, operation, access, detail.strip())


def _holdings(when: str, arguments: list[tuple[str, Special]]) -> str:
    held = {name: " and ".join(word for flag, word in _WORDS.items() if flag in found) for name, found in arguments}
    return "".join(f"{when} it, {name} held {words}. " for name, words in held.items() if words)


class NanChecker(Observer):
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._lock = new_lock()
        self._scanners: WeakKeyDictionary[AclStream | AclGraph, dict[int, Scanner]] = (
            WeakKeyDictionary()
        )  # by stream id

    def submitting(self, stream: AclStream, task: Task) -> Sequence[Task]:
        if isinstance(task.subject, list) and stream.queue.is_asynchronous:
            return task, HostCall(task.name, lambda: None)  # the bytes must be read before the next replay writes them
        return (self._between_scans(task, task.name, stream, stream),)

    def capturing(self, graph: AclGraph, stream: AclStream, task: Task) -> Task:
        return self._between_scans(task, IN_A_REPLAY.format(task.name), stream, graph)

    def _between_scans(self, work: Task, name: str, stream: AclStream, owner: AclStream | AclGraph) -> Task:
        call, device = work.subject, stream.context.device
        if not (isinstance(work, Work) and isinstance(call, Call) and (scans := _scans_of(call))):
            return work
        scanners = self._scanners.setdefault(owner, {})
        scanner = scanners.get(stream.id) or scanners.setdefault(stream.id, Scanner(device))
        verdict = _Verdict(self, CheckedOperation(name, call, (), users_line(), None), scans, device)
        parts = [
            scanner.scan(access.layout, call.data[position] + access.address, place)
            for (position, access), place in zip(scans.before + scans.after, verdict.places(), strict=False)
        ]
        parts.insert(len(scans.before), work)
        commands = [command for part in parts for command in part.commands]
        return Work(
            work.name, commands, sum(part.nanoseconds for part in parts), parts, call, [*work.reporters, verdict]
        )

    def report(self, kind: Kind, operation: CheckedOperation, access: Access, detail: str) -> None:
        with self._lock:
            self.findings.report(kind, [(operation, access)], detail=detail, key=(operation.name, str(operation.site)))

    def take_findings(self) -> list[Record]:
        """The findings since the last call, once the work that can run has run."""
        with contextlib.suppress(AclError):
            wait_for_runnable_work()
        with self._lock:
            return self.findings.take()

    def finish(self) -> None:
        self.take_findings()


def start_nan_checker(findings: Findings) -> NanChecker:
    for observer in observers:
        if isinstance(observer, NanChecker):
            return observer
    observers.append(checker := NanChecker(findings))
    return checker
