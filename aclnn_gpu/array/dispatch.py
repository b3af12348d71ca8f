"""Runs an operator on operands: finds the device, provides memory, and queues the work in order."""

import functools
from collections.abc import Hashable, Sequence

import numpy as np

from ..backends.interface import Rows
from ..core.dtypes import DType
from ..core.layout import Layout, Shape, address_of, overlaps_itself
from ..core.plan import Plan
from ..core.status import AclError, invalid
from ..ops import OPERATORS
from ..runtime.device import Device
from ..runtime.executor import bind, program_for
from ..runtime.stream import Stream
from ..runtime.tasks import Work
from ..runtime.transfers import copy_unchecked
from .ordering import submit
from .owned import OwnedStorage
from .storage import UNALLOCATED, DeviceStorage, HostStorage, Operand, type_of
from .streams import as_device, context_of, raise_errors, refuse_while_capturing, selection, stream_on, wait_for
from .values import NUMPY_DTYPES, as_dtype


@functools.lru_cache(1024)
def new(dtype: DType, shape: Shape) -> Operand:
    """A result for `run` to allocate, once the arguments have passed their checks."""
    return Operand(type_of(Layout.row_major(dtype, shape)), 0, UNALLOCATED)


def allocate(like: Operand, device: Device, stream: Stream | None) -> Operand:
    storage = OwnedStorage(like.layout.size * like.layout.dtype.itemsize, device, stream)
    return Operand(like.type, storage.allocation.base, storage)


def run(name: str, *arguments: Operand | Hashable, device: Device | None = None) -> Operand:
    """Returns the operand that was written."""
    operands: list[Operand] = []
    values = []
    for argument in arguments:
        if type(argument) is Operand:
            operands.append(argument)
            argument = argument.type
        values.append(argument)
    try:
        plan = OPERATORS[name].plan(*values)
        written = 0 if plan.operands[0].is_written else -1
        _require_writable(plan.operands[written].name, operands[written])
        if not plan.steps:
            _require_a_result(plan, written)
        device = _common_device(plan, operands) or device or as_device(None)
    except AclError as error:
        raise error.within(name) from None

    stream, target = stream_on(device), operands[written]
    needs_copies = False
    for operand in operands:
        if type(operand.storage) is HostStorage:
            refuse_while_capturing("a host array was used before `asarray` had copied it to the device")
            needs_copies |= device.native.ordinal is not None or not operand.address
    if target.storage.on_write:
        target.storage.on_write()
    if needs_copies:
        return _run_on_copies(name, arguments, target, device, is_read=plan.operands[written].is_read)
    if target.storage is UNALLOCATED:
        target = operands[written] = allocate(target, device, stream)
    _launch(plan, operands, written, stream)
    return target


def _require_writable(name: str, target: Operand) -> None:
    if target.storage.is_read_only:
        raise invalid(f"{name} is read-only; it must be writable")
    if overlaps_itself(target.type.layout):
        raise invalid(f"{name} is {target.layout}, which overlaps itself; each element must have memory of its own")


def _require_a_result(plan: Plan, written: int) -> None:
    """CANN skips a call with an empty input, which here would pass off untouched memory as the result."""
    result = plan.operands[written].view.layout
    for operand in plan.operands:
        if result.size and not operand.view.layout.size:
            raise invalid(
                f"{operand.name} has shape {list(operand.view.layout.shape)}; "
                f"it must not be empty, as the result has shape {list(result.shape)}"
            )


def _common_device(plan: Plan, operands: Sequence[Operand]) -> Device | None:
    found, first = None, 0
    for position, operand in enumerate(operands):
        device = operand.storage.device
        if device and device is not found:
            if found:
                raise invalid(
                    f"{plan.operands[first].name} is on device {found.index} and {plan.operands[position].name} is on "
                    f"device {device.index}; they must be on one device (`asarray(x, device=...)` copies)"
                )
            found, first = device, position
    return found


def _launch(plan: Plan, operands: Sequence[Operand], written: int, stream: Stream) -> None:
    device, data = stream.context.device, tuple([operand.address for operand in operands])
    reads = [operand.storage for operand in operands]
    writes, workspace = [reads.pop(written)], 0
    if size := program_for(plan, data).workspace_bytes:
        writes.append(scratch := OwnedStorage(size, device, stream))
        workspace = scratch.allocation.base
    work = bind(plan, data, workspace, device, [storage.keeper for storage in (*reads, *writes)])
    if recording := selection.recording:
        stream.submit(work)
        recording.reads.update(reads)
        recording.writes.update(writes)
    else:
        submit(stream, work, reads, writes)


def _run_on_copies(
    name: str, arguments: Sequence[Operand | Hashable], target: Operand, device: Device, is_read: bool
) -> Operand:
    """For host arrays that the kernels cannot reach."""

    def on_device(argument: Operand | Hashable) -> Operand | Hashable:
        if type(argument) is not Operand or not isinstance(argument.storage, HostStorage):
            return argument
        if argument is target and not is_read:
            return new(argument.layout.dtype, argument.layout.shape)
        return upload(argument.storage, device)

    result = run(name, *map(on_device, arguments), device=device)
    # As on the CPU, the call is complete before any error is raised.
    if isinstance(target.storage, HostStorage):
        target.storage.array[...] = _fetch(result)
        result = target
    else:
        stream_on(device).drain()
    raise_errors(stream_on(device))
    return result


def upload(source: HostStorage, device: Device) -> Operand:
    context_of(device)  # starts the device, which must not happen under the pool's lock
    target = allocate(new(as_dtype(source.array.dtype), source.array.shape), device, None)
    dense = np.asarray(source.array, order="C")  # only now, as a broadcast array can be larger than any memory
    _copy("asarray", target.address, address_of(dense), dense.nbytes, device)
    return target


def download(source: Operand) -> np.ndarray:
    refuse_while_capturing("a tensor was read")
    settle(source.device_storage)
    return _fetch(source)


def _fetch(source: Operand) -> np.ndarray:
    dtype, shape, _ = source.layout
    if not source.layout.is_row_major:
        source = run("aclnnInplaceCopy", new(dtype, shape), source)
    device = source.device_storage.device
    stream_on(device).drain()
    array = np.empty(shape, NUMPY_DTYPES[dtype])
    _copy("Tensor.numpy", address_of(array), source.address, array.nbytes, device)
    return array


def settle(storage: DeviceStorage, is_for_writing: bool = False) -> None:
    """Waits until the host may read the storage, or write it, and raises the errors of the streams involved."""
    stream = stream_on(storage.device)
    # The empty work gives the stream something to wait for behind another library's.
    # It is wrapped, as bare work would join their capture, where a read must be refused.
    submit(stream, lambda: stream.submit(Work("a wait", (), 0, None)), [storage], [storage] * is_for_writing)
    wait_for(stream)


def _copy(name: str, target: int, source: int, size: int, device: Device) -> None:
    if size:
        copy_unchecked(name, Rows(target, size, source, size, size, 1), device)
