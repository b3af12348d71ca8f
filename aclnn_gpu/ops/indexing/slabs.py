"""Writing whole slices at indices."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...core.dtypes import BOOL, F16, I64
from ...core.status import invalid
from ...formula import Value
from ...steps import LateIntegers, LateScalar, Map, Step, View, dense_input, fill, mapping, stored
from ...steps.late_scalars import Arguments
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_dimension, require_exact_shape, require_like
from ..declaration import operator
from ..results import is_left_alone
from .places import Places, followed_by, size
from .rules import require_source, slices_along, slices_at
from .writing import add, begin, scalar_view, start_of, store

_TO_ADD = (
    "const aclTensor *self, const int64_t dim, const aclTensor *index, const aclTensor *source, const aclScalar *alpha"
)
_TO_UPDATE = "aclTensor *varRef, const aclTensor *indices, const aclTensor *updates"
_FEWEST_MASKED = 16  # indices, for a mask to pay
_MOST_PER_MASKED = 8  # slices for each of those


@operator("IndexAdd", f"{_TO_ADD}, aclTensor *out")
def index_add(
    self: TensorArgument,
    dim: int,
    index: TensorArgument,
    source: TensorArgument,
    alpha: LateScalar,
    out: TensorArgument,
) -> list[Step]:
    """self, with alpha times each slice of source added at its index.

    For f16, `alpha` is first rounded to f16 unless `dim` is 0, as on a card.

    If there are no indices or the input is empty, we still write the result, where a card may leave the output
    unwritten.
    """
    return _add_slices(self, dim, index, source, alpha.to(F16) if self.dtype is F16 and dim else alpha, out)


def _add_slices(
    self: TensorArgument,
    dim: int,
    index: TensorArgument,
    source: TensorArgument,
    alpha: LateScalar | None,
    out: TensorArgument,
) -> list[Step]:
    require_like(self, out)
    places = slices_along(self, dim, index)
    return add(places, out.view, require_source(source, self, index, places), self.view, alpha)


@operator("IndexAddV2", f"{_TO_ADD}, int64_t mode, aclTensor *out")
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
    return _add_slices(self, dim, index, source, alpha if mode else None, out)


@operator(
    "IndexCopy",
    "aclTensor *selfRef, int64_t dim, const aclTensor *index, const aclTensor *source, aclTensor *outRef",
    inplace="aclTensor *selfRef, int64_t dim, const aclTensor *index, const aclTensor *source",
    reads="selfRef",
    writes="outRef",
)
def index_copy(
    self: TensorArgument, dim: int, index: TensorArgument, source: TensorArgument, out: TensorArgument
) -> list[Step]:
    """self, with each slice of source stored at its index.

    If there are no indices or the input is empty, we still write the result, where a card may leave the output
    unwritten.
    """
    require_like(self, out)
    places = slices_along(self, dim, index)
    return begin(out.view, start_of(out, self)) + store(places, out.view, require_source(source, self, index, places))


@operator(
    "IndexFill",
    "const aclTensor *self, int64_t dim, const aclTensor *index, const aclScalar *value, aclTensor *out",
    inplace="aclTensor *selfRef, int64_t dim, const aclTensor *index, const aclScalar *value",
)
def index_fill(
    self: TensorArgument, dim: int, index: TensorArgument, value: LateScalar, out: TensorArgument
) -> list[Step]:
    """self, with a value in the slices at these indices. Those out of range are skipped.

    Negative indices count from the end. CANN too skips the indices that are out of range, and reports nothing.
    """
    if is_left_alone(self.shape, out):
        return []
    require_like(self, out)
    dim, (dense, steps) = require_dimension("dim", dim, self), dense_input(index.view)
    places = Places.of_slices(self.shape, {dim: dense.reshaped(index.size)}, wraps=True)
    numbers, (source, setting) = places.indices[dim], scalar_view(value, self.dtype)
    is_inside = View.scratch(BOOL, numbers.shape)
    steps += setting
    steps.append(mapping(_is_inside, is_inside, numbers, size((self.shape or (1,))[dim])))
    return steps + begin(out.view, start_of(out, self)) + store(places._replace(chosen=is_inside), out.view, source)


def _is_inside(index: Value, length: Value) -> Value:
    return (index.cast(I64) >= -length) & (index.cast(I64) < length)


@operator(
    "IndexFillTensor",
    "const aclTensor *self, int64_t dim, const aclIntArray *index, const aclScalar *value, aclTensor *out",
    inplace="aclTensor *selfRef, int64_t dim, const aclIntArray *index, const aclScalar *value",
    varying="index",
)
def index_fill_tensor(
    self: TensorArgument, dim: int, index: LateIntegers, value: LateScalar, out: TensorArgument
) -> list[Step]:
    """IndexFill with indices that the host knows.

    Negative indices count from the end. The first phase refuses an index that is out of range.
    """
    if is_left_alone(self.shape, out):
        return []
    require_like(self, out)
    dim, target = require_dimension("dim", dim, self), out.view.broadcast_to(self.shape or (1,))
    wrapped = index.derive_object(lambda numbers: _wrapped(numbers, dim, target.shape[dim]))
    if not len(index):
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


@operator("ScatterNd", "const aclTensor *data, const aclTensor *indices, const aclTensor *updates, aclTensor *out")
def scatter_nd(
    data: TensorArgument, indices: TensorArgument, updates: TensorArgument, out: TensorArgument
) -> list[Step]:
    """data, with a slice of updates stored at each row of indices.

    If there are no indices or the input is empty, we still write the result, where a card may leave the output
    unwritten.
    """
    require_like(data, out)
    places = slices_at(data, indices)
    require_exact_shape(updates, places.shape)
    return begin(out.view, data.view) + store(places, out.view, updates.view)


@operator("ScatterNdUpdate", _TO_UPDATE)
def scatter_nd_update(var: TensorArgument, indices: TensorArgument, updates: TensorArgument) -> list[Step]:
    """Stores a slice of updates at each row of indices."""
    places = slices_at(var, indices)
    return store(places, var.view, require_source(updates, var, indices, places))


@operator("TfScatterAdd", _TO_UPDATE)
def tf_scatter_add(var: TensorArgument, indices: TensorArgument, updates: TensorArgument) -> list[Step]:
    """Adds a slice of updates at each element of indices, or at each row if the shapes say so."""
    places = Places.of_slices(var.shape, {0: indices.view}, "indices")
    if updates.shape != places.shape:
        places = slices_at(var, indices)
    return add(places, var.view, require_source(updates, var, indices, places), var.view)


@operator(
    "InplaceScatterUpdate",
    "aclTensor *data, const aclTensor *indices, const aclTensor *updates, int64_t axis",
    family="scatter_update",
    updates="data",
)
def scatter_update(data: TensorArgument, indices: TensorArgument, updates: TensorArgument, axis: int) -> list[Step]:
    """Stores each member of a batch from its own offset along an axis. A 2-dim index also names the member."""
    with found_in_tiling():
        dim = _require_batch(data, indices, updates, axis)
    shape, rank = updates.shape, len(data.shape)
    members = {0: followed_by(indices.view.selected(1, 0), rank - 1)} if len(indices.shape) == 2 else {}
    starts = indices.view.selected(1, 1) if members else indices.view.broadcast_to(shape[:1])
    offsets = View.scratch(I64, tuple(n if d in (0, dim) else 1 for d, n in enumerate(shape)))
    places = Places.of_elements({**members, dim: offsets}, shape, "indices, with the offset in updates,")
    numbering = mapping(_sum, offsets, followed_by(starts, rank - 1), View.positions(offsets.shape, dim))
    return [numbering, *store(places, data.view, updates.view)]


def _require_batch(data: TensorArgument, indices: TensorArgument, updates: TensorArgument, axis: int) -> int:
    """Checks the shapes of InplaceScatterUpdate. Returns `axis` as a number from 0."""
    if not (dim := require_dimension("axis", axis, data)):
        raise invalid(f"axis is {axis}; it must not be the first dimension, which is the batch")
    shape = updates.shape
    if any(n > m if d in (0, dim) else n != m for d, (n, m) in enumerate(zip(shape, data.shape, strict=True))):
        raise invalid(
            f"updates has shape {list(shape)}; it must be that of data, {list(data.shape)}, "
            f"or smaller along dimensions 0 and {dim}"
        )
    if (indices.shape or (1,)) not in ((shape[0],), (shape[0], 2)):
        raise invalid(f"indices has shape {list(indices.shape)}; it must be [{shape[0]}] or [{shape[0]}, 2]")
    return dim


def _sum(start: Value, offset: Value) -> Value:
    return start.cast(I64) + offset
