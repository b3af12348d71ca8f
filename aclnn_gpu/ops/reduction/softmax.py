"""Softmax, its logarithm, its masked forms, and their gradients."""

import math
from collections.abc import Callable

from ...core.dtypes import F32, widened
from ...core.status import invalid
from ...formula import Value, exp, total, where
from ...steps import LateScalar, Softmax, Step, View, dense_input, dense_output, mapping
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import (
    require_broadcasts_into,
    require_dimension,
    require_same_shape,
)
from ..declaration import operator
from ..formulas import peak_and_log_sum, softmax_of
from ..slices import Slices

_BACKWARD = "const aclTensor *gradOutput, const aclTensor *output, int64_t dim, aclTensor *out"
_MASKED_SCORE = -10000  # CANN's


@operator("Softmax", "const aclTensor *self, int64_t dim, aclTensor *out")
def softmax(self: TensorArgument, dim: int, out: TensorArgument) -> list[Step]:
    """exp(x - max) over its sum, along one dimension.

    It is computed in f32, or in f64 for f64, and is within 4 ulp. An element of -inf gives exactly 0. A slice gives NaN
    if it is all -inf, or if it holds +inf or NaN. A tensor that is not row-major is copied through the workspace.
    """
    shape = self.shape or (1,)
    dim = require_dimension("dim", dim, self)
    require_same_shape(out, self)

    folded = (math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]))
    (source, before), (target, afterwards) = dense_input(self.view), dense_output(out.view)
    return [*before, Softmax((target.reshaped(*folded),), (source.reshaped(*folded),)), *afterwards]


@operator("LogSoftmax", "const aclTensor *self, int64_t dim, aclTensor *out", family="logsoftmax")
def log_softmax(self: TensorArgument, dim: int, out: TensorArgument) -> list[Step]:
    """The logarithm of Softmax."""
    require_same_shape(out, self)
    slices = Slices.along(self, dim)
    # Two steps, or a long slice would take the logarithm anew for each element.
    shifts = [slices.scratch(widened(self.dtype)) for _ in range(2)]
    return (
        [*slices.reduce(peak_and_log_sum, shifts), mapping(_shifted, out.view, self.view, *shifts)] if self.size else []
    )


def _shifted(x: Value, peak: Value, log_sum: Value) -> Value:
    return x - peak - log_sum


@operator("SoftmaxBackward", _BACKWARD)
def softmax_backward(grad: TensorArgument, y: TensorArgument, dim: int, out: TensorArgument) -> list[Step]:
    """The gradient of Softmax, from its result."""
    return _backward(_softmax_gradient, grad, y, dim, out)


@operator("LogSoftmaxBackward", _BACKWARD, family="logsoftmax_backward")
def log_softmax_backward(grad: TensorArgument, y: TensorArgument, dim: int, out: TensorArgument) -> list[Step]:
    """The gradient of LogSoftmax, from its result."""
    return _backward(_log_softmax_gradient, grad, y, dim, out)


def _backward(
    function: Callable[[Value, Value], Value], grad: TensorArgument, y: TensorArgument, dim: int, out: TensorArgument
) -> list[Step]:
    require_same_shape(y, grad)
    require_same_shape(out, grad)
    return Slices.along(grad, dim).reduce(function, [out.view], y.view)


def _softmax_gradient(grad: Value, y: Value) -> Value:
    return (grad - total(grad * y)) * y


def _log_softmax_gradient(grad: Value, y: Value) -> Value:
    return grad - exp(y) * total(grad)


@operator(
    "ScaledMaskedSoftmax",
    "const aclTensor *x, const aclTensor *mask, double scale, bool fixedTriuMask, aclTensor *y",
    writes="y",
)
def masked_softmax(
    x: TensorArgument, mask: TensorArgument, scale: LateScalar, _is_causal: bool, y: TensorArgument
) -> list[Step]:
    """Softmax along the last dimension of scale * x, with -10000 where the mask is true.

    CANN uses that number too, and not -inf.
    """
    rows = _masked_rows(x, mask, y)
    return rows.reduce(_masked_softmax, [y.view], mask.view, scale.to(F32))


@operator(
    "ScaledMaskedSoftmaxBackward",
    "const aclTensor *gradOutput, const aclTensor *y, const aclTensor *mask, double scale, bool fixTriuMask, "
    "aclTensor *out",
)
def masked_softmax_backward(
    grad: TensorArgument,
    y: TensorArgument,
    mask: TensorArgument,
    scale: LateScalar,
    _is_causal: bool,
    out: TensorArgument,
) -> list[Step]:
    """The gradient of ScaledMaskedSoftmax, from its result."""
    rows = _masked_rows(grad, mask, y, out)
    return rows.reduce(_masked_gradient, [out.view], y.view, mask.view, scale.to(F32))


def _masked_rows(x: TensorArgument, mask: TensorArgument, *alike: TensorArgument) -> Slices:
    for tensor in alike:
        require_same_shape(tensor, x)
    require_broadcasts_into(mask, x)
    if mask.shape[2:] != x.shape[2:]:
        raise invalid(
            f"mask has shape {list(mask.shape)}; its last two sizes must be those of {x.name}, {list(x.shape[2:])}"
        )
    return Slices.along(x, -1)


def _masked_softmax(x: Value, mask: Value, scale: Value) -> Value:
    return softmax_of(where(mask, _MASKED_SCORE, x * scale))


def _masked_gradient(grad: Value, y: Value, mask: Value, scale: Value) -> Value:
    return where(mask, 0, _softmax_gradient(grad, y) * scale)


@operator(
    "MaskedSoftmaxWithRelPosBias",
    "const aclTensor *x, const aclTensor *attenMaskOptional, const aclTensor *relativePosBias, double scaleValue, "
    "int64_t innerPrecisionMode, const aclTensor *out",
)
def window_softmax(
    x: TensorArgument,
    mask: TensorArgument | None,
    bias: TensorArgument,
    scale: LateScalar,
    _mode: int,
    out: TensorArgument,
) -> list[Step]:
    """Softmax along the last dimension of scaleValue * x, plus a mask for each window and a bias for each head."""
    require_same_shape(out, x)
    scores, results, (heads, *matrix) = x.view, out.view, x.shape[-3:]
    if len(x.shape) == 4:
        windows = mask.shape[len(mask.shape) == 5] if mask and mask.size > 1 else 1
        if x.shape[0] % windows:
            raise invalid(f"x has shape {list(x.shape)}; its first size must be a multiple of the {windows} windows")
        scores, results = (view.split(0, x.shape[0] // windows, windows) for view in (scores, results))
    addends = [_addend(mask, (1, scores.shape[1], 1, *matrix))] if mask else []
    addends.append(_addend(bias, (1, 1, heads, *matrix)))
    return Slices(scores, [4]).reduce(_biased_softmax, [results], scale.to(F32), *addends)


def _addend(tensor: TensorArgument, shape: tuple[int, ...]) -> View:
    if tensor.shape not in (shapes := [(shape[1] * shape[2], *shape[3:]), shape[1:], shape]):
        choice = " or ".join(str(list(allowed)) for allowed in shapes)
        raise invalid(f"{tensor.name} has shape {list(tensor.shape)}; it must be {choice}")
    return with_unit_dimensions(tensor.view, shape)


def _biased_softmax(x: Value, scale: Value, *addends: Value) -> Value:
    return softmax_of(sum(addends, x * scale))
