"""Names the place in a C program that a return address stands for."""

import ctypes
import functools
import shutil
import subprocess
from pathlib import Path

_ELF_TYPE_AT, _FIXED_ADDRESS_EXECUTABLE = 16, 2


class NativeSite(int):
    def __str__(self) -> str:
        return _describe(int(self))

    @property
    def is_in_framework(self) -> bool:
        found = _locate(int(self))
        return found is not None and found[0].endswith("/libtorch_npu.so")


@functools.cache
def _describe(return_address: int) -> str:
    return _in_file(*found) if (found := _locate(return_address)) else f"address {return_address:#x}"


@functools.cache
def _locate(return_address: int) -> tuple[str, int] | None:
    """The file, and the call's offset in it."""
    bases: dict[str, int] = {}
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        span, *_, path = line.split(maxsplit=5)
        low, high = (int(end, 16) for end in span.split("-"))
        base = bases.setdefault(path, low)
        if low <= return_address < high and path.startswith("/"):
            is_fixed = ctypes.c_uint16.from_address(base + _ELF_TYPE_AT).value == _FIXED_ADDRESS_EXECUTABLE
            return path, return_address - 1 - (0 if is_fixed else base)
    return None


def _in_file(path: str, offset: int) -> str:
    place = f"{path}+{offset:#x}"
    if not shutil.which("addr2line"):
        return place
    found = subprocess.run(["addr2line", "-Cfe", path, hex(offset)], capture_output=True, text=True, errors="replace")
    function, line, *_ = [*found.stdout.splitlines(), "??", "??"]
    if "?" not in line:
        place = line.partition(" (discriminator")[0]
    return place if function == "??" else f"{place}, in {function}"
