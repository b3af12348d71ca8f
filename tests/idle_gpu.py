"""Puts a GPU that computes nothing behind the real CuPy, to see and to time what the host does.

Import it before the first call. Reading its memory gives nothing useful.
"""

import ctypes
import itertools
import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

CONTEXT = 0x5000

with tempfile.TemporaryDirectory() as folder:
    path, source = Path(folder, "libcuda.so.1"), Path(__file__).parent / "c/idle_driver.c"
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", source, "-o", path], check=True)
    driver = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
launches, failure = (ctypes.c_int64.in_dll(driver, name) for name in ("launches", "failure"))
last_launch = (ctypes.c_int64 * 5).in_dll(driver, "last_launch")

os.environ["ACLNN_GPU_BACKEND"] = "cuda"
import cupy  # noqa: E402  (which must find that driver loaded)

_handles, _addresses, _pinned = itertools.count(0x1000, 16), itertools.count(1 << 48, 1 << 36), []


def _pin(size, flags):
    _pinned.append(block := ctypes.create_string_buffer(size + 256))
    return ctypes.addressof(block) + -ctypes.addressof(block) % 256


_PROPERTIES = {"name": b"Idle GPU", "major": 9, "minor": 0, "multiProcessorCount": 132}
_PROPERTIES |= {"totalGlobalMem": 1 << 36, "l2CacheSize": 1 << 25}
_MAKING = "streamCreateWithFlags eventCreateWithFlags streamEndCapture graphInstantiate"
_IDLE = (
    "free freeHost streamDestroy streamQuery streamWaitEvent streamIsCapturing eventRecord eventQuery "
    "memcpyAsync memsetAsync streamBeginCapture graphDestroy graphExecDestroy"
)
vars(cupy.cuda.runtime).update(
    dict.fromkeys(_MAKING.split(), lambda *_: next(_handles)) | dict.fromkeys(_IDLE.split(), lambda *_: 0),
    driverGetVersion=lambda: 13000,
    getDeviceCount=lambda: 1,
    getDeviceProperties=lambda _: _PROPERTIES,
    setDevice=lambda _: cupy.cuda.driver.ctxSetCurrent(CONTEXT),
    malloc=lambda _: next(_addresses),
    hostAlloc=_pin,
    memGetInfo=lambda: (1 << 36, 1 << 36),
    pointerGetAttributes=lambda _: SimpleNamespace(type=0, device=-2),
)
