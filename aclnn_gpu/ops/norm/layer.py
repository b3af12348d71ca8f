"""Layer normalisation, alone and fused with its neighbours."""

from collections.abc import Hashable, Sequence

from ...core.dtypes import F32
from ...core.status import declined
from ...formula import Value
from ...steps import LateScalar, Step
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import (
    found_in_tiling,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..optional import MaybeTensor, view_of
from ..slices import Slices
from .common import (
    ONE,
    ZERO,
    copied_per_row,
    moments,
    normalised,
    per_row,
    proper_rows_of,
    reciprocal_root,
    require_shape_of,
    require_shape_of_row,
    rows_of,
    suggest_dtype,
)

_AFFINE = "const aclTensor *weightOptional, const aclTensor *biasOptional"
_STATISTICS = "aclTensor *meanOutOptional, aclTensor *rstdOutOptional"
_PLAIN = (
    f"const aclTensor *input, const aclIntArray *normalizedShape, {_AFFINE}, double eps, aclTensor *out, {_STATISTICS}"
)
_ADAPTIVE = (
    f"const aclTensor *x, const aclTensor *scale, const aclTensor *shift, {_AFFINE}, double epsilon, aclTensor *out"
)


@operator("FastLayerNorm", _PLAIN, family="layer_norm")
@operator("LayerNorm", _PLAIN)
def layer_norm(
    x: TensorArgument,
    shape: Sequence[int],
    weight: MaybeTensor,
    bias: MaybeTensor,
    epsilon: LateScalar,
    out: TensorArgument,
    mean: MaybeTensor,
    rstd: MaybeTensor,
) -> list[Step]:
    """x less its mean, over its standard deviation, scaled and shifted; and the mean and that factor.

    It is computed in f32, and the variance comes from the deviations about the mean.
    """
    rows = rows_of(x, "normalizedShape", tuple(shape))
    require_same_shape(out, x)
    options = _options(rows, weight, bias, epsilon)
    return rows.reduce(_layer_norm, [out.view, copied_per_row(rows, mean), copied_per_row(rows, rstd)], *options)


@operator("LayerNormWithImplMode", f"{_PLAIN}, int32_t implMode", family="layer_norm")
def layer_norm_with_mode(
    x: TensorArgument,
    shape: Sequence[int],
    weight: MaybeTensor,
    bias: MaybeTensor,
    epsilon: LateScalar,
    out: TensorArgument,
    mean: MaybeTensor,
    rstd: MaybeTensor,
    _mode: int,
) -> list[Step]:
    """LayerNorm. Every mode computes in f32."""
    return layer_norm(x, shape, weight, bias, epsilon, out, mean, rstd)


def _options(rows: Slices, weight: MaybeTensor, bias: MaybeTensor, epsilon: LateScalar) -> list[Hashable]:
    """Checks the weight and the bias, and returns the last four arguments of `_layer_norm`."""
    require_shape_of_row(rows, weight, bias)
    return [view_of(weight) or ONE, view_of(bias) or ZERO, rows.count, epsilon.to(F32)]


def _layer_norm(x: Value, weight: Value, bias: Value, count: Value, epsilon: Value) -> list[Value]:
    mean, variance = moments(x, count)
    rstd = reciprocal_root(variance, epsilon)
    return [normalised(x, mean, rstd, weight, bias), mean, rstd]


@operator(
    "AddLayerNorm",
    "const aclTensor *x1, const aclTensor *x2, const aclTensor *gamma, const aclTensor *beta, "
    "const aclTensor *biasOptional, double epsilon, bool additionalOutput, const aclTensor *yOut, "
    "const aclTensor *meanOut, const aclTensor *rstdOut, const aclTensor *xOut",
)
def add_layer_norm(
    x1: TensorArgument,
    x2: TensorArgument,
    gamma: TensorArgument,
    beta: TensorArgument,
    bias: MaybeTensor,
    epsilon: LateScalar,
    gives_sum: bool,
    y: TensorArgument,
    mean: TensorArgument,
    rstd: TensorArgument,
    x: TensorArgument,
) -> list[Step]:
    """LayerNorm of x1 + x2 + bias; and that sum, if it is asked for.

    The sum is normalised in f32, before it is rounded for `xOut`. The outputs must be contiguous, because a card writes
    them as if they were.
    """
    suggest_dtype(F32 if x2.dtype is F32 else x1.dtype, y, x)
    suggest_dtype(F32, mean, rstd)
    with found_in_tiling():
        require_shape_of(x1, x2, y, x)
        rows = rows_of(x1, "the shape of gamma", gamma.shape)
        outs = [x.view if gives_sum else None, y.view, per_row(rows, mean), per_row(rows, rstd)]
        options = _options(rows, gamma, beta, epsilon)
    if bias and bias.shape not in (x1.shape, gamma.shape):
        raise declined(
            f"biasOptional has shape {list(bias.shape)}; it must be that of x1, {list(x1.shape)}, or that of gamma, "
            f"{list(gamma.shape)}. A card reports nothing, and takes it for one of those"
        )
    return rows.reduce(_of_sum, outs, ONE, x2.view, view_of(bias) or ZERO, *options)


@operator(
    "DeepNorm",
    "const aclTensor *x, const aclTensor *gx, const aclTensor *beta, const aclTensor *gamma, double alpha, "
    "double epsilon, const aclTensor *meanOut, const aclTensor *rstdOut, const aclTensor *yOut",
)
def deep_norm(
    x: TensorArgument,
    gx: TensorArgument,
    beta: TensorArgument,
    gamma: TensorArgument,
    alpha: LateScalar,
    epsilon: LateScalar,
    mean: TensorArgument,
    rstd: TensorArgument,
    y: TensorArgument,
) -> list[Step]:
    """LayerNorm of alpha * x + gx.

    The sum is normalised in f32, without being rounded to the dtype of `x`.
    """
    suggest_dtype(F32, mean, rstd)
    with found_in_tiling():
        require_shape_of(x, gx, y)
        rows = proper_rows_of(x, gamma)
        outs = [None, y.view, per_row(rows, mean), per_row(rows, rstd)]
        return rows.reduce(_of_sum, outs, alpha.to(F32), gx.view, ZERO, *_options(rows, gamma, beta, epsilon))


def _of_sum(
    x: Value, alpha: Value, other: Value, addend: Value, weight: Value, bias: Value, count: Value, epsilon: Value
) -> list[Value]:
    x = x * alpha + other + addend
    return [x, *_layer_norm(x, weight, bias, count, epsilon)]


@operator("AdaLayerNorm", _ADAPTIVE)
@operator("AdaLayerNormV2", f"{_ADAPTIVE}, {_STATISTICS}")
def adaptive_layer_norm(
    x: TensorArgument,
    scale: TensorArgument,
    shift: TensorArgument,
    weight: MaybeTensor,
    bias: MaybeTensor,
    epsilon: LateScalar,
    out: TensorArgument,
    mean: MaybeTensor = None,
    rstd: MaybeTensor = None,
) -> list[Step]:
    """LayerNorm along the last dimension, times 1 + scale, plus shift. Each matrix of x has a row of those."""
    require_same_shape(out, x)
    rows, shape = rows_of(x, "", x.shape[-1:]), (*x.shape[:-2], 1, x.shape[-1])
    for tensor in (scale, shift):
        if tensor.shape != (*x.shape[:-2], x.shape[-1]):
            require_shape(tensor, shape)
    outs = [out.view, *(rows.results(tensor) if tensor else None for tensor in (mean, rstd))]
    adaptations = (with_unit_dimensions(tensor.view, shape) for tensor in (scale, shift))
    return rows.reduce(_adapted, outs, *adaptations, *_options(rows, weight, bias, epsilon))


def _adapted(
    x: Value, scale: Value, shift: Value, weight: Value, bias: Value, count: Value, epsilon: Value
) -> list[Value]:
    y, mean, rstd = _layer_norm(x, weight, bias, count, epsilon)
    return [y * (1 + scale) + shift, mean, rstd]
