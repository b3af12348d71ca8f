"""What the kernels of formulas share: their first arguments, and the walk over outer axes.

The arguments are the outputs' and inputs' addresses, then the scalars, then the kernel's own, and last the axes:
for each its size and every operand's stride. The number of outer ones comes just before them.
"""

from collections.abc import Sequence
from typing import Any

from aclnn_gpu.core.dtypes import DType
from aclnn_gpu.formula import Value

from .code import Code, divide
from .memory import Pointer

Strides = tuple[int | None, ...]  # None where that is not known now


def read_operands(code: Code, dtypes: Sequence[DType], scalars: Sequence[DType]) -> tuple[list[Pointer], list[Any]]:
    return [code.pointer(dtype) for dtype in dtypes], [code.scalar(dtype) for dtype in scalars]


class LoopAxis:
    def __init__(self, code: Code, known: Strides) -> None:
        self.size, *given = code.integers(1 + len(known))
        self.strides = [value if stride is None else stride for stride, value in zip(known, given, strict=True)]

    def advance(self, pointers: Sequence[Pointer], steps: Value) -> list[Pointer]:
        return [pointer + steps * stride for pointer, stride in zip(pointers, self.strides, strict=True)]

    def along(self, pointers: Sequence[Pointer]) -> list[Pointer]:
        return [pointer.by(stride) for pointer, stride in zip(pointers, self.strides, strict=True)]


def at_outer_index(code: Code, pointers: Sequence[Pointer], index: Value) -> list[Pointer]:
    """The pointers, moved to a flat `index` of the outer axes. Those axes must be the unread arguments."""
    rest, offsets = code.variable(index), [code.variable(0) for _ in pointers]
    for number in code.range(0, code.unread[0]):
        axis = code.unread + (1 + number * (1 + len(pointers)))
        rest.value, position = divide(rest.value, axis[0])
        for k, offset in enumerate(offsets):
            offset.value += position * axis[1 + k]
    return [pointer + offset.value for pointer, offset in zip(pointers, offsets, strict=True)]
