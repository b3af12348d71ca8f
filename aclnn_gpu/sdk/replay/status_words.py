"""Where replayed kernels report bad data.

A launch from Python gets a word of its own. Here each prepared call has a number instead, and every port has a word
for each number, so a word that is set still tells both the call and the stream.
"""

import array
import ctypes
from collections.abc import Callable, Hashable
from typing import NamedTuple

from ...core.threads import new_lock
from ...runtime.device import Device
from ...runtime.failures import StreamErrors
from ...runtime.sites import Site, caller
from ...runtime.status_words import report_bad_data
from ...steps.plan import Plan
from .layout import MOST_PORTS

_MOST_WORDS = 2048  # once these are given out, Python launches any other call that can report


class _Meaning(NamedTuple):
    operator: str
    explain: Callable[[int], str]
    first_site: Site


_lock = new_lock()
_meanings: list[_Meaning] = []  # by number
_firsts: dict[Hashable, int] = {}  # so that a call which is prepared again gets the same numbers
_blocks: dict[Device, int] = {}  # pinned memory with the words of all ports


def assign(structure: bytes, plan: Plan, device: Device) -> int | None:
    """The first of as many numbers as the plan has reports; None if they have run out."""
    if not plan.reports:
        return 0
    if device not in _blocks:  # now, as a second phase must not allocate
        ctypes.memset(block := device.native.pinned.allocate(size := 8 * _MOST_WORDS * MOST_PORTS), 0, size)
        _blocks.setdefault(device, block)
    key = structure, *(guard.answer for guard in plan.guards)
    with _lock:
        if key in _firsts:
            return _firsts[key]
        if (first := len(_meanings)) + len(plan.reports) > _MOST_WORDS:
            return None
        _meanings.extend(_Meaning(plan.operator, explain, caller()) for _, explain in plan.reports)
        return _firsts.setdefault(key, first)


def address_for(port: int, device: Device) -> int:
    """The address of a port's words; 0 if no call on the device has any."""
    return _blocks[device] + 8 * _MOST_WORDS * port if device in _blocks else 0


class PortReporter(NamedTuple):
    address: int
    site: Site | None = None  # of the call that reported, if that is known

    def report_to(self, errors: StreamErrors) -> None:
        found = ctypes.string_at(self.address, 8 * len(_meanings))
        if found == bytes(len(found)):
            return
        for number, status in enumerate(array.array("q", found)):
            if status:
                ctypes.memset(self.address + 8 * number, 0, 8)
                operator, explain, first_site = _meanings[number]
                report_bad_data(errors, explain(status), operator, self.site or f"{first_site} or by a call like that")
