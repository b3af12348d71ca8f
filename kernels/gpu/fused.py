"""Runs several Maps and Reduces in one launch. backends/cuda/fusion.py decides which."""

import triton
import triton.language as tl

from .elementwise import strided_block
from .reduction import fold_slices, scan_slices


@triton.jit
def run(chains: tl.tuple, LENGTHS: tl.tuple) -> None:
    """Each chain is the number of its first program, the number of its parts, and its stages. A program has one part.

    A stage is the name of its own kernel, how many of its vectors or programs a part has, and that kernel's arguments.
    LENGTHS counts each chain's stages, since Triton 3.6 cannot take `len` of a tuple that holds text.
    """
    for k in tl.static_range(len(LENGTHS)):
        part = tl.program_id(0) - chains[k][0]
        if (part >= 0) & (part < chains[k][1]):
            for number in tl.static_range(LENGTHS[k]):
                if number > 0:
                    tl.debug_barrier()  # after which each thread sees what the others have stored
                _run_stage(part, (k, number), *chains[k][2][number])


@triton.jit
def _run_stage(part: tl.tensor, PLACE: tl.tuple, KERNEL: tl.constexpr, share: tl.tensor, arguments: tl.tuple) -> None:
    first = part * share
    if KERNEL == "strided":
        end = tl.minimum(first + share, arguments[3])
        for start in range(first, end, arguments[9]):
            strided_block(start, *arguments[:3], end, *arguments[4:])
    else:
        _run_slices(first, first + share, PLACE, KERNEL, arguments)


@triton.jit(noinline=True)
def _run_slices(first: tl.tensor, end: tl.tensor, PLACE: tl.tuple, KERNEL: tl.constexpr, arguments: tl.tuple) -> None:
    """Inlined, its tiles could take the layouts of a neighbour's, and so add in another order.

    PLACE gives each stage a function of its own, which then knows that stage's alignments.
    """
    for program in range(first, end):
        if KERNEL == "fold_slices":
            fold_slices(program, *arguments)
        else:
            scan_slices(program, *arguments)
