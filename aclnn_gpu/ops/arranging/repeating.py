"""Repeating a tensor, or each of its slices."""

import math

from ...core.dtypes import F64, I64
from ...core.status import invalid
from ...formula import total
from ...steps import Step, View, copy, dense_input, dense_output, scan
from ..arguments import TensorArgument
from ..checks import (
    MOST_DIMENSIONS,
    require_dimension,
    require_dtypes,
    require_least_rank,
    require_rank,
    require_result,
    require_same_dtype,
)
from ..declaration import operator
from ..indexing.bisection import search
from ..indexing.places import Places
from ..indexing.writing import add
from ..support import A2_ON, ALL, BUT_310B, FLOATS, INDICES, REAL, Support

_OF_REPEAT, _OF_INTERLEAVE = ALL.on(*BUT_310B), REAL.without(F64).on(*A2_ON)
_OF_COUNTS, _OF_GRADIENT = Support(INDICES, A2_ON), FLOATS.on(*A2_ON)
_FAMILY = "repeat_interleave"
_OWNERS = "repeats, as a list of slices,"


@operator("Repeat", "const aclTensor *self, const aclIntArray *repeats, aclTensor *out", _OF_REPEAT)
def repeat(self: TensorArgument, repeats: tuple[int, ...], out: TensorArgument) -> list[Step]:
    """Copies of self, so many along each dimension."""
    require_dtypes(_OF_REPEAT.here, self)
    if not len(self.shape) <= len(repeats) <= MOST_DIMENSIONS or min(repeats, default=0) < 0:
        raise invalid(
            f"repeats is {list(repeats)}; it must have from {len(self.shape)} to {MOST_DIMENSIONS} entries, "
            "none of them negative"
        )
    source = self.view.broadcast_to((1,) * (len(repeats) - len(self.shape)) + self.shape)
    pairs = list(zip(repeats, source.shape, strict=True))
    target = require_result(out, self, tuple(count * length for count, length in pairs))
    for dim in reversed(range(len(pairs))):
        target, source = target.unflattened(dim, pairs[dim]), source.repeated(dim)
    return [copy(target, source)]


def _interleave(
    self: TensorArgument, repeats: TensorArgument | int, dim: int | None, length: int, out: TensorArgument
) -> list[Step]:
    require_dtypes(_OF_INTERLEAVE.here, self)
    if dim is None:
        dense, steps = dense_input(self.view)
        x, dim = dense.reshaped(self.size), 0
    else:
        require_least_rank(1, self)
        x, dim, steps = self.view, require_dimension("dim", dim, self), []
    slices = x.shape[dim]
    target = require_result(out, self, (*x.shape[:dim], length, *x.shape[dim + 1 :]))
    if not isinstance(repeats, int):
        _require_counts(repeats, slices)
        if repeats.size != 1:
            owners, finding = _owners(repeats.view, length)
            return steps + finding + Places.of_slices(x.shape, {dim: owners}, _OWNERS).read(target, x)
        repeats = length // max(slices, 1)
    if repeats < 0 or repeats * slices != length:
        raise invalid(f"outputSize is {length}; it must be {slices} times repeats, which must not be negative")
    return [*steps, copy(target.unflattened(dim, (slices, repeats)), x.repeated(dim + 1))] if length else []


def _declare(name: str, repeats: str) -> None:
    def flat(self: TensorArgument, repeats: TensorArgument | int, length: int, out: TensorArgument) -> list[Step]:
        """Each element, so many times over."""
        return _interleave(self, repeats, None, length, out)

    def along(
        self: TensorArgument, repeats: TensorArgument | int, dim: int, length: int, out: TensorArgument
    ) -> list[Step]:
        """Each slice along a dimension, so many times over."""
        return _interleave(self, repeats, dim, length, out)

    first, last = f"const aclTensor *self, {repeats}", "int64_t outputSize, aclTensor *out"
    operator(name, f"{first}, {last}", _OF_INTERLEAVE, family=_FAMILY)(flat)
    operator(f"{name}WithDim", f"{first}, int64_t dim, {last}", _OF_INTERLEAVE, family=_FAMILY)(along)


_declare("RepeatInterleave", "const aclTensor *repeats")
_declare("RepeatInterleaveInt", "int64_t repeats")


@operator(
    "RepeatInterleaveTensor", "const aclTensor *repeats, int64_t outputSize, aclTensor *out", _OF_COUNTS, family=_FAMILY
)
def repeat_interleave_tensor(repeats: TensorArgument, length: int, out: TensorArgument) -> list[Step]:
    """Each position in repeats, as many times as it says."""
    require_dtypes(_OF_COUNTS.here, repeats)
    require_rank(repeats, 1)
    target, (owners, steps) = require_result(out, repeats, (length,)), _owners(repeats.view, length)
    return [*steps, copy(target, owners)]


@operator(
    "RepeatInterleaveGrad",
    "const aclTensor *yGrad, const aclTensor *repeats, int64_t axis, const aclTensor *out",
    _OF_GRADIENT,
)
def repeat_interleave_grad(grad: TensorArgument, repeats: TensorArgument, axis: int, out: TensorArgument) -> list[Step]:
    """The gradient of RepeatInterleaveWithDim."""
    require_dtypes(_OF_GRADIENT.here, grad)
    require_same_dtype(out, grad)
    dim, shape = require_dimension("axis", axis, grad), grad.shape or (1,)
    others = math.prod(shape[:dim] + shape[dim + 1 :])
    slices = out.size // others if repeats.size == 1 and others else repeats.size
    _require_counts(repeats, slices)
    if slices * others != out.size:
        raise invalid(f"out has shape {list(out.shape)}; it must have {others} elements for each of {slices} slices")
    target, afterwards = dense_output(out.view)
    sums = target.reshaped(*shape[:dim], slices, *shape[dim + 1 :])
    owners, steps = _owners(repeats.view.broadcast_to((slices,)), shape[dim])
    return steps + add(Places.of_slices(sums.shape, {dim: owners}, _OWNERS), sums, grad.view, None) + afterwards


def _require_counts(repeats: TensorArgument, slices: int) -> None:
    require_dtypes(INDICES, repeats)
    if repeats.shape not in ((), (1,), (slices,)):
        raise invalid(f"repeats has shape {list(repeats.shape)}; it must be [], [1] or [{slices}]")


def _owners(repeats: View, length: int) -> tuple[View, list[Step]]:
    """The slice from which each of the output's comes."""
    ends, owners = View.scratch(I64, repeats.shape), View.scratch(I64, (length,))
    summing = scan(total, ends, 0, repeats, compute=I64)
    return owners, [summing, *search(owners, View.ordinals((length,)), ends, True, I64)]
