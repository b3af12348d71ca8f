"""Turns steps into launches of the kernels in kernels/gpu. This needs neither a GPU nor CuPy."""

from collections.abc import Set

from ...steps import (
    Attention,
    Buffer,
    Loop,
    Map,
    Matmul,
    RandomBits,
    Reduce,
    Routine,
    Sample,
    Scatter,
    Softmax,
    Sort,
    Step,
)
from ...steps.ordering import in_order
from ..interface import VECTOR_BYTES, Launch
from ..unrolling import unrolled
from .attention import lower_attention
from .elementwise import lower_map
from .products import lower_matmul
from .reduction import lower_reduce, pieces_of
from .sampling import lower_random_bits, lower_sample
from .softmax import lower_softmax
from .sorting import lower_sort


def lower(step: Step, misaligned: Set[Buffer]) -> list[Launch]:
    match step:
        case Scatter(is_ordered=True):
            return [launch for piece in in_order(step) for launch in lower(piece, misaligned)]
        case Map():
            return [lower_map(step, misaligned)]
        case Reduce() if pieces := pieces_of(step):
            return [launch for piece in pieces for launch in lower(piece, misaligned)]
        case Reduce():
            return [lower_reduce(step, misaligned)]
        case Matmul():
            return [lower_matmul(step, misaligned)]
        case Attention():
            parts = lower_attention(step, misaligned)
            return [
                launch for part in parts for launch in (lower(part, misaligned) if isinstance(part, Step) else [part])
            ]
        case Sort():
            return lower_sort(step)
        case Softmax():
            return lower_softmax(step, misaligned)
        case Routine():
            return [launch for piece in step.pieces() for launch in lower(piece, misaligned)]
        case Loop():
            # One kernel serves all iterations, so an address is aligned only if it stays so.
            drifting = {buffer.whole for buffer in step.moving_buffers if buffer.advance_bytes % VECTOR_BYTES}
            return unrolled([launch for part in step.body for launch in lower(part, drifting | misaligned)], step.count)
        case RandomBits():
            return [lower_random_bits(step, misaligned)]
    assert isinstance(step, Sample)
    return lower_sample(step, misaligned)
