"""The gradients of the group normalisations. One pass sums each channel of each sample, and another applies that."""

import math
from collections.abc import Sequence

from ...core.dtypes import F32
from ...core.layout import Shape
from ...core.scalars import Scalar
from ...core.settings import product
from ...core.status import AclError, invalid
from ...formula import Value, logistic
from ...formula.folds import totals
from ...steps import LateScalar, Step, fill, mapping
from ..arguments import TensorArgument
from ..checks import found_in_tiling, require_shape
from ..declaration import operator
from ..optional import MaybeTensor, asked_for, present
from ..slices import Slices
from .common import ONE, ZERO, Reshaping, affine_gradients, input_gradient, require_shape_of
from .group import require_groups

_LARGEST_GROUP, _LARGEST_GROUP_WITH_SWISH = 8000, 4000  # in channels


@operator(
    "GroupNormBackward",
    "const aclTensor *gradOut, const aclTensor *input, const aclTensor *mean, const aclTensor *rstd, "
    "const aclTensor *gamma, int64_t N, int64_t C, int64_t HxW, int64_t group, const aclBoolArray *outputMask, "
    "aclTensor *gradInput, aclTensor *gradGammaOut, aclTensor *gradBetaOut",
    reads="gradOut",
    writes="gradInput",
    optional="gamma gradInput gradGammaOut gradBetaOut",
)
def group_norm_backward(
    dy: TensorArgument,
    x: TensorArgument,
    mean: TensorArgument,
    rstd: TensorArgument,
    gamma: MaybeTensor,
    samples: int,
    channels: int,
    area: int,
    groups: int,
    mask: Sequence[bool],
    dx: MaybeTensor,
    dgamma: MaybeTensor,
    dbeta: MaybeTensor,
) -> list[Step]:
    """The gradients of GroupNorm for its input, gamma and beta.

    `gamma` and the statistics must have the dtype of `input`. On an A2 or an A3, a group may have at most 8,000
    channels.
    """
    try:
        wanted = asked_for(mask, gradInput=dx, gradGammaOut=dgamma, gradBetaOut=dbeta)
    except AclError as error:
        raise invalid(error.message) from None  # this operator has no other status for such a NULL
    if min(samples, channels, area) < 0 or samples * channels * area != x.size:
        raise invalid(
            f"N, C and HxW are {samples}, {channels} and {area}; "
            f"they must not be negative, and their product must be the {x.size} elements of input"
        )
    require_groups("group", groups, channels)
    if product().is_a2_or_later:
        _require_group_size("group", groups, channels, _LARGEST_GROUP)
    return _gradients((samples, groups, channels // groups, area), dy, x, mean, rstd, gamma, None, None, *wanted)


@operator(
    "GroupNormSwishGrad",
    "const aclTensor *dy, const aclTensor *mean, const aclTensor *rstd, const aclTensor *x, const aclTensor *gamma, "
    "const aclTensor *beta, int64_t numGroups, char *dataFormatOptional, double swishScale, bool dgammaIsRequire, "
    "bool dbetaIsRequire, const aclTensor *dxOut, const aclTensor *dgammaOut, const aclTensor *dbetaOut",
)
def group_norm_swish_grad(
    dy: TensorArgument,
    mean: TensorArgument,
    rstd: TensorArgument,
    x: TensorArgument,
    gamma: TensorArgument,
    beta: TensorArgument,
    groups: int,
    _layout: str | None,
    slope: LateScalar,
    for_gamma: bool,
    for_beta: bool,
    dx: TensorArgument,
    dgamma: TensorArgument,
    dbeta: TensorArgument,
) -> list[Step]:
    """The gradients of GroupNormSwish for x, gamma and beta.

    `gamma`, `beta` and the statistics must have the dtype of `x`. A group may have at most 4,000 channels.
    """
    affine = asked_for((for_gamma, for_beta), dgammaOut=dgamma, dbetaOut=dbeta)
    with found_in_tiling():
        require_groups("numGroups", groups, x.shape[1])
        _require_group_size("numGroups", groups, x.shape[1], _LARGEST_GROUP_WITH_SWISH)
        shape = (x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))
        for statistic in (mean, rstd):
            require_shape(statistic, shape[:2])
        return _gradients(shape, dy, x, mean, rstd, gamma, beta, slope.to(F32), dx, *affine)


def _require_group_size(name: str, groups: int, channels: int, most: int) -> None:
    if channels > most * groups:
        raise invalid(f"{name} is {groups}, for {channels} channels; a group may have at most {most} of them")


def _gradients(
    shape: Shape,
    dy: TensorArgument,
    x: TensorArgument,
    mean: TensorArgument,
    rstd: TensorArgument,
    gamma: MaybeTensor,
    beta: MaybeTensor,
    slope: LateScalar | None,
    dx: MaybeTensor,
    dgamma: MaybeTensor,
    dbeta: MaybeTensor,
) -> list[Step]:
    """Plans a group norm's gradients.

    `shape` is that of the samples, the groups, the channels of each, and their area.
    """
    affine = (dgamma, dbeta)
    require_shape_of(x, dx)
    per_group, per_channel, dense = (*shape[:2], 1, 1), (1, *shape[1:3], 1), Reshaping()
    for out in present(*affine):
        require_shape(out, gamma.shape if gamma else (math.prod(per_channel),))
    grads = dense.read(dy, shape)
    weight = dense.read(gamma, per_channel) if gamma else ONE
    bias = dense.read(beta, per_channel) if beta else ZERO
    forward = (dense.read(x, shape), dense.read(mean, per_group), dense.read(rstd, per_group), weight, bias, slope)
    affine_outs = [dense.write(out, per_channel) if out else None for out in affine]
    if not x.size:
        return [fill(out.view, Scalar(F32, 0)) for out in present(*affine)]

    planes = Slices(grads, [3])
    products, plain = sums = [planes.scratch(), planes.scratch()]
    steps = [*planes.reduce(_plane_sums, sums, *forward), *Slices(products, [0]).reduce(totals, affine_outs, plain)]
    if dx:
        groups = Slices(products, [2])
        means = [groups.scratch(), groups.scratch()]
        steps += groups.reduce(_group_means, means, plain, weight, Slices(grads, [2, 3]).share)
        steps.append(mapping(_input_gradient, dense.write(dx, shape), grads, *means, *forward))
    return [*dense.before, *steps, *dense.afterwards]


def _before_activation(
    dy: Value, x: Value, mean: Value, rstd: Value, weight: Value, bias: Value, slope: Value | None
) -> tuple[Value, Value]:
    """The gradient before the activation, and the normalised value that the weight multiplied."""
    normal = (x - mean) * rstd
    if slope is None:
        return dy, normal
    z = slope * (normal * weight + bias)
    return dy * logistic(z) * (1 + z * (1 - logistic(z))), normal


def _plane_sums(
    dy: Value, x: Value, mean: Value, rstd: Value, weight: Value, bias: Value, slope: Value | None
) -> list[Value]:
    return affine_gradients(*_before_activation(dy, x, mean, rstd, weight, bias, slope))


def _group_means(products: Value, plain: Value, weight: Value, share: Value) -> list[Value]:
    return [value * share for value in totals(products * weight, plain * weight)]


def _input_gradient(
    dy: Value,
    mean_product: Value,
    mean_grad: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Value,
    bias: Value,
    slope: Value | None,
) -> Value:
    grad, normal = _before_activation(dy, x, mean, rstd, weight, bias, slope)
    return input_gradient(grad * weight, normal, rstd, mean_product, mean_grad)
