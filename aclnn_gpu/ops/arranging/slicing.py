"""Parts of a tensor."""

import itertools
from collections.abc import Sequence

from ...core.division import ceil_div
from ...core.dtypes import BOOL, C128, F64, I16, U8, DType
from ...core.status import invalid
from ...steps import LateIntegers, LateScalar, Step, View, copy
from ...steps.late_parts import LatePart
from ..arguments import TensorArgument
from ..checks import (
    MOST_DIMENSIONS,
    require_dimension,
    require_distinct_dimensions,
    require_dtypes,
    require_least_rank,
    require_result,
)
from ..declaration import operator
from ..support import A2_ON, ALL, BUT_310, BUT_310B, REAL

Numbers = tuple[int, ...]

_OF_SLICE, _OF_STRIDED = REAL.without(I16, F64).on(*BUT_310), ALL.without(F64, C128).on(*A2_ON)
_OF_ASSIGN = REAL.without(BOOL, U8, I16).on(*A2_ON)
_OF_SPLIT, _OF_SIZED_SPLIT = ALL.on(*BUT_310B), ALL.on(*BUT_310)


@operator(
    "Slice",
    "const aclTensor *self, int64_t dim, int64_t start, int64_t end, int64_t step, aclTensor *out",
    _OF_SLICE,
    varying="start end",
)
def slice_(
    self: TensorArgument, dim: int, start: LateScalar, end: LateScalar, step: int, out: TensorArgument
) -> list[Step]:
    """self[start:end:step] along a dimension."""
    require_dtypes(_OF_SLICE.here, self)
    require_least_rank(1, self)
    if step <= 0:
        raise invalid(f"step is {step}; it must be positive")
    dim, view = require_dimension("dim", dim, self), self.view
    part = LatePart(view, start.derive_object(lambda first, last: view.sliced(dim, slice(first, last, step)), end))
    return part.read_into(require_result(out, self, part.shape))


@operator(
    "SliceV2",
    "const aclTensor *self, const aclIntArray *starts, const aclIntArray *ends, const aclIntArray *axes, "
    "const aclIntArray *steps, aclTensor *out",
    _OF_SLICE,
    varying="starts ends",
)
def slice_v2(
    self: TensorArgument, starts: LateIntegers, ends: LateIntegers, axes: Numbers, steps: Numbers, out: TensorArgument
) -> list[Step]:
    """Slice along several dimensions."""
    require_dtypes(_OF_SLICE.here, self)
    find = starts.derive_object(lambda first, last: _part(self, axes=axes, starts=first, ends=last, steps=steps), ends)
    part = LatePart(self.view, find)
    return part.read_into(require_result(out, self, part.shape))


@operator(
    "StridedSliceAssignV2",
    "aclTensor *varRef, const aclTensor *inputValue, const aclIntArray *begin, const aclIntArray *end, "
    "const aclIntArray *strides, const aclIntArray *axesOptional",
    _OF_ASSIGN,
    varying="begin end",
)
def strided_slice_assign_v2(
    var: TensorArgument,
    value: TensorArgument,
    begin: LateIntegers,
    end: LateIntegers,
    strides: Numbers,
    axes: Numbers | None,
) -> list[Step]:
    """Stores a tensor in a slice, which is of the first dimensions unless axes names others."""
    require_dtypes(_OF_ASSIGN.here, var)
    dims = axes or tuple(range(len(begin)))
    find = begin.derive_object(
        lambda first, last: _part(var, axesOptional=dims, begin=first, end=last, strides=strides), end
    )
    part = LatePart(var.view, find)
    return part.write_from(require_result(value, var, part.shape))


def _part(self: TensorArgument, **arrays: Numbers) -> View:
    """The view of a slice of self. It takes the axes, starts, ends and steps, under the caller's names for them."""
    require_least_rank(1, self)
    _require_same_length(**arrays)
    (axes_name, axes), (_, starts), (_, ends), (steps_name, steps) = arrays.items()
    if min(steps, default=1) <= 0:
        raise invalid(f"{steps_name} is {list(steps)}; they must be positive")
    view = self.view
    for dim, *bounds in zip(require_distinct_dimensions(axes_name, axes, self), starts, ends, steps, strict=True):
        view = view.sliced(dim, slice(*bounds))
    return view


def _require_same_length(**arrays: Numbers) -> None:
    if len(set(map(len, arrays.values()))) > 1:
        given = ", ".join(f"{name} is {list(array)}" for name, array in arrays.items())
        raise invalid(f"{given}; they must be equally long")


@operator(
    "StridedSlice",
    "const aclTensor *self, const aclIntArray *begin, const aclIntArray *end, const aclIntArray *strides, "
    "int64_t beginMask, int64_t endMask, int64_t ellipsisMask, int64_t newAxisMask, int64_t shrinkAxisMask, "
    "aclTensor *out",
    _OF_STRIDED,
    varying="begin end",
)
def strided_slice(
    self: TensorArgument,
    begin: LateIntegers,
    end: LateIntegers,
    strides: Numbers,
    no_begin: int,
    no_end: int,
    ellipsis: int,
    new_axes: int,
    shrunk: int,
    out: TensorArgument,
) -> list[Step]:
    """A Python subscript of self, in TensorFlow's encoding: bit k of each mask is about entry k."""
    require_dtypes(_OF_STRIDED.here, self)
    masks = no_begin, no_end, ellipsis, new_axes, shrunk
    find = begin.derive_object(lambda first, last: _subscript(self, first, last, strides, *masks), end)
    part = LatePart(self.view, find)
    return part.read_into(require_result(out, self, part.shape))


def _subscript(
    self: TensorArgument,
    begin: Numbers,
    end: Numbers,
    strides: Numbers,
    no_begin: int,
    no_end: int,
    ellipsis: int,
    new_axes: int,
    shrunk: int,
) -> View:
    _require_same_length(begin=begin, end=end, strides=strides)
    if 0 in strides:
        raise invalid(f"strides is {list(strides)}; none may be 0")
    if ellipsis & ellipsis - 1:
        raise invalid(f"ellipsisMask is {ellipsis}; at most one bit may be set")
    indexed = sum(not (ellipsis | new_axes) >> k & 1 for k in range(len(begin)))
    if indexed > len(self.shape) or len(begin) > 2 * MOST_DIMENSIONS:
        raise invalid(f"begin is {list(begin)}; it has too many entries for self, of shape {list(self.shape)}")
    view, dim = self.view, 0
    for k, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        if ellipsis >> k & 1:
            dim += len(self.shape) - indexed
        elif new_axes >> k & 1:
            view, dim = view.repeated(dim), dim + 1
        elif shrunk >> k & 1:
            if step < 0 or not -view.shape[dim] <= start < view.shape[dim]:
                raise invalid(
                    f"begin[{k}] is {start} and strides[{k}] is {step}; "
                    f"to pick one of {view.shape[dim]} elements, they must be in range and positive"
                )
            view = view.selected(dim, start % view.shape[dim])
        else:
            part = slice(None if no_begin >> k & 1 else start, None if no_end >> k & 1 else stop, step)
            view, dim = view.sliced(dim, part), dim + 1
    return view


@operator("SplitTensor", "const aclTensor *self, uint64_t splitSections, int64_t dim, aclTensorList *out", _OF_SPLIT)
def split_tensor(self: TensorArgument, piece: int, dim: int, outs: list[TensorArgument]) -> list[Step]:
    """Pieces of one size along a dimension, of which the last may be smaller."""
    dim = _split_dimension(_OF_SPLIT.here, self, dim)
    if bool(piece) != bool(length := self.shape[dim]) or piece < 0:
        raise invalid(f"splitSections is {piece}; it must be positive, or 0 if dimension {dim} of self is empty")
    _require_count(outs, count := ceil_div(length, piece) if piece else 1)
    return _split(self, dim, [min(piece, length - k * piece) for k in range(count)], outs)


@operator(
    "SplitWithSize",
    "const aclTensor *self, const aclIntArray *splitSize, int64_t dim, aclTensorList *out",
    _OF_SIZED_SPLIT,
)
def split_with_size(self: TensorArgument, sizes: Numbers, dim: int, outs: list[TensorArgument]) -> list[Step]:
    """Pieces of these sizes along a dimension."""
    dim = _split_dimension(_OF_SIZED_SPLIT.here, self, dim)
    if min(sizes, default=0) < 0 or sum(sizes) != self.shape[dim]:
        raise invalid(f"splitSize is {list(sizes)}; they must not be negative, and must add up to {self.shape[dim]}")
    _require_count(outs, len(sizes))
    return _split(self, dim, sizes, outs)


def _split_dimension(dtypes: Sequence[DType], self: TensorArgument, dim: int) -> int:
    require_dtypes(dtypes, self)
    require_least_rank(1, self)
    return require_dimension("dim", dim, self)


def _require_count(outs: list[TensorArgument], count: int) -> None:
    if len(outs) != count:
        raise invalid(f"out holds {len(outs)} tensors; it must hold one for each of the {count} pieces")


def _split(self: TensorArgument, dim: int, sizes: Sequence[int], outs: list[TensorArgument]) -> list[Step]:
    parts = (self.view.narrowed(dim, end - n, n) for n, end in zip(sizes, itertools.accumulate(sizes), strict=True))
    return [copy(require_result(out, self, part.shape), part) for out, part in zip(outs, parts, strict=True)]
