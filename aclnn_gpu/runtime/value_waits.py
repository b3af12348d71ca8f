"""A stream's writes of a word of device memory, and its waits for such a word to meet a condition.

Anything may write the word, a kernel too, so a wait reads the memory itself. On a GPU it first waits for its stream.
"""

import ctypes
import operator
from collections.abc import Callable

from ..backends.interface import Fence, Queue, Rows
from ..core.enums import WaitCondition
from ..core.status import AclError
from ..core.threads import Bell
from .actions import Action, Pause
from .device import Device
from .runners import Runner
from .status_words import HostWord
from .tasks import Work
from .waiting import PolledSignal, Signal, poll

WORD_BYTES = 8

_TESTS: dict[WaitCondition, Callable[[int, int], object]] = {
    WaitCondition.ACL_STREAM_WAIT_VALUE_GEQ: operator.ge,
    WaitCondition.ACL_STREAM_WAIT_VALUE_EQ: operator.eq,
    WaitCondition.ACL_STREAM_WAIT_VALUE_AND: operator.and_,
    WaitCondition.ACL_STREAM_WAIT_VALUE_NOR: lambda word, value: ~(word | value) % 2**64,
}

_sleepers: dict[Bell, int] = {}  # with the address that each waits on
_writes: dict[int, Fence] = {}  # by address, the last one that no wait has seen done


def _word(target: int, source: int) -> Rows:
    return Rows(target, WORD_BYTES, source, WORD_BYTES, WORD_BYTES, 1)


def wake_waiters(address: int) -> None:
    for bell, awaited in list(_sleepers.items()):
        if awaited == address:
            bell.ring()


class ValueWrite(Work):
    def __init__(self, device: Device, address: int, value: int, holder: object) -> None:
        source = HostWord(device.host_words)
        source.word.value, self.address, self.value = value, address, value

        def write(queue: Queue) -> None:
            queue.copy(_word(address, source.address))
            _writes[address] = queue.record()
            wake_waiters(address)

        super().__init__("aclrtValueWrite", [write], 0, (source, holder))


class ValueWait(Action):
    def __init__(self, device: Device, address: int, value: int, condition: WaitCondition, holder: object) -> None:
        super().__init__("aclrtValueWait")
        self.address, self._value, self._test = address, value, _TESTS[condition]
        self._device, self.holder, self._seen = device, holder, HostWord(device.host_words)

    def is_ended_by(self, write: ValueWrite) -> bool:
        return write.address == self.address and bool(self._test(write.value, self._value))

    def reads(self, write: ValueWrite) -> bool:
        return abs(write.address - self.address) < WORD_BYTES

    def condition(self) -> Signal:
        return _Condition(self)

    def is_met(self) -> bool:
        if not self._device.is_gpu:
            word = ctypes.c_uint64.from_address(self.address & ~self._device.native.address_tag)
            return bool(self._test(word.value, self._value))
        queue = self._device.transfer_queue
        try:
            if (write := _writes.get(self.address)) and write.is_reached():
                _writes.pop(self.address, None)
            queue.copy(_word(self._seen.address, self.address))
            poll(queue.record().is_reached)
        except AclError:  # a fault of the GPU, which the stream's next task will report
            return True
        return bool(self._test(self._seen.word.value % 2**64, self._value))

    def run(self, runner: Runner) -> Action | None:
        runner.wait_for_device()
        return None if self.is_met() else Pause(self.name, self.condition())


class _Condition(PolledSignal):
    """Only a ValueWrite cuts its naps short."""

    def __init__(self, wait: ValueWait) -> None:
        super().__init__()
        self._wait = wait

    def look(self) -> bool:
        return self._wait.is_met()

    def doze(self, bell: Bell, seconds: float) -> None:
        _sleepers[bell] = self._wait.address
        try:
            super().doze(bell, seconds)
        finally:
            del _sleepers[bell]
