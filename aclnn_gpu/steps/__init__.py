"""The language between operators and back ends: what to compute, with no addresses and no scalars' values in it."""

from .building import (
    Indexed,
    attention,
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
from .kinds import Attention, Map, Matmul, Random, RandomBits, Reduce, Sample, Scan, Scatter, Softmax, Sort, Step
from .views import LENGTH, Buffer, View
from .words import Word

__all__ = [
    "LENGTH",
    "Attention",
    "Buffer",
    "Indexed",
    "Map",
    "Matmul",
    "Random",
    "RandomBits",
    "Reduce",
    "Sample",
    "Scan",
    "Scatter",
    "Softmax",
    "Sort",
    "Step",
    "View",
    "Word",
    "attention",
    "copy",
    "cut_to_length",
    "dense_input",
    "dense_output",
    "fill",
    "mapping",
    "matmul",
    "reduction",
    "scan",
    "scatter",
]
