"""A plan as the back end's launches. Each call fills in its addresses and scalars, and nothing is kept by address."""

import array
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..backends.interface import VECTOR_BYTES, Command, Launch, Starter
from ..core.division import round_up
from ..steps import LENGTH, Buffer, LateScalar
from ..steps.late_scalars import Arguments
from ..steps.ordering import deterministic
from ..steps.plan import NOTHING_STAGED, Plan
from ..steps.views import ORIGIN
from . import determinism
from .device import Device, system
from .tasks import Call, HostWord, StatusSlot, Work

SCRATCH_ALIGNMENT = 64
_MOST_PROGRAMS = 8  # of one plan; the tensors of a list can be misaligned in very many ways
_ALL_ALIGNED: frozenset[Buffer] = frozenset()
_new_tuple = tuple.__new__

_Blanks = list[tuple[int, int, int]]  # a position in the arguments, one in the frame, and what to add
_Prepared = tuple[Starter, "array.array[int]", _Blanks]


class Program:
    """A call's frame is the tensors' data pointers, the workspace, the host's words, and the scalars' bits."""

    def __init__(self, plan: Plan, launches: Sequence[Launch], is_deterministic: bool) -> None:
        self.launches, self.is_deterministic = launches, is_deterministic
        places: dict[Buffer | None, tuple[int, int]] = {}  # a position in the frame, and the distance from there
        for position, (_, _, offset_bytes, low, high, source, target) in enumerate(plan.operands):
            if high > low:
                places[source] = places[target] = position, offset_bytes
        size = len(plan.operands) + 1
        for buffer, _ in plan.reports:
            places[buffer], size = (size, 0), size + 1
        if plan.finds_length:
            places[LENGTH.buffer], size = (size, 0), size + 1

        self.words: list[Callable[[Arguments], int]] = []
        self._blanks: list[tuple[array.array[int], _Blanks]] = []
        self.nanoseconds = 0.0
        self.workspace_bytes = 0
        for launch in launches:
            known: list[Any] = list(launch.arguments)
            late = []
            for position, argument in enumerate(known):
                if type(argument) is Buffer:
                    if (whole := argument.whole).scratch_bytes and not self.workspace_bytes:
                        self.workspace_bytes = _place_scratch(launches, places, len(plan.operands))
                    if place := places.get(whole):
                        late.append((position, place[0], place[1] + argument.offset_bytes))
                    known[position] = argument.offset_bytes if whole is ORIGIN else 0
                elif type(argument) is LateScalar:
                    late.append((position, size + len(self.words), 0))
                    self.words.append(argument.find_bits)
                    known[position] = 0
                elif not 0 <= argument < 2**64:
                    known[position] %= 2**64
            self._blanks.append((array.array("Q", known), late))
            self.nanoseconds += launch.nanoseconds
        self.prepared: dict[Device, list[_Prepared]] = {}

    def prepare(self, device: Device) -> list[_Prepared]:
        """Loads the kernels."""
        if device not in self.prepared:
            pairs = zip(self.launches, self._blanks, strict=True)
            self.prepared[device] = [(device.native.prepare(launch), *blank) for launch, blank in pairs]
        return self.prepared[device]

    def bind(
        self,
        plan: Plan,
        arguments: Arguments,
        data: Sequence[int],
        workspace: int,
        device: Device,
        keeps_alive: object,
        length: HostWord | None = None,
    ) -> Work:
        """The work on addresses that are known to be sound."""
        frame = [*data, workspace + -workspace % SCRATCH_ALIGNMENT]
        slots: Sequence[StatusSlot] = ()
        if plan.reports:
            slots = slots_for(plan, device)
            frame += [slot.address for slot in slots]
        if length:
            frame.append(length.address)
            keeps_alive = keeps_alive, length
        for find_bits in self.words:
            frame.append(find_bits(arguments))
        commands: list[Command] = []
        for start, blank, late in self.prepared.get(device) or self.prepare(device):
            words = blank[:]
            for position, source, distance in late:
                words[position] = frame[source] + distance
            commands.append(functools.partial(start, words))
        call = _new_tuple(Call, (plan, data, workspace, self.workspace_bytes, arguments))
        return Work(plan.operator, commands, self.nanoseconds, keeps_alive, call, slots)


def slots_for(plan: Plan, device: Device) -> list[StatusSlot]:
    return [StatusSlot(device.status_slots, plan.operator, explain) for _, explain in plan.reports]


def _place_scratch(launches: Sequence[Launch], places: dict[Buffer | None, tuple[int, int]], workspace: int) -> int:
    """Gives each slice the lowest room that is free from its first launch to its last. Returns the bytes needed."""
    lives: dict[Buffer, list[int]] = {}
    for number, launch in enumerate(launches):
        for argument in launch.arguments:
            if type(argument) is Buffer and argument.whole.scratch_bytes:
                lives.setdefault(argument.whole, [number, number])[1] = number
    size = 0
    taken: list[tuple[int, int, int]] = []  # from, to, and until which launch
    for buffer, (first, last) in lives.items():
        taken, start = sorted(room for room in taken if room[2] >= first), 0
        for low, high, _ in taken:
            if start + buffer.scratch_bytes > low:
                start = round_up(high, SCRATCH_ALIGNMENT)
        taken.append((start, start + buffer.scratch_bytes, last))
        places[buffer], size = (workspace, start), max(size, start + buffer.scratch_bytes)
    return size + SCRATCH_ALIGNMENT  # the slack lets a workspace start anywhere


def program_for(plan: Plan, data: Sequence[int], is_deterministic: bool | None = None) -> Program:
    """It depends on the data pointers only by which operands overlap or are misaligned.

    Unless told, it is deterministic if that is asked for now.
    """
    if is_deterministic is None:
        is_deterministic = determinism.is_asked() if determinism.askers else False
    staged, misaligned, backend = plan.overwritten_inputs(data), _ALL_ALIGNED, system().backend
    if backend.minds_alignment:
        for operand, pointer in zip(plan.operands, data):  # noqa: B905
            if (pointer + operand.offset_bytes) % VECTOR_BYTES:
                misaligned |= {buffer for buffer in (operand.source, operand.target) if buffer}
    is_plain = staged is NOTHING_STAGED and misaligned is _ALL_ALIGNED
    key = is_deterministic if is_plain else (is_deterministic, staged, misaligned)
    if (program := plan.programs.get(key)) is None:
        steps = (deterministic(step) if is_deterministic else step for step in plan.steps_staging(staged))
        launches = [launch for step in steps for launch in backend.lower(step, misaligned)]
        if len(plan.programs) >= _MOST_PROGRAMS:
            plan.programs.clear()
        program = plan.programs[key] = Program(plan, launches, is_deterministic)
    return program
