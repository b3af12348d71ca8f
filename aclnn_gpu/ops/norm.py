"""Normalisations."""

import itertools
import math
from collections.abc import Sequence

from ..core.dtypes import F32
from ..core.scalars import Scalar
from ..core.soc import Product
from ..core.status import AclError, Status, invalid
from ..formula import Value, maximum, sqrt, total
from ..steps import Step, View, Word, reduction
from .arguments import TensorArgument, with_unit_dimensions
from .checks import require_dtypes, require_rank_within_limit, require_same_dtype, require_same_shape, require_shape
from .declaration import operator
from .support import A2_ON, BUT_310B, FLOATS

_OF_RMS_NORM = FLOATS.on(*A2_ON, Product.INFERENCE_310P)
_OF_LAYER_NORM = FLOATS.on(*BUT_310B)


@operator(
    "RmsNorm",
    "const aclTensor *x, const aclTensor *gamma, double epsilon, const aclTensor *yOut, const aclTensor *rstdOut",
    _OF_RMS_NORM,
)
def rms_norm(
    x: TensorArgument, gamma: TensorArgument, epsilon: Word, y: TensorArgument, rstd: TensorArgument
) -> list[Step]:
    """x over its root mean square along the dimensions of gamma, times gamma; and that factor."""
    rstd.suggest(F32)
    require_dtypes(_OF_RMS_NORM.here, x)
    require_dtypes({x.dtype: None, F32: None}, gamma)
    require_same_dtype(y, x)
    require_dtypes([F32], rstd)
    try:
        dims, outs = _trailing(x, "the shape of gamma", gamma.shape, y, rstd)
        if not gamma.size:
            raise invalid(f"gamma has shape {list(gamma.shape)}; it must not be empty")
    except AclError as error:  # CANN finds these only as it tiles
        raise AclError(Status.ACLNN_ERR_INNER_TILING_ERROR, error.message) from None
    count = Scalar.of(gamma.size, F32)
    return [reduction(_rms_norm, outs, dims, x.view, gamma.view, count, epsilon.to(F32))]


def _rms_norm(x: Value, gamma: Value, count: Value, epsilon: Value) -> list[Value]:
    rstd = 1 / sqrt(total(x * x) / count + epsilon)
    return [x * rstd * gamma, rstd]


@operator(
    "LayerNorm",
    "const aclTensor *input, const aclIntArray *normalizedShape, const aclTensor *weightOptional, "
    "const aclTensor *biasOptional, double eps, aclTensor *out, aclTensor *meanOutOptional, aclTensor *rstdOutOptional",
    _OF_LAYER_NORM,
)
def layer_norm(
    x: TensorArgument,
    shape: Sequence[int],
    weight: TensorArgument | None,
    bias: TensorArgument | None,
    epsilon: Word,
    out: TensorArgument,
    *statistics: TensorArgument | None,
) -> list[Step]:
    """x less its mean, over its standard deviation, scaled and shifted; and the mean and that factor."""
    affine, wanted = (list(filter(None, group)) for group in ((weight, bias), statistics))
    require_dtypes(_OF_LAYER_NORM.here, x, out, *wanted)
    require_dtypes({x.dtype: None, F32: None}, *affine)
    if weight and bias:
        require_same_dtype(bias, weight)
    dims, outs = _trailing(x, "normalizedShape", tuple(shape), out, *wanted)
    for tensor in affine:
        if tensor.shape != tuple(shape):
            raise invalid(f"{tensor.name} has shape {list(tensor.shape)}; it must be normalizedShape, {list(shape)}")
    scalars = (Scalar.of(math.prod(shape), F32), epsilon.to(F32))
    options = (weight and weight.view, bias and bias.view, *scalars, *map(bool, statistics))
    return [reduction(_layer_norm, outs, dims, x.view, *options)]


def _layer_norm(
    x: Value, weight: Value | None, bias: Value | None, count: Value, epsilon: Value, *is_wanted: bool
) -> list[Value]:
    mean = (total(x) + 0) / maximum(count, 1)  # 0 for no elements, as in CANN
    rstd = 1 / sqrt(total((x - mean) * (x - mean)) / count + epsilon)
    y = (x - mean) * rstd
    y = y if weight is None else y * weight
    return [y if bias is None else y + bias, *itertools.compress((mean, rstd), is_wanted)]


def _trailing(
    x: TensorArgument, name: str, shape: tuple[int, ...], out: TensorArgument, *statistics: TensorArgument
) -> tuple[range, list[View]]:
    """The last dimensions of `x`, which must be `shape`, and the outputs."""
    require_rank_within_limit(x)
    if not shape or x.shape[-len(shape) :] != shape:
        raise invalid(f"{name} is {list(shape)}; it must be the end of the shape of {x.name}, {list(x.shape)}")
    require_same_shape(out, x)
    leading = x.shape[: -len(shape)]
    kept = leading + (1,) * len(shape)
    for tensor in statistics:
        tensor.suggest(shape=kept)
        if tensor.shape != leading:  # callers may leave out the ones
            require_shape(tensor, kept)
    return range(len(leading), len(kept)), [out.view, *(with_unit_dimensions(t.view, kept) for t in statistics)]
