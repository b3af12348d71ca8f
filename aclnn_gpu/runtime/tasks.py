"""What streams run."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from ..backends.interface import Allocator, Command
from ..core.status import AclError, Status

if TYPE_CHECKING:
    from .stream import Stream

_SLOTS_PER_SLAB = 8192
_HANDOVER_NANOSECONDS = 20_000  # what passing work to another thread costs


class Site(NamedTuple):
    """The place in the user's program from which a task was queued."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @classmethod
    def of_caller(cls) -> "Site":
        frame: FrameType = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("aclnn_gpu."):
            frame = frame.f_back
        return cls(frame.f_code.co_filename, frame.f_lineno)


class Task:
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def is_prompt(self, stream: "Stream") -> bool:
        """Whether `run` returns so soon that an idle stream may call it on the submitting thread."""
        return False

    def run(self, stream: "Stream") -> None:
        raise NotImplementedError

    def cancel(self) -> None:
        """Called in place of `run` when a stream drops the task."""


class Work(Task):
    """Kernels, copies or fills. It may be submitted many times."""

    __slots__ = ("commands", "keeps_alive", "nanoseconds", "slots")

    def __init__(
        self,
        name: str,
        commands: Sequence[Command],
        nanoseconds: float,
        keeps_alive: object,
        slots: Sequence["StatusSlot"] = (),
    ) -> None:
        self.name, self.commands, self.keeps_alive, self.slots = name, commands, keeps_alive, slots
        self.nanoseconds = nanoseconds

    def is_prompt(self, stream: "Stream") -> bool:
        if stream.queue.is_asynchronous:
            return not (self.slots and stream.stops_on_failure)
        return self.nanoseconds < _HANDOVER_NANOSECONDS

    def run(self, stream: "Stream") -> None:
        queue = stream.queue
        try:
            for command in self.commands:
                command(queue)
        finally:
            if queue.is_asynchronous:
                stream.track(self)
        if self.slots:
            if not queue.is_asynchronous:
                self.finish(stream)
            elif stream.stops_on_failure:
                stream.outwait_device()

    def finish(self, stream: "Stream") -> None:
        for slot in self.slots:
            if error := slot.take_error():
                stream.fail(error, slot.operator, slot.site)


class StatusSlots:
    """Words of pinned memory, which kernels write and the host reads without synchronising."""

    def __init__(self, pinned: Allocator) -> None:
        self._pinned = pinned
        self.unused: list[int] = []

    def reserve(self) -> None:
        if not self.unused:
            slab = self._pinned.allocate(8 * _SLOTS_PER_SLAB)
            self.unused += range(slab, slab + 8 * _SLOTS_PER_SLAB, 8)

    def take(self) -> int:
        while True:
            try:
                return self.unused.pop()
            except IndexError:
                self.reserve()


class StatusSlot:
    """Where one launch reports data that it cannot work with."""

    def __init__(self, slots: StatusSlots, operator: str, explain: Callable[[int], str]) -> None:
        self.address = slots.take()
        self._slots, self._explain = slots, explain
        self.operator, self.site = operator, Site.of_caller()
        self._word = ctypes.c_int64.from_address(self.address)
        self._word.value = 0

    def take_error(self) -> AclError | None:
        if not (status := self._word.value):
            return None
        self._word.value = 0  # a graph runs the launch again
        return AclError(Status.ACL_ERROR_RT_AICPU_EXCEPTION, self._explain(status))

    def __del__(self) -> None:
        if hasattr(self, "_slots"):
            self._slots.unused.append(self.address)
