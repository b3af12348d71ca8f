"""Parts of a tensor."""

import itertools
from collections.abc import Sequence

from ...core.division import ceil_div
from ...core.status import declined, invalid
from ...steps import LateIntegers, LateScalar, Step, View, copy
from ...steps.late_parts import LatePart
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_dimension, require_distinct_dimensions, require_result
from ..declaration import operator
from ..results import require_converted_result

Numbers = tuple[int, ...]


@operator(
    "Slice",
    "const aclTensor *self, int64_t dim, int64_t start, int64_t end, int64_t step, aclTensor *out",
    varying="start end",
)
def slice_(
    self: TensorArgument, dim: int, start: LateScalar, end: LateScalar, step: int, out: TensorArgument
) -> list[Step]:
    """self[start:end:step] along a dimension."""
    dim, view = require_dimension("dim", dim, self), self.view
    part = LatePart(view, start.derive_object(lambda first, last: view.sliced(dim, slice(first, last, step)), end))
    return part.read_into(require_result(out, self, part.shape))


@operator(
    "SliceV2",
    "const aclTensor *self, const aclIntArray *starts, const aclIntArray *ends, const aclIntArray *axes, "
    "const aclIntArray *steps, aclTensor *out",
    varying="starts ends",
)
def slice_v2(
    self: TensorArgument, starts: LateIntegers, ends: LateIntegers, axes: Numbers, steps: Numbers, out: TensorArgument
) -> list[Step]:
    """Slice along several dimensions."""
    find = starts.derive_object(lambda first, last: _part(self, "axes", axes, first, last, steps), ends)
    part = LatePart(self.view, find)
    return part.read_into(require_result(out, self, part.shape))


@operator(
    "StridedSliceAssignV2",
    "aclTensor *varRef, const aclTensor *inputValue, const aclIntArray *begin, const aclIntArray *end, "
    "const aclIntArray *strides, const aclIntArray *axesOptional",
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
    dims = axes or tuple(range(len(begin)))
    with found_in_tiling():
        if len(dims) != len(begin):
            raise invalid(f"axesOptional is {list(dims)}; it must be as long as begin, {len(begin)}")
        for dim, stride in zip(require_distinct_dimensions("axesOptional", dims, var), strides, strict=True):
            if dim == len(var.shape) - 1 and stride != 1:
                raise invalid(f"strides is {list(strides)}; along the last dimension it must be 1")
    find = begin.derive_object(lambda first, last: _part(var, "axesOptional", dims, first, last, strides), end)
    part = LatePart(var.view, find)
    with found_in_tiling():
        return part.write_from(require_result(value, var, part.shape))


def _part(self: TensorArgument, axes_name: str, axes: Numbers, starts: Numbers, ends: Numbers, steps: Numbers) -> View:
    view = self.view
    for dim, *bounds in zip(require_distinct_dimensions(axes_name, axes, self), starts, ends, steps, strict=True):
        view = view.sliced(dim, slice(*bounds))
    return view


@operator("SplitTensor", "const aclTensor *self, uint64_t splitSections, int64_t dim, aclTensorList *out")
def split_tensor(self: TensorArgument, piece: int, dim: int, outs: list[TensorArgument]) -> list[Step]:
    """Pieces of one size along a dimension, of which the last may be smaller."""
    dim = require_dimension("dim", dim, self)
    if bool(piece) != bool(length := self.shape[dim]) or piece < 0:
        raise invalid(f"splitSections is {piece}; it must be positive, or 0 if dimension {dim} of self is empty")
    if not self.size:
        return []
    if len(outs) != (count := ceil_div(length, piece)):
        message = f"out holds {len(outs)} tensors; it must hold one for each of the {count} pieces"
        raise invalid(message) if len(outs) < count else declined(f"{message}. A card leaves the others unwritten")
    return _split(self, dim, [min(piece, length - k * piece) for k in range(count)], outs)


@operator("SplitWithSize", "const aclTensor *self, const aclIntArray *splitSize, int64_t dim, aclTensorList *out")
def split_with_size(self: TensorArgument, sizes: Numbers, dim: int, outs: list[TensorArgument]) -> list[Step]:
    """Pieces of these sizes along a dimension."""
    dim = require_dimension("dim", dim, self)
    if sum(sizes) != self.shape[dim]:
        raise invalid(f"splitSize is {list(sizes)}; they must add up to {self.shape[dim]}")
    return _split(self, dim, sizes, outs)


def _split(self: TensorArgument, dim: int, sizes: Sequence[int], outs: list[TensorArgument]) -> list[Step]:
    if not self.size:
        return []
    parts = (self.view.narrowed(dim, end - n, n) for n, end in zip(sizes, itertools.accumulate(sizes), strict=True))
    return [
        copy(require_converted_result(out, self.dtype, part.shape), part) for out, part in zip(outs, parts, strict=True)
    ]
