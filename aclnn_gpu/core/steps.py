"""The language between operators and back ends: what to compute, with no addresses in it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from .dtypes import UNSIGNED_OF_SIZE, DType
from .layout import Layout, Shape
from .scalars import Scalar


@dataclass(frozen=True, eq=False)
class Buffer:
    """Stands for an address that is known only at launch: an operand's, or a slice of the workspace."""

    scratch_bytes: int = 0


# An int64, zero at launch, in which a kernel reports data that it cannot work with.
STATUS = Buffer()


class View(NamedTuple):
    buffer: Buffer
    layout: Layout

    @classmethod
    def scratch(cls, dtype: DType, shape: Shape) -> "View":
        layout = Layout.row_major(dtype, shape)
        return cls(Buffer(layout.size * dtype.itemsize), layout)

    def broadcast_to(self, shape: Shape) -> "View":
        return View(self.buffer, self.layout.broadcast_to(shape))

    def as_unsigned(self) -> "View":
        """The same bytes as integers, so that one kernel moves every dtype of a width."""
        dtype = self.layout.dtype
        return View(self.buffer, self.layout._replace(dtype=UNSIGNED_OF_SIZE.get(dtype.itemsize, dtype)))


@dataclass(frozen=True)
class Step:
    out: View
    inputs: tuple[View, ...]

    def reading(self, inputs: tuple[View, ...]) -> "Step":
        return replace(self, inputs=inputs)


@dataclass(frozen=True)
class Map(Step):
    """out = formula(*inputs, *scalars), element by element. All views have one shape.

    Each input is first converted to its entry in `compute`, and the result to the dtype of `out`.
    With `is_masked`, the last input is no argument but a mask: where it is false, `out` keeps its bits.
    """

    formula: str  # a function's name in kernels/cpu/formulas.py and kernels/gpu/formulas.py
    compute: tuple[DType, ...] = ()
    scalars: tuple[Scalar, ...] = ()
    is_masked: bool = False

    @property
    def views(self) -> tuple[View, ...]:
        return (self.out, *self.inputs)


@dataclass(frozen=True)
class RandomBits(Step):
    """Bit i of the dense bytes `out` is (W[i] & word_mask) >= threshold. The inputs are seed and offset."""

    offset: int
    word_mask: int
    threshold: int


@dataclass(frozen=True)
class Sample(Step):
    """Fills `out` (rows, samples) with draws. The inputs are weights (rows, categories), seed and offset."""

    offset: int
    replacement: bool


def copy(out: View, source: View) -> Map:
    """Copies bits between views of one shape and dtype."""
    source = source.as_unsigned()
    return Map(out.as_unsigned(), (source,), "identity", (source.layout.dtype,))


def fill(out: View, value: Scalar, mask: View | None = None) -> Map:
    """Stores the real `value`, converted, in all of `out` or where `mask` is true."""
    if out.layout.dtype.itemsize in UNSIGNED_OF_SIZE:
        out, value = out.as_unsigned(), value.to(out.layout.dtype).as_unsigned()
    inputs = (mask.broadcast_to(out.layout.shape),) if mask else ()
    return Map(out, inputs, "identity", scalars=(value,), is_masked=bool(mask))
