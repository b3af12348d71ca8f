"""Whether all work on the CPU is being held back, as `scheduler.standing_still` does while pages change places."""

import os

from ..core.threads import new_lock
from .waiting import Signal

end: Signal | None = None  # of the present standstill, if there is one
lock = new_lock()  # held by a standstill, and by each synchronous copy or fill of a CPU's memory


def finish() -> None:
    global end
    signal, end = end, None
    if signal:
        signal.set()


os.register_at_fork(after_in_child=finish)
