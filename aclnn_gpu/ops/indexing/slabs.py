"""Writing whole slices at indices."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...core.dtypes import BF16, BOOL, F16, F32, I8, I32, I64, U8, Category
from ...core.status import invalid
from ...formula import Value
from ...steps import LateIntegers, LateScalar, Map, Step, View, fill, mapping, stored
from ...steps.late_scalars import Arguments
from ..arguments import TensorArgument
from ..checks import (
    require_dimension,
    require_dtypes,
    require_least_rank,
    require_numeric,
    require_rank_within_limit,
    require_same_dtype,
)
from ..declaration import operator
from ..support import A2_ON, BUT_310, FLOATS, INDICES, REAL, STANDARD, Support
from .places import Places, followed_by, size
from .rules import require_source, require_updated_copy, slices_along, slices_at
from .writing import add, begin, scalar_view, start_of, store

_OF_INDEX_ADD, _OF_INDEX_COPY = REAL.on(*A2_ON), STANDARD.on(*A2_ON)
_OF_INDEX_FILL = Support((BOOL, I32, I64, *FLOATS.dtypes), A2_ON)
_OF_SCATTER_ND = Support((BOOL, *FLOATS.dtypes), A2_ON)
_OF_ND_UPDATE = Support((BOOL, I8, I64, *FLOATS.dtypes), A2_ON)
_OF_UPDATE = Support((U8, I8, I32, F16, BF16, F32), BUT_310)
_OF_TF_ADD = _OF_UPDATE.on(*A2_ON)
_TO_ADD = (
    "const aclTensor *self, const int64_t dim, const aclTensor *index, const aclTensor *source, const aclScalar *alpha"
)
_TO_UPDATE = "aclTensor *varRef, const aclTensor *indices, const aclTensor *updates"
_FEWEST_MASKED = 16  # indices, for a mask to pay
_MOST_PER_MASKED = 8  # slices for each of those


@operator("IndexAdd", f"{_TO_ADD}, aclTensor *out", _OF_INDEX_ADD)
def index_add(
    self: TensorArgument,
    dim: int,
    index: TensorArgument,
    source: TensorArgument,
    alpha: LateScalar | None,
    out: TensorArgument,
) -> list[Step]:
    """self, with alpha times each slice of source added at its index."""
    require_updated_copy(_OF_INDEX_ADD, self, out)
    if alpha:
        require_numeric("alpha", alpha)
        if alpha.dtype.category is Category.COMPLEX:
            raise invalid(f"alpha has dtype {alpha.dtype}; it must be castable to that of self, {self.dtype}")
    places = slices_along(self, dim, index)
    return add(places, out.view, require_source(source, self, index, places), self.view, alpha)


@operator("IndexAddV2", f"{_TO_ADD}, int64_t mode, aclTensor *out", _OF_INDEX_ADD)
def index_add_v2(
    self: TensorArgument,
    dim: int,
    index: TensorArgument,
    source: TensorArgument,
    alpha: LateScalar,
    mode: int,
    out: TensorArgument,
) -> list[Step]:
    """IndexAdd, which in mode 0 adds rows of a matrix and ignores alpha."""
    if not mode and (len(self.shape) != 2 or dim not in (0, -2)):
        raise invalid(f"self has shape {list(self.shape)} and dim is {dim}; mode 0 needs two dimensions and dim 0")
    return index_add(self, dim, index, source, alpha if mode else None, out)


@operator(
    "IndexCopy",
    "aclTensor *selfRef, int64_t dim, const aclTensor *index, const aclTensor *source, aclTensor *outRef",
    _OF_INDEX_COPY,
    inplace="aclTensor *selfRef, int64_t dim, const aclTensor *index, const aclTensor *source",
    reads="selfRef",
    writes="outRef",
)
def index_copy(
    self: TensorArgument, dim: int, index: TensorArgument, source: TensorArgument, out: TensorArgument
) -> list[Step]:
    """self, with each slice of source stored at its index."""
    require_updated_copy(_OF_INDEX_COPY, self, out)
    places = slices_along(self, dim, index)
    return begin(out.view, start_of(out, self)) + store(places, out.view, require_source(source, self, index, places))


@operator(
    "IndexFill",
    "const aclTensor *self, int64_t dim, const aclTensor *index, const aclScalar *value, aclTensor *out",
    _OF_INDEX_FILL,
    inplace="aclTensor *selfRef, int64_t dim, const aclTensor *index, const aclScalar *value",
)
def index_fill(
    self: TensorArgument, dim: int, index: TensorArgument, value: LateScalar, out: TensorArgument
) -> list[Step]:
    """self, with a value in the slices at these indices. Those out of range are skipped."""
    require_updated_copy(_OF_INDEX_FILL, self, out)
    require_numeric("value", value)
    places = slices_along(self, dim, index, wraps=True)._replace(name=None)
    ((dim, numbers),) = places.indices.items()
    (source, steps), is_inside = scalar_view(value, self.dtype), View.scratch(BOOL, numbers.shape)
    steps.append(mapping(_is_inside, is_inside, numbers, size((self.shape or (1,))[dim])))
    return steps + begin(out.view, start_of(out, self)) + store(places._replace(chosen=is_inside), out.view, source)


def _is_inside(index: Value, length: Value) -> Value:
    return (index.cast(I64) >= -length) & (index.cast(I64) < length)


@operator(
    "IndexFillTensor",
    "const aclTensor *self, int64_t dim, const aclIntArray *index, const aclScalar *value, aclTensor *out",
    _OF_INDEX_FILL,
    inplace="aclTensor *selfRef, int64_t dim, const aclIntArray *index, const aclScalar *value",
    varying="index",
)
def index_fill_tensor(
    self: TensorArgument, dim: int, index: LateIntegers, value: LateScalar, out: TensorArgument
) -> list[Step]:
    """IndexFill with indices that the host knows."""
    require_updated_copy(_OF_INDEX_FILL, self, out)
    require_numeric("value", value)
    dim, target = require_dimension("dim", dim, self), out.view.broadcast_to(self.shape or (1,))
    wrapped = index.derive_object(lambda numbers: _wrapped(numbers, dim, target.shape[dim]))
    if not (len(index) and target.layout.size):
        return begin(out.view, start_of(out, self))
    (numbers, steps), length, strides = stored(index), target.shape[dim], target.layout.strides
    if strides[dim] == 1 and len(index) >= _FEWEST_MASKED and length <= len(index) * _MOST_PER_MASKED:
        # A scatter stores these one by one, and a masked fill by the vector.
        mask, places = View.scratch(BOOL, (length,)), Places.of_slices((length,), {0: numbers}, wraps=True)
        true, setting = scalar_view(size(1), BOOL)
        steps += [fill(mask, size(0)), *setting, *store(places, mask, true)]
        storing: Step = fill(target, value, followed_by(mask, len(strides) - 1 - dim))
    else:
        source, setting = scalar_view(value, self.dtype)
        (storing,) = store(Places.of_slices(target.shape, {dim: numbers}, wraps=True), target, source)
        steps += setting

    def fills(arguments: Arguments) -> list[Step]:
        return [fill(target.narrowed(dim, run.start, len(run)), value) for run in _runs(wrapped.find(arguments))]

    assert isinstance(storing, Map)
    return [*steps, *begin(out.view, start_of(out, self)), replace(storing, find_exact=fills)]


def _wrapped(index: Sequence[int], dim: int, length: int) -> set[int]:
    if (wild := next((k for k in index if not -length <= k < length), None)) is not None:
        raise invalid(f"index holds {wild}; for dimension {dim} it must be from {-length} to {length - 1}")
    return {k % length for k in index}


def _runs(numbers: set[int]) -> Iterator[range]:
    for _, group in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [k for _, k in group]
        yield range(run[0], run[-1] + 1)


@operator(
    "ScatterNd",
    "const aclTensor *data, const aclTensor *indices, const aclTensor *updates, aclTensor *out",
    _OF_SCATTER_ND,
)
def scatter_nd(
    data: TensorArgument, indices: TensorArgument, updates: TensorArgument, out: TensorArgument
) -> list[Step]:
    """data, with a slice of updates stored at each row of indices."""
    require_updated_copy(_OF_SCATTER_ND, data, out)
    places = slices_at(data, indices)
    return begin(out.view, data.view) + store(places, out.view, require_source(updates, data, indices, places))


@operator("ScatterNdUpdate", _TO_UPDATE, _OF_ND_UPDATE)
def scatter_nd_update(var: TensorArgument, indices: TensorArgument, updates: TensorArgument) -> list[Step]:
    """Stores a slice of updates at each row of indices."""
    require_dtypes(_OF_ND_UPDATE.here, var)
    places = slices_at(var, indices)
    return store(places, var.view, require_source(updates, var, indices, places))


@operator("TfScatterAdd", _TO_UPDATE, _OF_TF_ADD)
def tf_scatter_add(var: TensorArgument, indices: TensorArgument, updates: TensorArgument) -> list[Step]:
    """Adds a slice of updates at each element of indices, or at each row if the shapes say so."""
    require_dtypes(_OF_TF_ADD.here, var)
    require_dtypes(INDICES, indices)
    require_rank_within_limit(var, indices)
    places = Places.of_slices(var.shape, {0: indices.view}, "indices")
    if updates.shape != places.shape:
        places = slices_at(var, indices)
    return add(places, var.view, require_source(updates, var, indices, places), var.view)


@operator(
    "InplaceScatterUpdate",
    "aclTensor *data, const aclTensor *indices, const aclTensor *updates, int64_t axis",
    _OF_UPDATE,
    family="scatter_update",
    updates="data",
)
def scatter_update(data: TensorArgument, indices: TensorArgument, updates: TensorArgument, axis: int) -> list[Step]:
    """Stores each member of a batch from its own offset along an axis. A 2-dim index also names the member."""
    require_dtypes(_OF_UPDATE.here, data)
    require_dtypes(INDICES, indices)
    require_same_dtype(updates, data)
    require_least_rank(2, data)
    if not (dim := require_dimension("axis", axis, data)):
        raise invalid(f"axis is {axis}; it must not be the first dimension, which is the batch")
    shape, rank = updates.shape, len(data.shape)
    if len(shape) != rank or any(
        n > m if d in (0, dim) else n != m for d, (n, m) in enumerate(zip(shape, data.shape, strict=True))
    ):
        raise invalid(
            f"updates has shape {list(shape)}; it must be that of data, {list(data.shape)}, "
            f"or smaller along dimensions 0 and {dim}"
        )
    if (indices.shape or (1,)) not in ((shape[0],), (shape[0], 2)):
        raise invalid(f"indices has shape {list(indices.shape)}; it must be [{shape[0]}] or [{shape[0]}, 2]")
    members = {0: followed_by(indices.view.selected(1, 0), rank - 1)} if len(indices.shape) == 2 else {}
    starts = indices.view.selected(1, 1) if members else indices.view.broadcast_to(shape[:1])
    offsets = View.scratch(I64, tuple(n if d in (0, dim) else 1 for d, n in enumerate(shape)))
    places = Places.of_elements({**members, dim: offsets}, shape, "indices, with the offset in updates,")
    numbering = mapping(_sum, offsets, followed_by(starts, rank - 1), View.positions(offsets.shape, dim))
    return [numbering, *store(places, data.view, updates.view)]


def _sum(start: Value, offset: Value) -> Value:
    return start.cast(I64) + offset
