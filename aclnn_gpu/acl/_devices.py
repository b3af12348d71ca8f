"""Devices and contexts."""

from __future__ import annotations

from ..core.enums import aclDeviceInfo, aclrtDevAttr, aclrtRunMode
from ..core.settings import settings
from ..core.soc import chip_of
from ..core.status import AclError, Status
from ..runtime import lifecycle
from ..runtime.context import Context, make_current, this_thread
from ..runtime.device import Device, count_devices, system
from ..runtime.lifecycle import current, default_contexts, reset_device
from ..runtime.stream import default_streams
from ..runtime.waiting import Deadline
from ._boundary import OK, Address, Handle, export
from ._lookup import invalid_parameter, member, resolve


@export("aclError aclrtSetDevice(int32_t deviceId)")
def aclrtSetDevice(deviceId: int) -> int:
    """Makes the device's default context current, and adds 1 to its count."""
    make_current(lifecycle.retain_default(system().device(deviceId)))
    return OK


@export("aclError aclrtResetDevice(int32_t deviceId)")
def aclrtResetDevice(deviceId: int) -> int:
    """Subtracts 1 from the device's count. At 0, waits for the default context's work and destroys it.

    If the device has no other context, its memory is freed.
    """
    reset_device(system().device(deviceId), is_forced=False)
    return OK


@export("aclError aclrtResetDeviceForce(int32_t deviceId)")
def aclrtResetDeviceForce(deviceId: int) -> int:
    """As aclrtResetDevice at a count of 0, whatever the count."""
    reset_device(system().device(deviceId), is_forced=True)
    return OK


@export("aclError aclrtGetDevice(int32_t *deviceId)")
def aclrtGetDevice() -> tuple[int, int]:
    """The device of the current context. With none, the default device, which this does not start."""
    if lifecycle.default_device and not (this_thread.context and this_thread.context.is_live):
        return lifecycle.default_device.index, OK
    return current().device.index, OK


@export("aclError aclrtGetDeviceCount(uint32_t *count)")
def aclrtGetDeviceCount() -> tuple[int, int]:
    """The number of visible devices."""
    return count_devices(), OK


@export("aclError aclrtGetPhyDevIdByUserDevId(int32_t userDevId, int32_t *phyDevId)")
def aclrtGetPhyDevIdByUserDevId(userDevId: int) -> tuple[int, int]:
    """The id that the device would have without ASCEND_RT_VISIBLE_DEVICES."""
    index, listed = system().device(userDevId, "userDevId").index, settings().visible_devices
    return listed[index] if listed else index, OK


@export("aclError aclrtSynchronizeDevice(void)")
def aclrtSynchronizeDevice() -> int:
    """Waits for the streams of the current context, and reports their task errors."""
    lifecycle.synchronize(current())
    return OK


@export("aclError aclrtSynchronizeDeviceWithTimeout(int32_t timeout)")
def aclrtSynchronizeDeviceWithTimeout(timeout: int) -> int:
    """As aclrtSynchronizeDevice, for at most `timeout` milliseconds."""
    lifecycle.synchronize(current(), Deadline.after(timeout, Status.ACL_ERROR_RT_STREAM_SYNC_TIMEOUT))
    return OK


@export("aclError aclrtGetRunMode(aclrtRunMode *runMode)")
def aclrtGetRunMode() -> tuple[int, int]:
    """Always ACL_HOST."""
    return aclrtRunMode.ACL_HOST.value, OK


@export("const char *aclrtGetSocName(void)")
def aclrtGetSocName() -> str | None:
    """The name of the chip being imitated."""
    return settings().soc


@export("aclError aclrtGetDeviceInfo(uint32_t deviceId, aclrtDevAttr attr, int64_t *value)")
def aclrtGetDeviceInfo(deviceId: int, attr: int) -> tuple[int, int]:
    """The device's memory or L2 cache in bytes. Its cores are the imitated chip's, as kernels size grids by them."""
    device, chip = system().device(deviceId), chip_of(settings().soc)
    sizes = {
        aclrtDevAttr.ACL_DEV_ATTR_VECTOR_CORE_NUM: chip.vector_cores,
        aclrtDevAttr.ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE: device.memory.limit,
        aclrtDevAttr.ACL_DEV_ATTR_L2_CACHE_SIZE: device.native.cache_bytes,
    }
    attribute = member(attr, aclrtDevAttr, "attr", Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT)
    return sizes.get(attribute, chip.cube_cores), OK


@export("aclError aclGetDeviceCapability(uint32_t deviceId, aclDeviceInfo deviceInfo, int64_t *value)")
def aclGetDeviceCapability(deviceId: int, deviceInfo: int) -> tuple[int, int]:
    """The older query for the cores and the L2 cache."""
    native, chip = system().device(deviceId).native, chip_of(settings().soc)
    return (chip.cube_cores, chip.vector_cores, native.cache_bytes)[member(deviceInfo, aclDeviceInfo, "deviceInfo")], OK


@export("aclError aclrtGetPrimaryCtxState(int32_t deviceId, uint32_t *flags, int32_t *active)")
def aclrtGetPrimaryCtxState(deviceId: int, flags: Address) -> tuple[int, int]:
    """1 if the device has its default context, else 0. `flags` is reserved: pass NULL."""
    return int(system().device(deviceId) in default_contexts), OK


def _peer_of(device: Device, peer_id: int) -> Device:
    peer = system().device(peer_id, "peerDeviceId")
    if peer is device:
        raise invalid_parameter(f"peerDeviceId is {peer_id}, the device itself; it must be another")
    return peer


@export("aclError aclrtDeviceCanAccessPeer(int32_t *canAccessPeer, int32_t deviceId, int32_t peerDeviceId)")
def aclrtDeviceCanAccessPeer(deviceId: int, peerDeviceId: int) -> tuple[int, int]:
    """1 if the device can reach the peer's memory, else 0."""
    device = system().device(deviceId)
    return int(device.native.can_access(_peer_of(device, peerDeviceId).native)), OK


@export("aclError aclrtDeviceEnablePeerAccess(int32_t peerDeviceId, uint32_t flags)")
def aclrtDeviceEnablePeerAccess(peerDeviceId: int, flags: int) -> int:
    """Lets the current device reach the peer's memory, and allows copies between the two."""
    device = current().device
    if flags:
        raise AclError(Status.ACL_ERROR_FEATURE_UNSUPPORTED, f"flags is {flags}; it must be 0")
    peer = _peer_of(device, peerDeviceId)
    if not device.native.can_access(peer.native):
        raise AclError(
            Status.ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
            f"device {device.index} cannot reach device {peer.index}; copy through the host",
        )
    device.native.enable_access(peer.native)
    device.peers.add(peer)
    return OK


@export("aclError aclrtDeviceDisablePeerAccess(int32_t peerDeviceId)")
def aclrtDeviceDisablePeerAccess(peerDeviceId: int) -> int:
    """Undoes aclrtDeviceEnablePeerAccess."""
    device = current().device
    device.peers.discard(_peer_of(device, peerDeviceId))
    return OK


@export("aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId)")
def aclrtCreateContext(deviceId: int) -> tuple[int, int]:
    """Creates a context with a default stream of its own, and makes it current."""
    make_current(created := lifecycle.create_context(system().device(deviceId)))
    return created.handle, OK


@export("aclError aclrtDestroyContext(aclrtContext context)")
def aclrtDestroyContext(context: Handle) -> int:
    """Waits for a created context's work, and destroys it with its streams."""
    doomed = resolve(context, Context, "context")
    if doomed is default_contexts.get(doomed.device):
        raise AclError(
            Status.ACL_ERROR_RT_CONTEXT_NULL,
            f"context is the default context of device {doomed.device.index}; release that with aclrtResetDevice",
        )
    lifecycle.destroy_context(doomed)
    return OK


@export("aclError aclrtSetCurrentContext(aclrtContext context)")
def aclrtSetCurrentContext(context: Handle) -> int:
    """Makes a context, and so its device, current on this thread."""
    make_current(resolve(context, Context, "context"))
    return OK


@export("aclError aclrtGetCurrentContext(aclrtContext *context)")
def aclrtGetCurrentContext() -> tuple[int, int]:
    """This thread's context."""
    return current().handle, OK


@export("aclError aclrtCtxGetCurrentDefaultStream(aclrtStream *stream)")
def aclrtCtxGetCurrentDefaultStream() -> tuple[int, int]:
    """The stream that NULL stands for."""
    return default_streams[current()].handle, OK
