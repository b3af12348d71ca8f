"""A context, which groups streams on one device, and the one that is current on each thread."""

import threading
from collections.abc import Callable

from ..core import handles
from ..core.enums import aclSysParamOpt
from .device import Device
from .failures import ContextErrors


class Context:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.errors = ContextErrors()
        self.is_live = True
        self.parameters: dict[aclSysParamOpt, int] = {}
        device.host_words.reserve()
        self.handle = handles.publish(self)


class _CurrentContext(threading.local):
    context: Context | None = None


this_thread = _CurrentContext()
on_switch: list[Callable[[int], object]] = []  # called with the handle, on the thread whose context it now is


def make_current(context: Context) -> None:
    this_thread.context = context
    for listener in on_switch:
        listener(context.handle)
