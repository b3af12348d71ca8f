"""Turns steps into launches of the kernels in kernels/gpu. This needs neither a GPU nor CuPy."""

from collections.abc import Sequence, Set

from ...steps import (
    Attention,
    Buffer,
    GroupedMatmul,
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
from ...steps.convolving import Convolution, WeightGradient
from ...steps.grouping import StepGroup
from ...steps.ordering import in_order
from ..interface import VECTOR_BYTES, Launch, Part, launches_of
from ..unrolling import unrolled
from .attention import lower_attention
from .convolution import lower_convolution, lower_weight_gradient
from .elementwise import lower_map
from .gemm import with_cublas
from .library_calls import Libraries
from .lists import lower_group
from .products import lower_grouped_matmul, lower_matmul, with_dense_rows
from .reduction import lower_reduce, pieces_of
from .routines import with_libraries
from .sampling import lower_random_bits, lower_sample
from .softmax import lower_softmax
from .sorting import lower_sort


def lower(step: Step, misaligned: Set[Buffer], libraries: Libraries | None = None) -> list[Launch]:
    """Without `libraries`, products use our kernels. So do those in a loop, or among the parts of another step."""
    return launches_of(_parts(step, misaligned, libraries), lambda part: lower(part, misaligned))


def _parts(step: Step, misaligned: Set[Buffer], libraries: Libraries | None) -> Sequence[Part]:
    match step:
        case Scatter(is_ordered=True):
            return in_order(step)
        case Map():
            return [lower_map(step, misaligned)._replace(steps=(step,))]
        case Reduce():
            return pieces_of(step) or [lower_reduce(step, misaligned)._replace(steps=(step,))]
        case StepGroup():
            return lower_group(step, misaligned, lower)
        case Matmul():
            by_cublas = with_cublas(step, libraries) if libraries else None
            return by_cublas or with_dense_rows(step) or lower_matmul(step, misaligned)
        case GroupedMatmul():
            return [lower_grouped_matmul(step, misaligned)]
        case Attention():
            return lower_attention(step, misaligned)
        case Convolution():
            return lower_convolution(step, misaligned)
        case WeightGradient():
            return lower_weight_gradient(step, misaligned)
        case Sort():
            return lower_sort(step, misaligned)
        case Softmax():
            return lower_softmax(step, misaligned)
        case Routine():
            assert libraries
            return with_libraries(step, libraries)
        case Loop():
            # One kernel serves all iterations, so an address is aligned only if it stays so.
            drifting = {buffer.whole for buffer in step.moving_buffers if buffer.advance_bytes % VECTOR_BYTES}
            return unrolled([launch for part in step.body for launch in lower(part, drifting | misaligned)], step.count)
        case RandomBits():
            return [lower_random_bits(step, misaligned)]
    assert isinstance(step, Sample)
    return lower_sample(step, misaligned)
