"""Repeating a tensor, or each of its slices."""

import math

from ...core.dtypes import I64
from ...core.status import AclError, Status, declined, invalid
from ...formula import total
from ...steps import Step, View, copy, dense_input, dense_output, scan
from ..arguments import TensorArgument
from ..checks import MOST_DIMENSIONS, require_dimension, require_exact_shape, require_result
from ..declaration import operator
from ..indexing.bisection import search
from ..indexing.places import Places
from ..indexing.writing import add
from ..results import is_left_alone

_FAMILY = "repeat_interleave"
_OWNERS = "repeats, as a list of slices,"


@operator("Repeat", "const aclTensor *self, const aclIntArray *repeats, aclTensor *out")
def repeat(self: TensorArgument, repeats: tuple[int, ...], out: TensorArgument) -> list[Step]:
    """Copies of self, so many along each dimension.

    Of the dimensions of `self` that are longer than 1, at most 4 may be repeated, or 3 if the first is not among them.
    """
    if len(repeats) < len(self.shape):
        raise invalid(f"repeats is {list(repeats)}; it must have an entry for each dimension of {list(self.shape)}")
    source = self.view.broadcast_to((1,) * (len(repeats) - len(self.shape)) + self.shape)
    pairs = list(zip(repeats, source.shape, strict=True))
    if is_left_alone(shape := tuple(count * length for count, length in pairs), out) or not out.size:
        return []
    require_exact_shape(out, shape)
    target = out.view
    split = [dim for dim, pair in enumerate(pairs) if min(pair) > 1]
    if split and 2 * len(split) + (math.prod(shape[: split[0]]) > 1) > MOST_DIMENSIONS:
        raise AclError(
            Status.ACLNN_ERR_INNER_NULLPTR,
            f"repeats is {list(repeats)}; of self, {list(self.shape)}, it may repeat at most 4 dimensions longer "
            "than 1, or 3 if the first is not among them",
        )
    for dim in reversed(range(len(pairs))):
        target, source = target.unflattened(dim, pairs[dim]), source.repeated(dim)
    return [copy(target, source)]


def _interleave(
    self: TensorArgument, repeats: TensorArgument | int, dim: int | None, length: int, out: TensorArgument
) -> list[Step]:
    is_flat = dim is None
    if dim is None:
        dense, steps = dense_input(self.view)
        x, dim = dense.reshaped(self.size), 0
    else:
        x, dim, steps = self.view, require_dimension("dim", dim, self), []
    slices = x.shape[dim]
    if not isinstance(repeats, int):
        _require_counts(repeats, slices)
    is_empty = is_left_alone(shape := (*x.shape[:dim], length, *x.shape[dim + 1 :]), out)
    if (is_empty and not is_flat) or not (out.size or (self.size and length)):
        return []
    target = require_result(out, self, shape)
    if not isinstance(repeats, int):
        if repeats.size != 1:
            owners, finding = _owners(repeats.view, length)
            return steps + finding + Places.of_slices(x.shape, {dim: owners}, _OWNERS).read(target, x)
        repeats = length // max(slices, 1)
    if repeats * slices != length:
        raise declined(f"outputSize is {length}; it must be {slices} times repeats. A card does not check that")
    return [*steps, copy(target.unflattened(dim, (slices, repeats)), x.repeated(dim + 1))]


def _declare(name: str, repeats: str) -> None:
    def flat(self: TensorArgument, repeats: TensorArgument | int, length: int, out: TensorArgument) -> list[Step]:
        """Each element, so many times over.

        If `repeats` is a tensor, `outputSize` is trusted. If the repeats add up to more, the result is cut short.
        """
        return _interleave(self, repeats, None, length, out)

    def along(
        self: TensorArgument, repeats: TensorArgument | int, dim: int, length: int, out: TensorArgument
    ) -> list[Step]:
        """Each slice along a dimension, so many times over.

        If `repeats` is a tensor, `outputSize` is trusted. If the repeats add up to more, the result is cut short.
        """
        return _interleave(self, repeats, dim, length, out)

    first, last = f"const aclTensor *self, {repeats}", "int64_t outputSize, aclTensor *out"
    operator(name, f"{first}, {last}", family=_FAMILY)(flat)
    operator(f"{name}WithDim", f"{first}, int64_t dim, {last}", family=_FAMILY)(along)


_declare("RepeatInterleave", "const aclTensor *repeats")
_declare("RepeatInterleaveInt", "int64_t repeats")


@operator("RepeatInterleaveTensor", "const aclTensor *repeats, int64_t outputSize, aclTensor *out", family=_FAMILY)
def repeat_interleave_tensor(repeats: TensorArgument, length: int, out: TensorArgument) -> list[Step]:
    """Each position in repeats, as many times as it says.

    If `repeats` is a tensor, `outputSize` is trusted. If the repeats add up to more, the result is cut short.
    """
    out.suggest(shape=(length,))
    if not (out.size or (repeats.size and length)):
        return []
    target = require_result(out, repeats, (length,))
    owners, steps = _owners(repeats.view if repeats.size else repeats.view.reshaped(0), length)
    return [*steps, copy(target, owners)]


@operator(
    "RepeatInterleaveGrad", "const aclTensor *yGrad, const aclTensor *repeats, int64_t axis, const aclTensor *out"
)
def repeat_interleave_grad(grad: TensorArgument, repeats: TensorArgument, axis: int, out: TensorArgument) -> list[Step]:
    """The gradient of RepeatInterleaveWithDim."""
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
    if repeats.shape not in ((), (1,), (slices,)):
        raise invalid(f"repeats has shape {list(repeats.shape)}; it must be [], [1] or [{slices}]")


def _owners(repeats: View, length: int) -> tuple[View, list[Step]]:
    """The slice from which each of the output's comes."""
    ends, owners = View.scratch(I64, repeats.shape), View.scratch(I64, (length,))
    summing = scan(total, ends, 0, repeats, compute=I64)
    return owners, [summing, *search(owners, View.ordinals((length,)), ends, True, I64)]
