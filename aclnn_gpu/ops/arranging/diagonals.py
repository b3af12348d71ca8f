"""Diagonals and triangles."""

from collections.abc import Callable
from operator import ge, le

from ...core.dtypes import BF16, BOOL, I32, I64, INDEX, Category
from ...core.layout import Layout
from ...core.status import invalid
from ...formula import Value, total, where
from ...steps import LateScalar, Step, View, copy, fill, mapping, reduction
from ...steps.views import ORIGIN
from ..arguments import TensorArgument
from ..checks import require_result, require_shape
from ..declaration import operator
from ..indexing.places import size
from ..results import is_left_alone, require_copied_into
from ..scalar_ranges import overflows

_PARAMETERS = "const aclTensor *self, int64_t diagonal, aclTensor *out"


@operator("Tril", _PARAMETERS, inplace="const aclTensor *selfRef, int64_t diagonal", varying="diagonal")
def tril(self: TensorArgument, diagonal: LateScalar, out: TensorArgument) -> list[Step]:
    """self, with zeros above a diagonal of each matrix."""
    return _triangle(self, diagonal, out, le)


@operator("Triu", _PARAMETERS, inplace="aclTensor *selfRef, int64_t diagonal", varying="diagonal")
def triu(self: TensorArgument, diagonal: LateScalar, out: TensorArgument) -> list[Step]:
    """self, with zeros below a diagonal of each matrix."""
    return _triangle(self, diagonal, out, ge)


def _triangle(
    self: TensorArgument,
    diagonal: LateScalar,
    out: TensorArgument,
    keeps: Callable[[Value, Value], Value],
) -> list[Step]:
    target, shape = require_result(out, self, self.shape).as_unsigned(), self.shape[-2:]
    diagonals = View(ORIGIN, Layout(INDEX, shape, (-1, 1)[: len(shape)]))
    if (reach := sum(shape)) < I32.limits[1]:  # narrower lanes make the mask of attention quicker to build
        diagonal = diagonal.derive(lambda given: max(-reach, min(given, reach)), I32)
    return [mapping(_kept, target, self.view.as_unsigned(), diagonals, diagonal, keeps)]


def _kept(x: Value, diagonal: Value, edge: Value, keeps: Callable[[Value, Value], Value]) -> Value:
    return where(keeps(diagonal.cast(edge.dtype), edge), x, 0)


def _diagonal(view: View, offset: int = 0) -> View:
    """The view of the diagonal through all the dimensions. Only a matrix has an offset."""
    if offset:
        view = view.sliced(int(offset > 0), slice(abs(offset), None))
    return View(view.buffer, Layout(view.dtype, (min(view.shape),), (sum(view.layout.strides),)))


@operator("Diag", _PARAMETERS)
def diag(self: TensorArgument, offset: int, out: TensorArgument) -> list[Step]:
    """A diagonal of a matrix, or the matrix with a vector as that diagonal."""
    if len(self.shape) < 2:
        if self.size:
            require_shape(out, (self.size + abs(offset),) * 2)
        return diag_flat(self, offset, out)
    source = _diagonal(self.view, offset)
    if is_left_alone(source.shape, out):
        return []
    return [copy(require_result(out, self, source.shape), source)]


@operator("DiagFlat", _PARAMETERS)
def diag_flat(self: TensorArgument, offset: int, out: TensorArgument) -> list[Step]:
    """The matrix with all the elements of self on a diagonal.

    If `self` is empty, we still write the result, where a card may leave the output unwritten.
    """
    out.suggest(shape=(shape := (self.size + abs(offset),) * 2))
    if not (self.size or out.size):
        return []
    target = require_copied_into(out, self.dtype, shape)
    return [fill(target, size(0)), copy(_diagonal(target, offset).unflattened(0, self.shape), self.view)]


@operator("Eye", "int64_t n, int64_t m, aclTensor *out")
def eye(rows: int, columns: int, out: TensorArgument) -> list[Step]:
    """Ones on the diagonal, and zeros elsewhere."""
    require_shape(out, (rows, columns))
    return [fill(out.view, size(0)), fill(_diagonal(out.view), size(1))]


@operator("Trace", "const aclTensor *self, aclTensor *out")
def trace(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The sum of a matrix's diagonal."""
    out.suggest(dtype := self.dtype if self.dtype.category >= Category.FLOATING else I64, ())
    if not self.size:
        return [fill(out.view, size(0))]
    return [reduction(total, out.view.reshaped(1), [0], _diagonal(self.view), compute=dtype)]


@operator("InplaceFillDiagonal", "aclTensor *selfRef, const aclScalar *fillValue, bool wrap", family="fill_diagonal")
def fill_diagonal(self: TensorArgument, value: LateScalar, wraps: bool) -> list[Step]:
    """Stores a scalar on the diagonal. With wrap, that starts again down a tall matrix, after a gap of one row."""
    if len(self.shape) > 2 and len(set(self.shape)) > 1:
        raise invalid(f"selfRef has shape {list(self.shape)}; with more than two dimensions, all must be equal")
    if self.dtype not in (BOOL, BF16):
        value.decide(lambda number: _require_fits(number, self))
    if not wraps or len(self.shape) > 2:
        return [fill(_diagonal(self.view), value)]
    (rows, columns), pitch = self.shape, self.view.layout.strides[0]
    turns, diagonal = rows // (columns + 1), _diagonal(self.view)
    whole = Layout(self.dtype, (turns, columns), (pitch * (columns + 1), *diagonal.layout.strides))
    rest = _diagonal(self.view, -turns * (columns + 1))
    return [fill(View(diagonal.buffer, whole), value), fill(rest, value)]


def _require_fits(number: float, self: TensorArgument) -> None:
    if overflows(number, self.dtype):
        raise invalid(f"fillValue is {number}; it must not overflow the dtype of {self.name}, {self.dtype}")
