"""The language between operators and back ends: what to compute, with no addresses in it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from .dtypes import BIT, UNSIGNED_OF_SIZE, DType, widened
from .layout import Layout, Shape
from .scalars import Scalar


@dataclass(frozen=True, eq=False)
class Buffer:
    """Stands for an address that is known only at launch: an operand's, or a slice of the workspace."""

    scratch_bytes: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Part(Buffer):
    """An address within an output."""

    whole: Buffer
    offset_bytes: int


# An int64, zero at launch, in which a kernel tells the host of data that it cannot work with, or of a length.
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

    def reshaped(self, *shape: int) -> "View":
        """For a row-major view."""
        return View(self.buffer, Layout.row_major(self.layout.dtype, shape))

    def part(self, dim: int, start: int, shape: Shape, strides: tuple[int, ...]) -> "View":
        """A view that begins at index `start` of `dim`."""
        dtype = self.layout.dtype
        buffer = Part(whole=self.buffer, offset_bytes=start * self.layout.strides[dim] * dtype.itemsize)
        return View(buffer, Layout(dtype, shape, strides))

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

    @property
    def works_in_place(self) -> bool:
        """Whether `out` may be the very same view as an input."""
        return isinstance(self, Map | Softmax)


@dataclass(frozen=True)
class Map(Step):
    """out = formula(*inputs, *scalars), element by element. All views have one shape.

    Each input is first converted to its entry in `compute` (and then, from f16 or bf16, to f32), and the result
    to the dtype of `out`. An input whose entry is BIT is dense bytes with a bit for each element of `out`.
    With `is_masked`, the last input is no argument but a mask: where it is false, `out` keeps its bits.
    """

    formula: str  # a function's name in kernels/cpu/formulas.py and kernels/gpu/formulas.py
    compute: tuple[DType, ...] = ()
    scalars: tuple[Scalar, ...] = ()
    is_masked: bool = False

    @property
    def views(self) -> tuple[View, ...]:
        bits = Layout.row_major(BIT, self.out.layout.shape)
        packed = [position for position, dtype in enumerate(self.compute) if dtype is BIT]
        return (self.out, *(View(v.buffer, bits) if k in packed else v for k, v in enumerate(self.inputs)))


@dataclass(frozen=True)
class Random(Step):
    """The seed and the offset are these numbers, plus the two last inputs if `has_state_tensors`."""

    seed: int
    offset: int
    has_state_tensors: bool

    @property
    def source(self) -> tuple[int | Buffer, ...]:
        """The addresses of the two tensors, or zeros, then the two numbers."""
        addresses = [view.buffer for view in self.inputs[-2:]] if self.has_state_tensors else [0, 0]
        return (*addresses, self.seed, self.offset)


@dataclass(frozen=True)
class RandomBits(Random):
    """Bit i of the dense bytes `out` is (W[i] & word_mask) >= threshold."""

    word_mask: int
    threshold: int


@dataclass(frozen=True)
class Sample(Random):
    """Fills `out` (rows, samples) with draws by the weights (rows, categories) of the first input."""

    replacement: bool


@dataclass(frozen=True)
class Softmax(Step):
    """Along the middle axis. The input and `out` are dense, of shape (outer, length, inner)."""


FOLD_TERMS = 16


@dataclass(frozen=True)
class Fold(Step):
    """One pass of a reduction: out[r, j] = formula(x[r, j], x[r, j + w], x[r, j + 2w], ...), from the left.

    The input and `out` are dense and of rank 2. w is the width of `out`, and there are at most FOLD_TERMS terms.
    """

    formula: str
    compute: DType


@dataclass(frozen=True)
class Compact(Step):
    """Moves the first input's elements at which the second is non-zero to the front of `out`.

    Their count goes to STATUS. All views are of rank 1, and the inputs are dense.
    """


def copy(out: View, source: View) -> Map:
    """Converts between views of one shape. Equal dtypes copy bits."""
    if out.layout.dtype is source.layout.dtype:
        out, source = out.as_unsigned(), source.as_unsigned()
    return Map(out, (source,), "identity", (widened(source.layout.dtype),))


def fill(out: View, value: Scalar, mask: View | None = None) -> Map:
    """Stores `value`, converted, in all of `out` or where `mask` is true."""
    value = value.to(out.layout.dtype)
    if value.dtype.itemsize in UNSIGNED_OF_SIZE:
        out, value = out.as_unsigned(), value.as_unsigned()
    inputs = (mask.broadcast_to(out.layout.shape),) if mask else ()
    return Map(out, inputs, "identity", scalars=(value,), is_masked=bool(mask))


def dense_input(view: View, dtype: DType | None = None) -> tuple[View, list[Step]]:
    """A row-major form of `view`, perhaps converted, and the steps to run before it is read."""
    dtype = dtype or view.layout.dtype
    if view.layout.is_row_major and dtype is view.layout.dtype:
        return view, []
    scratch = View.scratch(dtype, view.layout.shape)
    return scratch, [copy(scratch, view)]


def dense_output(view: View) -> tuple[View, list[Step]]:
    """A row-major stand-in for `view`, and the steps to run after it is written."""
    scratch, _ = dense_input(view)
    return scratch, [] if scratch is view else [copy(view, scratch)]
