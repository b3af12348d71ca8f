"""The state of a device, over all the processes that use it."""

from ..backends.interface import NativeDevice, Sensors
from .usage import ProcessUsage


def state_of(native: NativeDevice, users: list[ProcessUsage]) -> Sensors:
    """A GPU knows its own figures. A CPU's device is as busy and as full as its `users` say."""
    busy_percent = round(100 * min(sum(user.busy_share for user in users), 1))
    return native.read_sensors() or Sensors("0000:00:00.0", busy_percent, sum(user.live_bytes for user in users))
