"""Reading and adding at indices that are data."""

from ..core.dtypes import BOOL, C128, F64, I32, Category, DType, widened
from ..core.layout import Layout
from ..core.status import invalid
from ..formula import Store, Table, Value
from ..formula.complex import convert_real
from ..steps import Indexed, Step, View, Word, copy, mapping, scatter
from .arguments import TensorArgument
from .checks import (
    require_dimension,
    require_dtypes,
    require_numeric,
    require_rank,
    require_rank_within_limit,
    require_same_dtype,
    require_same_shape,
    require_shape,
)
from .declaration import operator
from .support import A2_ON, INDICES, REAL, STANDARD

_OF_INDEX_ADD = REAL.on(*A2_ON)


@operator("Embedding", "const aclTensor *weight, const aclTensor *indices, const aclTensor *out", STANDARD)
def embedding(weight: TensorArgument, indices: TensorArgument, out: TensorArgument) -> list[Step]:
    """A row of weight for each index."""
    require_dtypes(STANDARD.here, weight)
    require_dtypes(INDICES, indices)
    require_same_dtype(out, weight)
    require_rank(weight, 2)
    require_shape(out, shape := (*indices.shape, weight.shape[1]))
    require_rank_within_limit(out)
    rows, target = _as_words(weight.view), _as_words(out.view if out.shape == shape else out.view.reshaped(*shape))
    index = indices.view.repeated(len(indices.shape)).repeated(len(indices.shape))
    return [mapping(_look_up, target, Indexed(rows.moved_last(0), ("indices",)), index)]


def _as_words(view: View) -> View:
    """The same bytes, as integers, with a further dimension for the two that a c128 needs."""
    if view.dtype is not C128:
        return view.as_unsigned().repeated(len(view.shape))
    strides = (*(2 * stride for stride in view.layout.strides), 1)
    return View(view.buffer, Layout(F64, (*view.shape, 2), strides)).as_unsigned()


def _look_up(table: Table, index: Value) -> Value:
    return table[index]


@operator(
    "IndexAdd",
    "const aclTensor *self, const int64_t dim, const aclTensor *index, const aclTensor *source, "
    "const aclScalar *alpha, aclTensor *out",
    _OF_INDEX_ADD,
)
def index_add(
    self: TensorArgument, dim: int, index: TensorArgument, source: TensorArgument, alpha: Word, out: TensorArgument
) -> list[Step]:
    """self, with alpha times each slice of source added at its index."""
    require_dtypes(_OF_INDEX_ADD.here, self)
    require_dtypes(INDICES, index)
    require_same_dtype(source, self)
    require_same_dtype(out, self)
    require_numeric("alpha", alpha)
    if alpha.dtype.category is Category.COMPLEX:
        raise invalid(f"alpha has dtype {alpha.dtype}; it must be castable to that of self, {self.dtype}")
    require_rank(index, 0, 1)
    require_same_shape(out, self)
    dim, shape = require_dimension("dim", dim, self), self.shape or (1,)
    if (source.shape or (1,)) != (wanted := (*shape[:dim], index.size, *shape[dim + 1 :])):
        raise invalid(
            f"source has shape {list(source.shape)}; for self of shape {list(self.shape)} "
            f"and index of shape {list(index.shape)} it must be {list(wanted)}"
        )

    # Narrow floats would round at each addition, and a GPU cannot add narrow integers in memory.
    wide = widened(self.dtype) if self.dtype.category is Category.FLOATING or self.dtype.itemsize >= 4 else I32
    sums = out.view if wide is self.dtype else View.scratch(wide, self.shape)
    table = Indexed(sums.broadcast_to(shape).repeated(dim + 1).moved_last(dim), ("index",))
    places = index.view.broadcast_to((1,) * dim + (index.size,))
    for _ in shape[dim + 1 :]:
        places = places.repeated(dim + 1)
    factor = (alpha.to(BOOL) if self.dtype is BOOL else alpha).to(wide)
    adding = scatter(_scaled_at, [table], source.view.broadcast_to(wanted), places, factor, wide, adds=True)
    afterwards = [] if sums is out.view else [copy(out.view, sums)]
    return [copy(sums, self.view), adding, *afterwards]


def _scaled_at(x: Value, index: Value, alpha: Value, dtype: DType) -> Store:
    return Store(convert_real(x, dtype) * alpha, at=index)
