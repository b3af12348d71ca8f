"""Turns steps into launches of the kernels in kernels/gpu. This needs neither a GPU nor CuPy."""

from collections.abc import Set

from ...core.steps import Buffer, Compact, Fold, Map, RandomBits, Sample, Softmax, Step
from ..interface import Launch
from .elementwise import lower_map
from .reduction import lower_compact, lower_fold
from .sampling import lower_random_bits, lower_sample
from .softmax import lower_softmax


def lower(step: Step, misaligned: Set[Buffer]) -> list[Launch]:
    if isinstance(step, Map):
        return [lower_map(step, misaligned)]
    if isinstance(step, RandomBits):
        return [lower_random_bits(step, misaligned)]
    if isinstance(step, Softmax):
        return lower_softmax(step, misaligned)
    if isinstance(step, Fold):
        return [lower_fold(step)]
    if isinstance(step, Compact):
        return lower_compact(step)
    assert isinstance(step, Sample)
    return lower_sample(step, misaligned)
