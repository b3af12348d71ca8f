"""Normalisation of groups of channels, within each sample."""

import math

from ...core.dtypes import F32
from ...core.scalars import Scalar
from ...core.status import invalid
from ...formula import Value, logistic
from ...steps import LateScalar, Step, View, mapping
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import (
    found_in_tiling,
    require_same_shape,
    require_shape,
)
from ..declaration import operator
from ..optional import MaybeTensor, present
from ..results import require_copied_into
from ..slices import Slices
from .common import ONE, ZERO, moments, normalised, reciprocal_root, suggest_dtype

_INPUTS = "const aclTensor *self, const aclTensor *gamma, const aclTensor *beta"
_OUTPUTS = "aclTensor *out, aclTensor *meanOut, aclTensor *rstdOut"


def require_groups(name: str, groups: int, channels: int) -> None:
    if groups < 1 or channels % groups:
        raise invalid(f"{name} is {groups}; it must be positive, and divide the {channels} channels")


@operator(
    "GroupNorm",
    f"{_INPUTS}, int64_t N, int64_t C, int64_t HxW, int64_t group, double eps, {_OUTPUTS}",
    optional="gamma beta",
)
def group_norm(
    x: TensorArgument,
    gamma: MaybeTensor,
    beta: MaybeTensor,
    samples: int,
    channels: int,
    area: int,
    groups: int,
    epsilon: LateScalar,
    out: TensorArgument,
    mean: TensorArgument,
    rstd: TensorArgument,
) -> list[Step]:
    """Each group of a sample's channels less its mean, over its standard deviation, scaled and shifted.

    The channels are dimension 1. `gamma`, `beta` and the statistics must have the dtype of `self`. As in CANN, an `eps`
    of 0 or less is refused, although PyTorch takes it.
    """
    if (samples, channels, area) != (*x.shape[:2], math.prod(x.shape[2:])):
        raise invalid(
            f"N, C and HxW are {samples}, {channels} and {area}; for self of shape {list(x.shape)} "
            "they must be its first two sizes and the product of the rest"
        )
    return _group_norm(x, gamma, beta, "group", groups, epsilon, None, out, mean, rstd)


@operator("GroupNormSilu", f"{_INPUTS}, int64_t group, double eps, {_OUTPUTS}", optional="gamma beta")
def group_norm_silu(
    x: TensorArgument,
    gamma: MaybeTensor,
    beta: MaybeTensor,
    groups: int,
    epsilon: LateScalar,
    out: TensorArgument,
    mean: TensorArgument,
    rstd: TensorArgument,
) -> list[Step]:
    """GroupNorm, and then SiLU.

    The channels are dimension 1.
    """
    return group_norm_silu_v2(x, gamma, beta, groups, epsilon, True, out, mean, rstd)


@operator(
    "GroupNormSiluV2",
    f"{_INPUTS}, int64_t group, double eps, bool activateSilu, {_OUTPUTS}",
    family="group_norm_silu",
    optional="gamma beta",
)
def group_norm_silu_v2(
    x: TensorArgument,
    gamma: MaybeTensor,
    beta: MaybeTensor,
    groups: int,
    epsilon: LateScalar,
    activates: bool,
    out: TensorArgument,
    mean: TensorArgument,
    rstd: TensorArgument,
) -> list[Step]:
    """GroupNorm, and then SiLU if it is asked for.

    The channels are dimension 1.
    """
    return _group_norm(x, gamma, beta, "group", groups, epsilon, ONE if activates else None, out, mean, rstd)


@operator(
    "GroupNormSwish",
    "const aclTensor *x, const aclTensor *gamma, const aclTensor *beta, int64_t numGroups, char *dataFormatOptional, "
    "double eps, bool activateSwish, double swishScale, const aclTensor *yOut, const aclTensor *meanOut, "
    "const aclTensor *rstdOut",
)
def group_norm_swish(
    x: TensorArgument,
    gamma: TensorArgument,
    beta: TensorArgument,
    groups: int,
    _layout: str | None,
    epsilon: LateScalar,
    activates: bool,
    slope: LateScalar,
    out: TensorArgument,
    mean: TensorArgument,
    rstd: TensorArgument,
) -> list[Step]:
    """GroupNorm, and then y * sigmoid(swishScale * y) if it is asked for.

    The channels are dimension 1. The outputs must be contiguous, because a card writes them as if they were.
    """
    suggest_dtype(gamma.dtype, mean, rstd)
    with found_in_tiling():
        scale = slope.to(F32) if activates else None
        return _group_norm(x, gamma, beta, "numGroups", groups, epsilon, scale, out, mean, rstd)


def _group_norm(
    x: TensorArgument,
    gamma: MaybeTensor,
    beta: MaybeTensor,
    name: str,
    groups: int,
    epsilon: LateScalar,
    slope: LateScalar | Scalar | None,
    out: TensorArgument,
    mean: TensorArgument,
    rstd: TensorArgument,
) -> list[Step]:
    statistics = (mean, rstd)
    require_same_shape(out, x)
    require_groups(name, groups, channels := x.shape[1])
    for tensor in present(gamma, beta):
        require_shape(tensor, (channels,))
    for tensor in statistics:
        require_shape(tensor, (x.shape[0], groups))

    def grouped(view: View) -> View:
        return view.split(1, groups, channels // groups)

    shape = (1, channels, *[1] * len(x.shape[2:]))
    weight, bias = (grouped(with_unit_dimensions(t.view, shape)) if t else None for t in (gamma, beta))
    slices = Slices(grouped(x.view), range(2, len(x.shape) + 1))
    results = [*(with_unit_dimensions(tensor.view, slices.kept) for tensor in statistics), None]
    return _normalise(slices, grouped(out.view), results, epsilon, weight or ONE, bias or ZERO, slope)


def _normalise(
    slices: Slices,
    out: View,
    statistics: list[View | None],
    epsilon: LateScalar,
    weight: View | Scalar,
    bias: View | Scalar,
    slope: LateScalar | Scalar | None = None,
) -> list[Step]:
    """Plans the normalisation of slices.

    The statistics are the mean, the reciprocal of the standard deviation, and the variance.
    """
    mean, rstd = slices.scratch(), slices.scratch()
    steps = slices.reduce(_statistics, [mean, rstd, *statistics], slices.count, epsilon.to(F32))
    return [*steps, mapping(_activated, out, slices.x, mean, rstd, weight, bias, slope)]


def _statistics(x: Value, count: Value, epsilon: Value) -> list[Value]:
    mean, variance = moments(x, count)
    rstd = reciprocal_root(variance, epsilon)
    return [mean, rstd, mean, rstd, variance]


def _activated(x: Value, mean: Value, rstd: Value, weight: Value, bias: Value, slope: Value | None) -> Value:
    y = normalised(x, mean, rstd, weight, bias)
    return y if slope is None else y * logistic(slope * y)


@operator(
    "InstanceNorm",
    "const aclTensor *x, const aclTensor *gamma, const aclTensor *beta, const char *dataFormat, double eps, "
    "aclTensor *y, aclTensor *mean, aclTensor *variance",
    writes="y mean variance",
)
def instance_norm(
    x: TensorArgument,
    gamma: TensorArgument,
    beta: TensorArgument,
    layout: str,
    epsilon: LateScalar,
    y: TensorArgument,
    mean: TensorArgument,
    variance: TensorArgument,
) -> list[Step]:
    """Each channel of each image less its mean, over its standard deviation, scaled and shifted."""
    planes = Slices(x.view, [layout.index("H"), layout.index("W")])
    for tensor in (gamma, beta):
        require_shape(tensor, (x.shape[layout.index("C")],))
    weight, bias = (with_unit_dimensions(tensor.view, (1, *planes.kept[1:])) for tensor in (gamma, beta))
    means, variances = (require_copied_into(tensor, x.dtype, planes.kept) for tensor in (mean, variance))
    return _normalise(planes, require_copied_into(y, x.dtype, x.shape), [means, None, variances], epsilon, weight, bias)
