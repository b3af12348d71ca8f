"""Whether a compiled kernel keeps an H100's tensor cores busy. It needs no GPU."""

import re
import subprocess
import tempfile

import triton

from aclnn_gpu.backends.cuda.arguments import GpuKernel
from aclnn_gpu.backends.cuda.compiler_process import binaries_of

from .compiled import H100

_INSTRUCTION = r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?([^;]*);"


def loops_of(kernel: GpuKernel) -> list[list[str]]:
    """The SASS instructions of each innermost loop."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binaries_of([kernel], H100)[0].cubin)
        file.flush()
        text = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-sass", file.name], text=True)
    code = {int(address, 16): instruction for address, instruction in re.findall(_INSTRUCTION, text)}
    jumps = [(int(to[1], 16), at) for at, line in code.items() if (to := re.match(r"BRA.*0x(\w+)", line))]
    loops = [(first, last) for first, last in jumps if first < last]
    inner = [a for a in loops if not any(a != b and a[0] <= b[0] and b[1] <= a[1] for b in loops)]
    return [[line for at, line in code.items() if first <= at <= last] for first, last in inner]


def product_loops(kernel: GpuKernel) -> list[list[str]]:
    """The innermost loops that have a wgmma."""
    return [loop for loop in loops_of(kernel) if any("GMMA" in line for line in loop)]


def pipelining_faults(kernel: GpuKernel) -> list[str]:
    """Why the kernel's products are not wgmma that cp.async feeds and ptxas leaves in flight, if they are not."""
    loops = product_loops(kernel)
    faults = [] if loops else ["no loop has a wgmma"]
    for loop in loops:
        if not any(line.startswith("LDGSTS") for line in loop):
            faults.append("a loop has no cp.async")
        # Only the last of a group signals the scoreboard. Where ptxas warns with C7510 to C7515, each does.
        if all("gsb0" in line for line in loop if "GMMA" in line):
            faults.append("a loop's wgmma are serialised")
    return faults
