"""Batch normalisation. What is the same for a whole channel is found first, so that the last pass is light."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from ...core.dtypes import F32
from ...core.scalars import Scalar
from ...core.status import AclError, Status
from ...formula import Value, maximum
from ...steps import LateScalar, Step, View, mapping
from ..arguments import TensorArgument, with_unit_dimensions
from ..checks import require_same_shape
from ..declaration import P, operator
from ..optional import MaybeTensor, asked_for, present
from ..results import unchecked_on_a_card
from ..slices import Slices
from .common import (
    ONE,
    ZERO,
    affine_gradients,
    input_gradient,
    moments,
    normalised,
    reciprocal_root,
    require_shape_of,
    suggest_dtype,
)


def channels_of(x: TensorArgument) -> Slices:
    return Slices(x.view, [0, *range(2, len(x.shape))])


def per_channel(
    channels: Slices, *tensors: MaybeTensor, status: Status = Status.ACLNN_ERR_PARAM_INVALID
) -> list[View | None]:
    shape = channels.kept[1:2]
    for tensor in present(*tensors):
        tensor.suggest(shape=shape)
        if tensor.shape != shape:
            raise AclError(
                status,
                f"{tensor.name} has shape {list(tensor.shape)}; with {shape[0]} channels it must be {list(shape)}",
            )
    return [with_unit_dimensions(tensor.view, channels.kept) if tensor else None for tensor in tensors]


def _checked_unless_empty(*images: TensorArgument) -> AbstractContextManager[None]:
    """CANN looks at no shape if one of these is empty."""
    return nullcontext() if all(image.size for image in images) else unchecked_on_a_card()


def blended(old: Sequence[Value], mean: Value, variance: Value, count: Value, momentum: Value) -> list[Value]:
    """The running mean and variance, after a batch."""
    unbiased = variance * (count / maximum(count - 1, 1))
    return [a * (1 - momentum) + b * momentum for a, b in zip(old, (mean, unbiased), strict=True)]


@operator(
    "BatchNorm",
    "const aclTensor *input, const aclTensor *weight, const aclTensor *bias, aclTensor *runningMean, "
    "aclTensor *runningVar, bool training, double momentum, double eps, aclTensor *output, aclTensor *saveMean, "
    "aclTensor *saveInvstd",
    writes="output saveMean saveInvstd",
    updates="runningMean runningVar",
    optional="weight bias runningMean runningVar saveMean saveInvstd",
)
def batch_norm(
    x: TensorArgument,
    weight: MaybeTensor,
    bias: MaybeTensor,
    running_mean: MaybeTensor,
    running_variance: MaybeTensor,
    is_training: bool,
    momentum: LateScalar,
    epsilon: LateScalar,
    out: TensorArgument,
    saved_mean: MaybeTensor,
    saved_variance: MaybeTensor,
) -> list[Step]:
    """Each channel normalised by the running statistics, or by its own, which then update those.

    The channels are dimension 1. If `runningMean` is NULL it is taken as 0, and if `runningVar` is NULL it is taken as
    1.

    `saveMean` and `saveInvstd` are written only in training. As in CANN, `saveInvstd` gets the variance, in spite of
    its name. PyTorch saves 1 / sqrt(variance + eps) there.
    """
    channels = channels_of(x)
    suggest_dtype(F32, saved_mean, saved_variance)
    wanted = asked_for([is_training] * 2, saveMean=saved_mean, saveInvstd=saved_variance)
    with _checked_unless_empty(x):
        require_same_shape(out, x)
        saved = per_channel(channels, *wanted)
        weights, biases, *running = per_channel(channels, weight, bias, running_mean, running_variance)
    old_mean, old_variance, rstd = running[0] or ZERO, running[1] or ONE, channels.scratch()
    if not (x.size or is_training):
        return []
    if is_training:
        mean: View | Scalar
        outs = [mean := channels.scratch(), rstd, *saved, *(running if x.size else ())]
        options = (channels.count, momentum.to(F32), epsilon.to(F32), old_mean, old_variance)
        steps = channels.reduce(_statistics, outs, *options)
    else:
        mean, steps = old_mean, [mapping(reciprocal_root, rstd, old_variance, epsilon.to(F32))]
    return [*steps, mapping(normalised, out.view, x.view, mean, rstd, weights or ONE, biases or ZERO)]


def _statistics(
    x: Value, count: Value, momentum: Value, epsilon: Value, old_mean: Value, old_variance: Value
) -> list[Value]:
    mean, variance = moments(x, count)
    updated = blended((old_mean, old_variance), mean, variance, count, momentum)
    return [mean, reciprocal_root(variance, epsilon), mean, variance, *updated]


def _backward(name: str, version: str = "") -> Callable[[P], P]:
    return operator(
        name,
        "const aclTensor *gradOut, const aclTensor *input, const aclTensor *weight, const aclTensor *runningMean, "
        "const aclTensor *runningVar, const aclTensor *saveMean, const aclTensor *saveInvstd, bool training, "
        f"double eps, const aclBoolArray *outputMask, {version}aclTensor *gradInput, aclTensor *gradWeight, "
        "aclTensor *gradBias",
        reads="gradOut",
        writes="gradInput gradWeight gradBias",
        optional="weight runningMean runningVar saveMean saveInvstd gradInput gradWeight gradBias",
    )


@_backward("FastBatchNormBackward", "int version, ")
def fast_batch_norm_backward(
    dy: TensorArgument,
    x: TensorArgument,
    weight: MaybeTensor,
    running_mean: MaybeTensor,
    running_variance: MaybeTensor,
    saved_mean: MaybeTensor,
    saved_variance: MaybeTensor,
    is_training: bool,
    epsilon: LateScalar,
    mask: Sequence[bool],
    _version: int,
    dx: MaybeTensor,
    dweight: MaybeTensor,
    dbias: MaybeTensor,
) -> list[Step]:
    """BatchNormBackward, whatever the version.

    See aclnnBatchNormBackward.
    """
    statistics = (running_mean, running_variance, saved_mean, saved_variance)
    return batch_norm_backward(dy, x, weight, *statistics, is_training, epsilon, mask, dx, dweight, dbias)


@_backward("BatchNormBackward")
def batch_norm_backward(
    dy: TensorArgument,
    x: TensorArgument,
    weight: MaybeTensor,
    running_mean: MaybeTensor,
    running_variance: MaybeTensor,
    saved_mean: MaybeTensor,
    saved_variance: MaybeTensor,
    is_training: bool,
    epsilon: LateScalar,
    mask: Sequence[bool],
    dx: MaybeTensor,
    dweight: MaybeTensor,
    dbias: MaybeTensor,
) -> list[Step]:
    """The gradients of BatchNorm for its input, weight and bias.

    As in CANN, `saveInvstd` must hold the variance, which is what aclnnBatchNorm stores there. For an empty batch the
    gradients of the weight and the bias are 0, where a card leaves them unwritten.
    """
    dx, *affine = asked_for(mask[:3], gradInput=dx, gradWeight=dweight, gradBias=dbias)
    channels = channels_of(dy)
    with _checked_unless_empty(dy, x):
        require_shape_of(dy, x, dx)
        weights, *running = per_channel(channels, weight, running_mean, running_variance)
        late = Status.ACLNN_ERR_INNER_NULLPTR  # CANN checks the other shapes only as it copies the results out
        mean, variance = per_channel(channels, saved_mean, saved_variance, status=late) if is_training else running
        affine_outs = per_channel(channels, *affine, status=late)
    if not (x.size or any(affine)):
        return []
    rstd = channels.scratch()
    sums = [channels.scratch() if is_training and dx else None for _ in range(2)]
    steps: list[Step] = [mapping(reciprocal_root, rstd, variance or ONE, epsilon.to(F32))]
    steps += channels.reduce(_sums, [*affine_outs, *sums], x.view, mean or ZERO, rstd, channels.share)
    if dx and is_training:
        steps.append(mapping(batch_gradient, dx.view, dy.view, x.view, mean or ZERO, rstd, weights or ONE, *sums))
    elif dx:
        steps.append(mapping(_frozen_gradient, dx.view, dy.view, rstd, weights or ONE))
    return steps


def _sums(dy: Value, x: Value, mean: Value, rstd: Value, share: Value) -> list[Value]:
    sums = affine_gradients(dy, (x - mean) * rstd)
    return [*sums, *(value * share for value in sums)]


def batch_gradient(
    dy: Value, x: Value, mean: Value, rstd: Value, weight: Value, mean_product: Value, mean_grad: Value
) -> Value:
    return input_gradient(dy, (x - mean) * rstd, rstd * weight, mean_product, mean_grad)


def _frozen_gradient(dy: Value, rstd: Value, weight: Value) -> Value:
    return dy * (rstd * weight)
