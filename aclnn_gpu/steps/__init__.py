"""The language between operators and back ends: what to compute, with no addresses and no scalars' values in it."""

from .attending import Attention, AttentionGradient, attention, attention_gradient
from .building import (
    Indexed,
    check,
    copy,
    cut_to_length,
    dense_input,
    dense_output,
    fill,
    mapping,
    matmul,
    reduction,
    scan,
    scatter,
)
from .grouped_products import GroupedMatmul
from .kinds import (
    Map,
    Matmul,
    Random,
    RandomBits,
    Reduce,
    Sample,
    Scan,
    Scatter,
    Softmax,
    Sort,
    Step,
)
from .late_scalars import LateIntegers, LateObject, LateScalar
from .loops import Loop, loop, per_iteration
from .routines import Routine
from .sorting import MOST_SORTED, sort
from .storing import stored
from .views import LENGTH, Buffer, View

__all__ = [
    "LENGTH",
    "MOST_SORTED",
    "Attention",
    "AttentionGradient",
    "Buffer",
    "GroupedMatmul",
    "Indexed",
    "LateIntegers",
    "LateObject",
    "LateScalar",
    "Loop",
    "Map",
    "Matmul",
    "Random",
    "RandomBits",
    "Reduce",
    "Routine",
    "Sample",
    "Scan",
    "Scatter",
    "Softmax",
    "Sort",
    "Step",
    "View",
    "attention",
    "attention_gradient",
    "check",
    "copy",
    "cut_to_length",
    "dense_input",
    "dense_output",
    "fill",
    "loop",
    "mapping",
    "matmul",
    "per_iteration",
    "reduction",
    "scan",
    "scatter",
    "sort",
    "stored",
]
