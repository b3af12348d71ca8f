"""Profiling."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..core import enums, handles
from ..core.status import AclError, Status
from ..core.threads import new_lock
from ..diagnostics import profile_folders
from ..diagnostics.profiler import Profiler
from ..runtime.device import Device, system
from ._boundary import OK, Address, Handle, export
from ._lookup import invalid_parameter, member, not_null, resolve


class ProfilingConfig(NamedTuple):
    devices: frozenset[Device]


class _Session:
    """From aclprofInit to aclprofFinalize."""

    def __init__(self, parent: Path) -> None:
        self._parent, self._profiler = parent, Profiler()
        self._folder: Path | None = None
        self._profiler.devices = self.devices = set[Device]()

    def start(self, devices: frozenset[Device]) -> None:
        if devices & self.devices:
            raise AclError(Status.ACL_ERROR_PROF_ALREADY_RUN, "profilerConfig has a device that is being profiled")
        self._folder = self._folder or profile_folders.create(self._parent, _next_number(), self._profiler)
        self.devices |= devices
        self._profiler.start()

    def stop(self, devices: frozenset[Device]) -> None:
        if not (self._folder and devices <= self.devices):
            raise AclError(Status.ACL_ERROR_PROF_NOT_RUN, "profilerConfig has a device that is not being profiled")
        self.devices -= devices
        if not self.devices:
            self._profiler.stop()
        profile_folders.append(self._folder, (device.index for device in devices), self._profiler.take())


_lock = new_lock()
_sessions: list[_Session] = []  # at most one
_next_number = itertools.count(1).__next__


def _session() -> _Session:
    if not _sessions:
        raise AclError(Status.ACL_ERROR_PROF_NOT_RUN, "profiling has not begun; call aclprofInit first")
    return _sessions[0]


def _devices_of(config: Handle) -> frozenset[Device]:
    return resolve(config, ProfilingConfig, "profilerConfig").devices


@export("aclError aclprofInit(const char *profilerResultPath, size_t length)")
def aclprofInit(profilerResultPath: str | None, length: int) -> int:
    """Names the folder for profiles, and makes it if need be."""
    path = Path(os.fsdecode(os.fsencode(not_null(profilerResultPath, "profilerResultPath"))[:length])).absolute()
    with _lock:
        if _sessions:
            raise AclError(Status.ACL_ERROR_PROF_ALREADY_RUN, "profiling has begun already; call aclprofFinalize first")
        if not length:
            raise invalid_parameter("length is 0; it must be that of profilerResultPath")
        nearest = next(filter(os.path.exists, (path, *path.parents)))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            message = f"profilerResultPath is {str(path)!r}; it must be a folder that can be made and written"
            raise AclError(Status.ACL_ERROR_INVALID_FILE, message)
        path.mkdir(parents=True, exist_ok=True)
        _sessions.append(_Session(path))
    return OK


@export(
    "aclprofConfig *aclprofCreateConfig(uint32_t *deviceIdList, uint32_t deviceNums, "
    "aclprofAicoreMetrics aicoreMetrics, const aclprofAicoreEvents *aicoreEvents, uint64_t dataTypeConfig)"
)
def aclprofCreateConfig(
    deviceIdList: Sequence[int] | None, aicoreMetrics: int, aicoreEvents: Address, dataTypeConfig: int
) -> Handle:
    """Chooses devices. Whatever else it asks for, a profile has the times and shapes of tasks, and no counters."""
    member(aicoreMetrics, enums.aclprofAicoreMetrics, "aicoreMetrics")
    devices = frozenset(system().device(k, "deviceIdList's entry") for k in not_null(deviceIdList, "deviceIdList"))
    return handles.publish(ProfilingConfig(devices))


@export("aclError aclprofDestroyConfig(const aclprofConfig *profilerConfig)")
def aclprofDestroyConfig(profilerConfig: Handle) -> int:
    """Destroys a configuration."""
    _devices_of(profilerConfig)
    handles.withdraw(profilerConfig)
    return OK


@export("aclError aclprofSetConfig(aclprofConfigType configType, const char *config, size_t configLength)")
def aclprofSetConfig(configType: int, config: str | None, configLength: int) -> int:
    """Refuses with 200007, as each of these options is about sampling a card or the host."""
    option = member(configType, enums.aclprofConfigType, "configType")
    raise AclError(Status.ACL_ERROR_PROF_MODULES_UNSUPPORTED, f"configType is {option.name}; only tasks are profiled")


@export("aclError aclprofStart(const aclprofConfig *profilerConfig)")
def aclprofStart(profilerConfig: Handle) -> int:
    """Starts to time the tasks that are queued on the configuration's devices."""
    with _lock:
        _session().start(_devices_of(profilerConfig))
    return OK


@export("aclError aclprofStop(const aclprofConfig *profilerConfig)")
def aclprofStop(profilerConfig: Handle) -> int:
    """Waits for the queued tasks, and saves their times for `msprof --export=on`."""
    with _lock:
        _session().stop(_devices_of(profilerConfig))
    return OK


@export("aclError aclprofFinalize(void)")
def aclprofFinalize() -> int:
    """Ends profiling, and stops the devices that are still being profiled."""
    with _lock:
        if devices := frozenset((session := _session()).devices):
            session.stop(devices)
        _sessions.clear()
    return OK
