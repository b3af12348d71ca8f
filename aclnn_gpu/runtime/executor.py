"""Executors: a plan with its tensors, between phase 1 and phase 2.

Three levels are cached, each a function of the one before and a little more: the plan (of shapes, dtypes and
scalars), the program (of which operands overlap or are misaligned), and the work (of the addresses).
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ..backends.interface import VECTOR_BYTES, Command, Launch
from ..core.descriptors import Tensor
from ..core.division import round_up
from ..core.dtypes import U8
from ..core.layout import Layout, may_share_bytes
from ..core.plan import Plan
from ..core.status import AclError, Status, invalid
from ..core.steps import STATUS, Buffer
from . import context, memory
from .device import Device, system
from .places import Place, locate
from .stream import Stream
from .tasks import Call, HostWord, StatusSlot, Work
from .transfers import require_access

_SCRATCH_ALIGNMENT = 64
_PROGRAMS_KEPT = 4096

Addresses = tuple[int, ...]  # the tensors' data pointers


class Program(NamedTuple):
    launches: tuple[Launch, ...]
    scratch_offsets: dict[Buffer, int]
    workspace_bytes: int


@functools.lru_cache(_PROGRAMS_KEPT)
def program_for(plan: Plan, data: Addresses) -> Program:
    addresses = [
        pointer and pointer + operand.offset_bytes for operand, pointer in zip(plan.operands, data, strict=True)
    ]
    misaligned = frozenset(
        operand.view.buffer for operand, address in zip(plan.operands, addresses, strict=True) if address % VECTOR_BYTES
    )
    return _lower(plan, plan.overwritten_inputs(addresses), misaligned)


@functools.lru_cache(_PROGRAMS_KEPT)
def _lower(plan: Plan, staged: frozenset[Buffer], misaligned: frozenset[Buffer]) -> Program:
    backend = system().backend
    misaligned |= {part for part in plan.parts if part.whole in misaligned or part.offset_bytes % VECTOR_BYTES}
    launches = tuple(launch for step in plan.steps_staging(staged) for launch in backend.lower(step, misaligned))
    offsets: dict[Buffer, int] = {}
    size = 0
    for argument in (argument for launch in launches for argument in launch.arguments):
        if isinstance(argument, Buffer) and argument.scratch_bytes and argument not in offsets:
            offsets[argument] = round_up(size, _SCRATCH_ALIGNMENT)
            size = offsets[argument] + argument.scratch_bytes
    # Compile now if the device is known, so that phase 2 only submits.
    if current := context.this_thread.context:
        for launch in launches:
            current.device.native.load(launch.kernel)
    # The slack lets a workspace start anywhere.
    return Program(launches, offsets, size and size + _SCRATCH_ALIGNMENT)


class Executor:
    __slots__ = ("__weakref__", "is_repeatable", "plan", "tensors", "workspace_bytes")

    def __init__(self, plan: Plan, tensors: Sequence[Tensor]) -> None:
        self.plan, self.tensors = plan, tensors
        self.workspace_bytes = program_for(plan, tuple([tensor.data for tensor in tensors])).workspace_bytes
        self.is_repeatable = False

    def launch(self, workspace: int, workspace_bytes: int, stream: Stream) -> None:
        """Queues the work on the addresses that the tensors have now."""
        if self.workspace_bytes:
            self._require_workspace(workspace, workspace_bytes)
        device = stream.context.device
        key = (self.plan, tuple([tensor.data for tensor in self.tensors]), workspace, self.workspace_bytes, device)
        work = memory.validated.get(key)
        if work is None:
            places = _places(*key)
            if self.plan.finds_length:
                return self._run_and_resize(key[1], workspace, stream, places)
            work = bind(self.plan, key[1], workspace, device, places)
            # A status slot serves one launch, and foreign memory can be freed without our knowledge.
            allocations = [place.allocation for place in places if place.allocation]
            if not work.slots and len(allocations) == len(places):
                memory.remember_validated(key, work, allocations)
        stream.submit(work)

    def _run_and_resize(self, data: Addresses, workspace: int, stream: Stream, places: list[Place]) -> None:
        """As in CANN, this waits for the stream, so that the output's descriptor can be given its shape."""
        if stream.capture:
            raise stream.capture.spoil(Status.ACL_ERROR_RT_STREAM_CAPTURED, f"{self.plan.operator} waits for {stream}")
        device = stream.context.device
        length = HostWord(device.status_slots)
        commands, nanoseconds, call = _commands(self.plan, data, workspace, length.address, device)
        stream.submit(Work(self.plan.operator, commands, nanoseconds, (places, length), call))
        stream.drain()
        if failure := stream.context.failure:
            raise failure.within("the output's length is not known")
        out = self.tensors[-1]
        out.type = out.type._replace(layout=out.type.layout._replace(shape=(length.word.value,)))

    def _require_workspace(self, workspace: int, workspace_bytes: int) -> None:
        if workspace_bytes < self.workspace_bytes:
            raise invalid(
                f"workspaceSize is {workspace_bytes}; it must be at least the {self.workspace_bytes} bytes "
                "that the first phase reported"
            )
        if not workspace:
            raise AclError(
                Status.ACLNN_ERR_PARAM_NULLPTR,
                f"workspace is NULL; it must be {self.workspace_bytes} bytes of device memory",
            )


def bind(plan: Plan, data: Addresses, workspace: int, device: Device, keeps_alive: object) -> Work:
    """The work on addresses that are known to be sound."""
    slots = [StatusSlot(device.status_slots, plan.operator, plan.explain_status)] if plan.explain_status else []
    commands, nanoseconds, call = _commands(plan, data, workspace, slots[0].address if slots else 0, device)
    return Work(plan.operator, commands, nanoseconds, keeps_alive, call, slots)


@functools.lru_cache(_PROGRAMS_KEPT)
def _commands(
    plan: Plan, data: Addresses, workspace: int, status: int, device: Device
) -> tuple[list[Command], float, Call]:
    program, start = program_for(plan, data), round_up(workspace, _SCRATCH_ALIGNMENT)
    addresses = {buffer: start + offset for buffer, offset in program.scratch_offsets.items()}
    addresses[STATUS] = status
    for operand, pointer in zip(plan.operands, data, strict=True):
        addresses[operand.view.buffer] = pointer + operand.offset_bytes
    for part in plan.parts:
        addresses[part] = addresses[part.whole] + part.offset_bytes
    commands = [
        device.native.bind(launch, [addresses[a] if isinstance(a, Buffer) else a for a in launch.arguments])
        for launch in program.launches
    ]
    nanoseconds = sum(launch.nanoseconds for launch in program.launches)
    return commands, nanoseconds, Call(plan, data, workspace, program.workspace_bytes)


def _places(plan: Plan, data: Addresses, workspace: int, reported_bytes: int, device: Device) -> list[Place]:
    """Refuses a launch unless all that it touches is in the device's reach."""
    if not plan.steps:
        return []
    touched = [
        (operand, pointer, pointer + operand.offset_bytes)
        for operand, pointer in zip(plan.operands, data, strict=True)
        if operand.view.layout.size
    ]
    places = [_on_device(o.name, pointer, address, o.view.layout, device) for o, pointer, address in touched]
    needed = program_for(plan, data).workspace_bytes
    if needed > reported_bytes:
        raise invalid(
            f"at their new addresses the tensors overlap, which needs {needed} bytes of workspace "
            f"and not the {reported_bytes} reported; call {plan.operator}GetWorkspaceSize again"
        )
    if needed:
        layout = Layout.row_major(U8, (needed,))
        places.append(_on_device("workspace", workspace, workspace, layout, device))
        for (operand, _, address), place in zip(touched, places, strict=False):
            if place == places[-1] and may_share_bytes(layout, workspace, operand.view.layout, address):
                raise invalid(f"workspace, at {workspace:#x}, overlaps {operand.name}; it must be memory of its own")
    return places


def _on_device(name: str, pointer: int, address: int, layout: Layout, device: Device) -> Place:
    if not pointer:
        raise invalid(f"{name} has a NULL data pointer; it must point to device memory")
    low, high = layout.extent()
    try:
        place = locate(name, pointer, address + low, address + high, Status.ACLNN_ERR_PARAM_INVALID)
    except AclError as error:
        raise invalid(f"{error.message} ({name} is {layout})") from None
    if place.device is None:
        raise invalid(f"{name} is at {pointer:#x}, in host memory; it must be device memory, from aclrtMalloc")
    if address % layout.dtype.itemsize:
        raise invalid(
            f"{name} is at {address:#x}; for {layout.dtype} that must be a multiple of {layout.dtype.itemsize}"
        )
    require_access(device, place.device, name, Status.ACLNN_ERR_PARAM_INVALID)
    return place
