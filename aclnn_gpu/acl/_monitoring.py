"""How busy and how full a device is."""

from __future__ import annotations

from ..core.status import AclError, Status
from ..core.structures import aclrtMemUsageInfo, aclrtUtilizationInfo
from ..runtime.device import system
from ..runtime.monitoring import state_of
from ..runtime.usage import usage_of_processes
from ._boundary import OK, export
from ._lookup import invalid_parameter

_NOT_MEASURED = -1


@export("aclError aclrtGetDeviceUtilizationRate(int32_t deviceId, aclrtUtilizationInfo *utilizationInfo)")
def aclrtGetDeviceUtilizationRate(deviceId: int) -> tuple[aclrtUtilizationInfo, int]:
    """The percentage of recent time in which kernels of any process ran, as that of both kinds of core."""
    device = system().device(deviceId)
    users = [user for user in usage_of_processes() if user.physical_id == device.physical_id]
    if (busy := state_of(device.native, users).busy_percent) is None:
        raise AclError(Status.ACL_ERROR_API_NOT_SUPPORT, f"NVML does not give the utilisation of {device.native.name}")
    return aclrtUtilizationInfo(busy, busy, 0, _NOT_MEASURED), OK


@export(
    "aclError aclrtGetMemUsageInfo(int32_t deviceId, aclrtMemUsageInfo *memUsageInfo, size_t inputNum, "
    "size_t *outputNum)"
)
def aclrtGetMemUsageInfo(deviceId: int, inputNum: int) -> tuple[aclrtMemUsageInfo, int, int]:
    """The bytes that this process has allocated on a device, now and at most, as those of the one module APP."""
    device = system().device(deviceId)
    if not inputNum:
        raise invalid_parameter("inputNum is 0; it must be positive")
    return aclrtMemUsageInfo(b"APP", device.memory.live_bytes, device.usage.peak_bytes), 1, OK
