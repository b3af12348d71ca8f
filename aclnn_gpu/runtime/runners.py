"""What gives a stream's work to its device. A CPU finishes it before returning, and a GPU some time later."""

import contextlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence

from ..backends.interface import Fence, Queue
from ..core.status import AclError, Status
from ..core.threads import new_lock
from .failures import StreamErrors
from .status_words import FinalReporter
from .tasks import Work
from .usage import UsageMeter
from .waiting import FOREVER, Deadline, poll

HANDOVER_NANOSECONDS = 20_000  # what passing work to another thread costs

_SHORT_BACKLOG_NANOSECONDS = 3_000_000
_WORK_PER_FENCE = 256

_may_halt: set["GpuRunner"] = set()  # those with unfinished work whose failure would halt their context


def report(work: Work, errors: StreamErrors) -> None:
    """Passes on the bad data that the kernels of `work` have met so far."""
    for reporter in work.reporters:
        reporter.report_to(errors)


class Runner(ABC):
    def __init__(self, queue: Queue, errors: StreamErrors) -> None:
        self.queue, self.errors = queue, errors
        self.lock = new_lock()  # the stream's

    @abstractmethod
    def is_prompt(self, work: Work) -> bool:
        """Whether `run` returns so soon that an idle stream may call it on the submitting thread."""

    @abstractmethod
    def run(self, work: Work, is_awaited: bool = False) -> None:
        """Gives work to the device. `is_awaited` says that the program is waiting for the stream."""

    @abstractmethod
    def wait_for_device(self, deadline: Deadline = FOREVER) -> None:
        """Waits for all the work that `run` has been given."""

    @abstractmethod
    def is_idle(self) -> bool:
        """Whether all the work that `run` has been given is done. Call it with the lock held."""

    @abstractmethod
    def checkpoint(self) -> None:
        """Lets go of finished work, and marks the end of the rest so that it can be let go in turn."""


class CpuRunner(Runner):
    def __init__(self, queue: Queue, errors: StreamErrors, usage: UsageMeter) -> None:
        super().__init__(queue, errors)
        self._usage = usage

    def is_prompt(self, work: Work) -> bool:
        return work.nanoseconds < HANDOVER_NANOSECONDS

    def run(self, work: Work, is_awaited: bool = False) -> None:
        if work.nanoseconds < HANDOVER_NANOSECONDS:
            for command in work.commands:
                command(self.queue)
        else:
            self.run_together([work], is_awaited)
        if work.reporters:
            report(work, self.errors)

    def run_together(self, works: Sequence[Work], is_awaited: bool) -> None:
        """While the program sets the pace, it is left a core: a thread that took it would slow both down."""
        spares_a_core = not is_awaited and sum(work.nanoseconds for work in works) < _SHORT_BACKLOG_NANOSECONDS
        self._usage.count_batches(1)
        try:
            self.queue.run([command for work in works for command in work.commands], spares_a_core)
        finally:
            self._usage.count_batches(-1)

    def wait_for_device(self, deadline: Deadline = FOREVER) -> None:
        pass

    def is_idle(self) -> bool:
        return True

    def checkpoint(self) -> None:
        pass


class GpuRunner(Runner):
    """Keeps each piece of work, and so its memory, until a fence shows that the device is past it."""

    def __init__(self, queue: Queue, errors: StreamErrors) -> None:
        super().__init__(queue, errors)
        self._fenced: deque[tuple[Fence | None, list[Work]]] = deque()
        self._unfenced: list[Work] = []
        self._reporting: deque[Work] = deque()  # the work among those that could halt the context

    def is_prompt(self, work: Work) -> bool:
        return True

    def run(self, work: Work, is_awaited: bool = False) -> None:
        with self.lock:
            if len(self._unfenced) >= _WORK_PER_FENCE:
                self.checkpoint()
            self._unfenced.append(work)  # first, so that no interrupt can hide a launch from later waits
            if work.reporters and self.errors.stops_on_failure:
                _may_halt.add(self)
                self._reporting.append(work)
            for command in work.commands:
                command(self.queue)

    def wait_for_device(self, deadline: Deadline = FOREVER) -> None:
        with self.lock:
            self._fence()
            last = self._fenced[-1] if self._fenced else None

        def is_retired() -> bool:
            with self.lock:
                self._retire()
                return all(group is not last for group in self._fenced)

        if last:
            poll(is_retired, deadline)

    def is_idle(self) -> bool:
        self._fence(unless_done=True)
        self._retire()
        return not (self._fenced or self._unfenced)

    def checkpoint(self) -> None:
        with self.lock, contextlib.suppress(AclError):
            self._fence()
            self._retire()

    def _fence(self, unless_done: bool = False) -> None:
        """Even on an empty queue a new fence takes a while to be reached, which a query cannot wait for."""
        if self._unfenced:
            try:
                fence = None if unless_done and self.queue.is_empty() else self.queue.record()
            except AclError as error:
                return self._lose_device(error)
            group, self._unfenced = (fence, self._unfenced), []
            self._fenced.append(group)

    def _retire(self) -> None:
        try:
            while self._fenced and ((fence := (group := self._fenced[0])[0]) is None or fence.is_reached()):
                for work in group[1]:
                    report(work, self.errors)
                    if self._reporting and self._reporting[0] is work:
                        del self._reporting[0]
                if self._fenced and self._fenced[0] is group:
                    del self._fenced[0]
        except AclError as error:
            self._lose_device(error)
        if not self._reporting:
            _may_halt.discard(self)

    def _lose_device(self, error: AclError) -> None:
        """Only a fault ends the work. After any other refusal it may still run, and so keeps its memory."""
        if error.status != Status.ACL_ERROR_RT_AICORE_EXCEPTION:
            raise error
        unfinished = [work for _, group in self._fenced for work in group] + self._unfenced
        names = ", ".join(dict.fromkeys(work.name for work in unfinished))
        self.errors.add(error.within(f"while {self.errors.stream_name} was running {names}"))
        self._fenced, self._unfenced, self._reporting = deque(), [], deque()


def runner_for(queue: Queue, errors: StreamErrors, usage: UsageMeter) -> Runner:
    return GpuRunner(queue, errors) if queue.is_asynchronous else CpuRunner(queue, errors, usage)


def notice_failures() -> None:
    """Halts the contexts whose work has reported bad data by now, though it may not be retired.

    A GPU's streams never wait to hear of a failure, so this is called whenever the host has waited for one.
    """
    for runner in tuple(_may_halt):
        for work in tuple(runner._reporting):  # with no lock, which a thread may hold while CUDA's queue is full
            for reporter in work.reporters:
                if not isinstance(reporter, FinalReporter):
                    reporter.report_to(runner.errors)
