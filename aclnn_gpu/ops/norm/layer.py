"""Layer normalisation, alone and fused with its neighbours."""

from collections.abc import Hashable, Sequence

from ...core.dtypes import F32
from ...core.status import invalid
from ...formula import Value
from ...steps import LateScalar, Step
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import (
    require_dtypes,
    require_exact_dtype,
    require_like,
    require_rank,
    require_same_dtype,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..optional import MaybeTensor, asked_for, present, view_of
from ..slices import Slices
from .common import (
    OF_FUSED,
    OF_PLAIN,
    ONE,
    ZERO,
    moments,
    normalised,
    per_row,
    reciprocal_root,
    require_as_wide,
    require_shape_of_row,
    rows_of,
)

_AFFINE = "const aclTensor *weightOptional, const aclTensor *biasOptional"
_STATISTICS = "aclTensor *meanOutOptional, aclTensor *rstdOutOptional"
_PLAIN = (
    f"const aclTensor *input, const aclIntArray *normalizedShape, {_AFFINE}, double eps, aclTensor *out, {_STATISTICS}"
)
_ADAPTIVE = (
    f"const aclTensor *x, const aclTensor *scale, const aclTensor *shift, {_AFFINE}, double epsilon, aclTensor *out"
)


@operator("FastLayerNorm", _PLAIN, OF_FUSED, family="layer_norm")
@operator("LayerNorm", _PLAIN, OF_PLAIN)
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
    """x less its mean, over its standard deviation, scaled and shifted; and the mean and that factor."""
    require_dtypes(OF_PLAIN.here, x, out, *present(mean, rstd))
    rows = rows_of(x, "normalizedShape", tuple(shape))
    require_same_shape(out, x)
    outs = [out.view, per_row(rows, mean), per_row(rows, rstd)]
    return rows.reduce(_layer_norm, outs, *_options(x, rows, weight, bias, epsilon))


@operator("LayerNormWithImplMode", f"{_PLAIN}, int32_t implMode", OF_PLAIN, family="layer_norm")
def layer_norm_with_mode(
    x: TensorArgument,
    shape: Sequence[int],
    weight: MaybeTensor,
    bias: MaybeTensor,
    epsilon: LateScalar,
    out: TensorArgument,
    mean: MaybeTensor,
    rstd: MaybeTensor,
    mode: int,
) -> list[Step]:
    """LayerNorm. Every mode computes in f32."""
    if mode not in range(3):
        raise invalid(f"implMode is {mode}; it must be 0, 1 or 2")
    return layer_norm(x, shape, weight, bias, epsilon, out, mean, rstd)


def _options(
    x: TensorArgument, rows: Slices, weight: MaybeTensor, bias: MaybeTensor, epsilon: LateScalar
) -> list[Hashable]:
    """Checks the weight and the bias, and returns the last four arguments of `_layer_norm`."""
    require_as_wide(x, weight, bias)
    if weight and bias:
        require_same_dtype(bias, weight)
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
    OF_FUSED,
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
    """LayerNorm of x1 + x2 + bias; and that sum, if it is asked for."""
    require_dtypes(OF_FUSED.here, x1, x2)
    require_same_shape(x2, x1)
    wider = x2 if x2.dtype is F32 else x1
    require_as_wide(x1 if wider is x2 else x2, wider)
    (wanted_sum,) = asked_for([gives_sum], xOut=x)
    require_like(wider, y, *present(wanted_sum))
    require_exact_dtype(F32, mean, rstd)
    rows = rows_of(x1, "the shape of gamma", gamma.shape)
    if bias:
        require_same_dtype(bias, wider)
        require_same_shape(bias, x1 if bias.shape == x1.shape else gamma)
    outs = [view_of(wanted_sum), y.view, per_row(rows, mean), per_row(rows, rstd)]
    addends = (ONE, x2.view, view_of(bias) or ZERO)
    return rows.reduce(_of_sum, outs, *addends, *_options(wider, rows, gamma, beta, epsilon))


@operator(
    "DeepNorm",
    "const aclTensor *x, const aclTensor *gx, const aclTensor *beta, const aclTensor *gamma, double alpha, "
    "double epsilon, const aclTensor *meanOut, const aclTensor *rstdOut, const aclTensor *yOut",
    OF_FUSED,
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
    """LayerNorm of alpha * x + gx."""
    require_dtypes(OF_FUSED.here, x)
    require_like(x, gx, y)
    require_exact_dtype(F32, mean, rstd)
    rows = rows_of(x, "the shape of gamma", gamma.shape)
    outs = [None, y.view, per_row(rows, mean), per_row(rows, rstd)]
    return rows.reduce(_of_sum, outs, alpha.to(F32), gx.view, ZERO, *_options(x, rows, gamma, beta, epsilon))


def _of_sum(
    x: Value, alpha: Value, other: Value, addend: Value, weight: Value, bias: Value, count: Value, epsilon: Value
) -> list[Value]:
    x = x * alpha + other + addend
    return [x, *_layer_norm(x, weight, bias, count, epsilon)]


@operator("AdaLayerNorm", _ADAPTIVE, OF_FUSED)
@operator("AdaLayerNormV2", f"{_ADAPTIVE}, {_STATISTICS}", OF_FUSED)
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
    require_dtypes(OF_FUSED.here, x, *present(mean, rstd))
    require_rank(x, *range(2, 9))
    require_like(x, out)
    rows, shape = rows_of(x, "", x.shape[-1:]), (*x.shape[:-2], 1, x.shape[-1])
    for tensor in (scale, shift):
        require_same_dtype(tensor, x)
        if tensor.shape != (*x.shape[:-2], x.shape[-1]):
            require_shape(tensor, shape)
    outs = [out.view, per_row(rows, mean), per_row(rows, rstd)]
    adaptations = (with_unit_dimensions(tensor.view, shape) for tensor in (scale, shift))
    return rows.reduce(_adapted, outs, *adaptations, *_options(x, rows, weight, bias, epsilon))


def _adapted(
    x: Value, scale: Value, shift: Value, weight: Value, bias: Value, count: Value, epsilon: Value
) -> list[Value]:
    y, mean, rstd = _layer_norm(x, weight, bias, count, epsilon)
    return [y * (1 + scale) + shift, mean, rstd]
