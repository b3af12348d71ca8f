"""Diagonals and triangles."""

from collections.abc import Callable
from operator import ge, le

from ...core.dtypes import C128, F64, I32, I64, INDEX, WIDE_UNSIGNED, Category
from ...core.layout import Layout
from ...core.status import invalid
from ...formula import Value, total, where
from ...steps import LateScalar, Step, View, copy, fill, mapping, reduction
from ...steps.views import ORIGIN
from ..arguments import TensorArgument
from ..checks import (
    MOST_DIMENSIONS,
    require_dtypes,
    require_least_rank,
    require_numeric,
    require_rank,
    require_result,
    require_shape,
)
from ..declaration import operator
from ..indexing.places import size
from ..support import A2_AND_310P, BUT_310, BUT_310B, REAL, STANDARD, Support

_PARAMETERS = "const aclTensor *self, int64_t diagonal, aclTensor *out"
_OF_TRIU = Support(REAL.dtypes + WIDE_UNSIGNED, BUT_310B)
_OF_TRIL, _OF_TRACE, _OF_DIAG = _OF_TRIU.on(*BUT_310), STANDARD.on(*BUT_310B), STANDARD.without(C128).on(*BUT_310B)
_OF_EYE = REAL.without(F64).on(*BUT_310B)
_OF_FILL = _OF_DIAG.on(*A2_AND_310P)


@operator("Tril", _PARAMETERS, _OF_TRIL, inplace="const aclTensor *selfRef, int64_t diagonal", varying="diagonal")
def tril(self: TensorArgument, diagonal: LateScalar, out: TensorArgument) -> list[Step]:
    """self, with zeros above a diagonal of each matrix."""
    return _triangle(_OF_TRIL, self, diagonal, out, le)


@operator("Triu", _PARAMETERS, _OF_TRIU, inplace="aclTensor *selfRef, int64_t diagonal", varying="diagonal")
def triu(self: TensorArgument, diagonal: LateScalar, out: TensorArgument) -> list[Step]:
    """self, with zeros below a diagonal of each matrix."""
    return _triangle(_OF_TRIU, self, diagonal, out, ge)


def _triangle(
    support: Support,
    self: TensorArgument,
    diagonal: LateScalar,
    out: TensorArgument,
    keeps: Callable[[Value, Value], Value],
) -> list[Step]:
    require_dtypes(support.here, self)
    require_rank(self, 0, *range(2, MOST_DIMENSIONS + 1))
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


@operator("Diag", _PARAMETERS, _OF_DIAG)
def diag(self: TensorArgument, offset: int, out: TensorArgument) -> list[Step]:
    """A diagonal of a matrix, or the matrix with a vector as that diagonal."""
    require_dtypes(_OF_DIAG.here, self)
    require_rank(self, 1, 2)
    if len(self.shape) == 1:
        return diag_flat(self, offset, out)
    source = _diagonal(self.view, offset)
    return [copy(require_result(out, self, source.shape), source)]


@operator("DiagFlat", _PARAMETERS, _OF_DIAG)
def diag_flat(self: TensorArgument, offset: int, out: TensorArgument) -> list[Step]:
    """The matrix with all the elements of self on a diagonal."""
    require_dtypes(_OF_DIAG.here, self)
    target = require_result(out, self, (self.size + abs(offset),) * 2)
    return [fill(target, size(0)), copy(_diagonal(target, offset).unflattened(0, self.shape), self.view)]


@operator("Eye", "int64_t n, int64_t m, aclTensor *out", _OF_EYE)
def eye(rows: int, columns: int, out: TensorArgument) -> list[Step]:
    """Ones on the diagonal, and zeros elsewhere."""
    require_dtypes(_OF_EYE.here, out)
    if min(rows, columns) < 0:
        raise invalid(f"n is {rows} and m is {columns}; they must not be negative")
    require_shape(out, (rows, columns))
    return [fill(out.view, size(0)), fill(_diagonal(out.view), size(1))]


@operator("Trace", "const aclTensor *self, aclTensor *out", _OF_TRACE)
def trace(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The sum of a matrix's diagonal."""
    out.suggest(dtype := self.dtype if self.dtype.category >= Category.FLOATING else I64)
    require_dtypes(_OF_TRACE.here, self)
    require_dtypes([dtype], out)
    require_rank(self, 2)
    require_shape(out, ())
    if not self.size:
        return [fill(out.view, size(0))]
    return [reduction(total, out.view.reshaped(1), [0], _diagonal(self.view), compute=dtype)]


@operator(
    "InplaceFillDiagonal", "aclTensor *selfRef, const aclScalar *fillValue, bool wrap", _OF_FILL, family="fill_diagonal"
)
def fill_diagonal(self: TensorArgument, value: LateScalar, wraps: bool) -> list[Step]:
    """Stores a scalar on the diagonal. With wrap, that starts again down a tall matrix, after a gap of one row."""
    require_dtypes(_OF_FILL.here, self)
    require_numeric("fillValue", value)
    require_least_rank(2, self)
    if len(self.shape) > 2 and len(set(self.shape)) > 1:
        raise invalid(f"selfRef has shape {list(self.shape)}; with more than two dimensions, all must be equal")
    if not wraps or len(self.shape) > 2:
        return [fill(_diagonal(self.view), value)]
    (rows, columns), pitch = self.shape, self.view.layout.strides[0]
    turns, diagonal = rows // (columns + 1), _diagonal(self.view)
    whole = Layout(self.dtype, (turns, columns), (pitch * (columns + 1), *diagonal.layout.strides))
    rest = _diagonal(self.view, -turns * (columns + 1))
    return [fill(View(diagonal.buffer, whole), value), fill(rest, value)]
