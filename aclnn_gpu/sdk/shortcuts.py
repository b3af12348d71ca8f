"""What c/descriptors.c, c/operators.c and c/launches.c need of Python, to serve the calls that come again."""

import array
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..acl._boundary import OK, report
from ..acl._prepared import PREPARER
from ..backends.interface import Command
from ..core import dtypes, handles
from ..core.budget import Budget
from ..core.descriptors import AclTensor, IntArray, TensorList
from ..core.scalars import Scalar
from ..runtime import determinism, memory
from ..runtime.context import this_thread
from ..runtime.device import Device
from ..runtime.executor import Executor
from ..runtime.observer import note_creation, observers
from ..runtime.programs import Program, slots_for
from ..runtime.stream import AclStream
from ..runtime.tasks import Call, StatusSlot, Work
from ..steps.plan import MOST_CACHED_BYTES, Plan

_find, _new_tuple = handles.live.get, tuple.__new__

_shortcuts: dict[bytes, object] = {}  # the library's, by its own keys
_budget = Budget(MOST_CACHED_BYTES, lambda key: _shortcuts.pop(key, None))
determinism.caches.append(_shortcuts)


class Batched(NamedTuple):
    """A call's launches as they go into a batch."""

    records: bytes
    late_words: bytes
    words: tuple[Any, ...]
    new_slots: Callable[[], list[StatusSlot]] | None
    slot_count: int
    nanoseconds: float


class Shortcut(NamedTuple):
    number: int  # of the first phase
    spans: bytes
    guards: tuple[Any, ...]
    arguments: Sequence[Any]  # which also keep alive the types whose addresses are in its key
    plan: Plan
    program: Program
    workspace_bytes: int
    device: Device
    words: tuple[Any, ...]
    launches: tuple[Any, ...]
    batched: Batched | None


def shortcut_for(number: int, key: bytes, handle: int) -> Shortcut | bool | None:
    """False if such calls can have none, and None if this one cannot tell."""
    executor, context = _find(handle), this_thread.context
    if not (isinstance(executor, Executor) and context):
        return None
    plan, program = executor.plan, executor.program
    if program.is_deterministic != determinism.is_asked():  # another thread has just changed that
        return None
    if plan.finds_length or plan.operator == PREPARER:
        return False
    _budget.refund(key)
    _budget.charge(key, plan.host_bytes)
    spans = _packed((*span, k in plan.outputs) for k, span in enumerate(plan.spans))
    launches = tuple((start, blank, _packed(late)) for start, blank, late in program.prepare(context.device))
    decided = (tuple(plan.guards), executor.arguments, plan, program, program.workspace_bytes, context.device)
    batched = _batched(plan, program, context.device)
    if plan.reports:  # then `_submit` binds it, with the slots to report in
        return Shortcut(number, spans, *decided, (), (), batched)
    return Shortcut(number, spans, *decided, tuple(program.words), launches, batched)


def _batched(plan: Plan, program: Program, device: Device) -> Batched | None:
    if not ((batcher := device.native.batcher) and all(map(batcher.can_batch, program.launches))):
        return None
    records, late_words = array.array("Q"), []
    for launch, (_, blank, late) in zip(program.launches, program.prepare(device), strict=True):
        records += batcher.header_of(launch)
        late_words += [(len(records) + position, *source) for position, *source in late]
        records += blank
    slots = functools.partial(slots_for, plan, device) if plan.reports else None, len(plan.reports)
    return Batched(records.tobytes(), _packed(late_words), tuple(program.words), *slots, program.nanoseconds)


def _packed(rows: Any) -> bytes:
    return array.array("q", itertools.chain.from_iterable(rows)).tobytes()


def _submit(
    handle: int, stream_handle: int, commands: Sequence[Command], holders: object, workspace: int
) -> int | None:
    """The end of a second phase. None leaves it to the general one."""
    executor: Any = _find(handle)
    stream = _find(stream_handle)
    if type(stream) is not AclStream or (context := stream.context) is not this_thread.context or not executor:
        return None
    if context.device is not executor.shortcut.device:
        return None
    plan, program = executor.plan, executor.program
    try:
        if plan.reports:
            work = program.bind(plan, executor.arguments, executor.data, workspace, context.device, holders)
        else:
            call = _new_tuple(Call, (plan, executor.data, workspace, executor.workspace_bytes, executor.arguments))
            work = Work(plan.operator, commands, program.nanoseconds, holders, call)
        stream.submit(work)
        if (
            work.is_queued
            and (batcher := context.device.native.batcher)
            and not (work.slots and stream.stops_on_failure)
        ):
            stream.backlog.keep_open(work, batcher.new_batch())
    except Exception as error:
        return report(plan.operator, error)
    if not executor.is_repeatable:
        handles.live.pop(handle, None)
    return OK


def kit() -> tuple[object, ...]:
    """In the order of the enumeration in c/descriptors.c."""
    scalar_types = {dtype.code: (dtype, dtype.itemsize) for dtype in dtypes.ALL if dtype.itemsize <= 8}
    slots = ("shortcut", "arguments", "tensors", "data", "plan", "program", "workspace_bytes", "is_repeatable")
    return (
        *(handles.live, handles.next_handle, AclTensor, Scalar, IntArray, TensorList, Executor),
        *(_new_tuple, functools.partial, False, scalar_types, {}, _shortcuts, "type", "storage_shape", "data", slots),
        *(observers, note_creation, memory.vouched, memory.vouch, _submit),
        *(AclStream, this_thread, "backlog", "open_work", "capture", "context", "device"),
        *("commands", "keeps_alive", "nanoseconds", "is_repeatable"),
        *("slots", "address", "stops_on_failure", "records", array.array.frombytes),
    )
