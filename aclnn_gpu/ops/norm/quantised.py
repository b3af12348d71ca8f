"""RmsNorm, fused with the quantisation of its result."""

import itertools
import math
from collections.abc import Sequence

from ...core.dtypes import F32, I8
from ...core.layout import Shape
from ...core.status import AclError, Status, declined, invalid
from ...formula import Value
from ...steps import LateScalar, Step, View
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import found_in_tiling, require_exact_shape, require_one_element, require_same_shape
from ..declaration import operator
from ..optional import MaybeTensor, present, view_of
from ..quantisation.levels import divided, filling_levels, require_levels, saturated
from ..slices import Slices
from .common import ONE, ZERO, rows_of
from .rms import ADDENDS, rms_normalised

_SCALES = (
    "const aclTensor *scales1, const aclTensor *scales2Optional, const aclTensor *zeroPoints1Optional, "
    "const aclTensor *zeroPoints2Optional"
)
_SMOOTHING = "const aclTensor *smoothScale1Optional, const aclTensor *smoothScale2Optional"
_OPTIONS = "int64_t axis, double epsilon, bool divMode"
_RESULTS = "aclTensor *y1Out, aclTensor *y2Out, aclTensor *xOut"
_FOUND_SCALES = "aclTensor *scale1Out, aclTensor *scale2Out"


@operator(
    "RmsNormQuant",
    "const aclTensor *x, const aclTensor *gamma, const aclTensor *beta, const aclTensor *scale, "
    "const aclTensor *offset, double epsilon, aclTensor *y",
    writes="y",
)
def rms_norm_quant(
    x: TensorArgument,
    gamma: TensorArgument,
    beta: TensorArgument,
    scale: TensorArgument,
    offset: TensorArgument,
    epsilon: LateScalar,
    y: TensorArgument,
) -> list[Step]:
    """RmsNorm along the last dimension, plus beta, over scale, plus offset, in 8 or 4 bits.

    The result is rounded to the nearest integer, with ties to even, and saturates. If `y` is i32, each of its elements
    holds eight numbers of 4 bits.
    """
    y.suggest(I8)
    for tensor in (gamma, beta):
        require_exact_shape(tensor, x.shape[-1:], (1, x.shape[-1]))
    rows, levels = Slices.along(x, -1), require_levels(y, x)
    weight, bias = (with_unit_dimensions(tensor.view, x.shape[-1:]) for tensor in (gamma, beta))
    options = (
        weight,
        rows.count,
        epsilon.to(F32),
        bias,
        *map(require_one_element, (scale, offset)),
        levels.low,
        levels.high,
    )
    return [*rows.reduce(_of_one, [levels.view], *options, compute=F32), *levels.afterwards]


def _of_one(
    x: Value, gamma: Value, count: Value, epsilon: Value, beta: Value, scale: Value, offset: Value, low: int, high: int
) -> Value:
    y, _ = rms_normalised(x, gamma, count, epsilon)
    return divided(y + beta, scale, offset, low, high)


@operator("AddRmsNormQuant", f"{ADDENDS}, {_SCALES}, {_OPTIONS}, {_RESULTS}")
def add_rms_norm_quant(
    x1: TensorArgument,
    x2: TensorArgument,
    gamma: TensorArgument,
    scales1: TensorArgument,
    scales2: MaybeTensor,
    zeros1: MaybeTensor,
    zeros2: MaybeTensor,
    axis: int,
    epsilon: LateScalar,
    divides: bool,
    y1: TensorArgument,
    y2: TensorArgument,
    x: TensorArgument,
) -> list[Step]:
    """AddRmsNorm, quantised by one or two sets of scales and zero points.

    The results are rounded to the nearest integer, with ties to even, and saturate.

    Without `scales2Optional`, `y2Out` is not written. It still must not be empty, because a card then computes nothing
    at all.
    """
    return add_rms_norm_quant_v2(
        x1, x2, gamma, scales1, scales2, zeros1, zeros2, None, axis, epsilon, divides, y1, y2, x, None
    )


@operator(
    "AddRmsNormQuantV2",
    f"{ADDENDS}, {_SCALES}, const aclTensor *betaOptional, {_OPTIONS}, {_RESULTS}, aclTensor *rmsNormOut",
    optional="xOut rmsNormOut",
)
def add_rms_norm_quant_v2(
    x1: TensorArgument,
    x2: TensorArgument,
    gamma: TensorArgument,
    scales1: TensorArgument,
    scales2: MaybeTensor,
    zeros1: MaybeTensor,
    zeros2: MaybeTensor,
    beta: MaybeTensor,
    _axis: int,
    epsilon: LateScalar,
    divides: bool,
    y1: TensorArgument,
    y2: TensorArgument,
    x: MaybeTensor,
    normal: MaybeTensor,
) -> list[Step]:
    """AddRmsNorm plus beta, quantised by one or two sets of scales and zero points; and AddRmsNorm's own results.

    See aclnnAddRmsNormQuant.
    """
    sums = present(x, normal)
    for tensor in (*sums, y1, y2):
        tensor.suggest(x1.dtype if tensor in sums else I8, x1.shape)
    if not (x1.size and gamma.size):
        return []
    for tensor in present(x2, *sums, y1, scales2 and y2):
        require_same_shape(tensor, x1)
    is_row = len(gamma.shape) == 2 and gamma.shape[0] == 1 and scales1.size == 1
    row = gamma.shape[1:] if is_row else gamma.shape
    rows = rows_of(x1, "the shape of gamma", row)
    weight, bias, *pairs = (
        _per_column(tensor, row) if tensor else absent
        for tensor, absent in (
            (gamma, ONE),
            (beta, ZERO),
            (scales1, ONE),
            (zeros1, ZERO),
            (scales2, ONE),
            (zeros2, ZERO),
        )
    )
    options = (x2.view, weight, rows.count, epsilon.to(F32), bias, divides)
    outs = list(map(view_of, (x, normal, y1, scales2 and y2)))
    return rows.reduce(_by_given_scales, outs, *options, *pairs, compute=F32)


def _per_column(tensor: TensorArgument, row: Shape) -> View:
    if tensor.size == 1:
        return require_one_element(tensor)
    if [size for size in tensor.shape if size != 1] != [size for size in row if size != 1]:
        raise declined(
            f"{tensor.name} has shape {list(tensor.shape)}; it must be that of gamma, {list(row)}. "
            "A card reports nothing, and reads it as if it were"
        )
    return with_unit_dimensions(tensor.view, row)


def _by_given_scales(
    x1: Value,
    x2: Value,
    gamma: Value,
    count: Value,
    epsilon: Value,
    beta: Value,
    divides: bool,
    scale1: Value,
    zero1: Value,
    scale2: Value,
    zero2: Value,
) -> list[Value]:
    y, _ = rms_normalised(x1 + x2, gamma, count, epsilon)
    scaled = [(y + beta) / scale if divides else (y + beta) * scale for scale in (scale1, scale2)]
    return [x1 + x2, y, *(saturated(z + zero) for z, zero in zip(scaled, (zero1, zero2), strict=True))]


@operator("AddRmsNormDynamicQuant", f"{ADDENDS}, {_SMOOTHING}, double epsilon, {_RESULTS}, {_FOUND_SCALES}")
def add_rms_norm_dynamic_quant(
    x1: TensorArgument,
    x2: TensorArgument,
    gamma: TensorArgument,
    factors1: MaybeTensor,
    factors2: MaybeTensor,
    epsilon: LateScalar,
    y1: TensorArgument,
    y2: TensorArgument,
    x: TensorArgument,
    scale1: TensorArgument,
    scale2: TensorArgument,
) -> list[Step]:
    """AddRmsNorm, times one or two sets of factors, with each row scaled to fill 8 bits; and those scales.

    The results are rounded to the nearest integer, with ties to even, and saturate.

    The outputs of a result that is not asked for are not written. `y2Out` still must not be empty, because a card then
    computes nothing at all.
    """
    return add_rms_norm_dynamic_quant_v2(
        x1, x2, gamma, factors1, factors2, None, epsilon, None, y1, y2, x, scale1, scale2
    )


@operator(
    "AddRmsNormDynamicQuantV2",
    f"{ADDENDS}, {_SMOOTHING}, const aclTensor *betaOptional, double epsilon, const aclBoolArray *outputMask, "
    f"{_RESULTS}, {_FOUND_SCALES}",
    optional="outputMask",
)
def add_rms_norm_dynamic_quant_v2(
    x1: TensorArgument,
    x2: TensorArgument,
    gamma: TensorArgument,
    factors1: MaybeTensor,
    factors2: MaybeTensor,
    beta: MaybeTensor,
    epsilon: LateScalar,
    mask: Sequence[bool] | None,
    y1: TensorArgument,
    y2: TensorArgument,
    x: TensorArgument,
    scale1: TensorArgument,
    scale2: TensorArgument,
) -> list[Step]:
    """AddRmsNorm plus beta, times one or two sets of factors, with each row scaled to fill 8 or 4 bits.

    An output of i32 holds eight numbers of 4 bits in each element. See aclnnAddRmsNormDynamicQuant.
    """
    mask = mask or (True, bool(factors2))
    for is_wanted, factors in zip(mask, (factors1, factors2), strict=True):
        if factors and not is_wanted:
            raise invalid(f"outputMask is {list(mask)}; it must ask for the result of {factors.name}, which is given")
    if not any(mask):
        raise invalid(f"outputMask is {list(mask)}; it must ask for at least one result")
    x.suggest(x1.dtype, x1.shape)
    for y, scale, is_made in ((y1, scale1, True), (y2, scale2, mask[1])):
        y.suggest(I8, x1.shape if is_made else (1,))
        scale.suggest(F32, x1.shape[:-1] if is_made else (1,))
    if not (x1.size and gamma.size):
        return []
    with found_in_tiling():
        rows = rows_of(x1, "the shape of gamma", gamma.shape)
    require_same_shape(x, x1)
    if not mask[1] and y2.dtype is I8 and y2.size != 1:
        message = f"y2Out has shape {list(y2.shape)}; where it is not asked for, it must have one element"
        raise AclError(Status.ACLNN_ERR_INNER_NULLPTR, message)
    steps: list[Step] = []
    wanted = list(itertools.compress(((y1, scale1, factors1), (y2, scale2, factors2)), mask))
    for y, scale, factors in wanted:
        levels = require_levels(y, x1)
        options = (x2.view, gamma.view, rows.count, epsilon.to(F32), view_of(beta) or ZERO, view_of(factors) or ONE)
        results = [x.view if y is wanted[-1][0] else None, levels.view, _scales(rows, scale)]
        steps += [*rows.reduce(_by_own_scale, results, *options, levels.low, levels.high), *levels.afterwards]
    return steps


def _scales(rows: Slices, tensor: TensorArgument) -> View:
    """The view of an output with a scale for each row, which the caller may have flattened."""
    if tensor.shape == (math.prod(rows.kept),):
        return tensor.view.unflattened(0, rows.kept)
    return rows._replace(keeps=False).results(tensor)


def _by_own_scale(
    x1: Value, x2: Value, gamma: Value, count: Value, epsilon: Value, beta: Value, factor: Value, low: int, high: int
) -> list[Value]:
    y = (rms_normalised(x1 + x2, gamma, count, epsilon)[0] + beta) * factor
    return [x1 + x2, *filling_levels(y, low, high)]
