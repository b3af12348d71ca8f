"""The gradients of the layer normalisations."""

from collections.abc import Sequence
from typing import NamedTuple

from ...core.dtypes import F32
from ...core.scalars import Scalar
from ...formula import Value
from ...formula.folds import totals
from ...steps import LateScalar, Step, View
from ..arguments import TensorArgument
from ..checks import found_in_tiling
from ..declaration import operator
from ..optional import MaybeTensor, asked_for, view_of
from ..slices import Slices
from .common import (
    ONE,
    ZERO,
    Reshaping,
    affine_gradients,
    columns_of,
    input_gradient,
    per_row,
    proper_rows_of,
    require_shape_of,
    require_shape_of_row,
    rows_of,
    suggest_dtype,
)


class _Forward(NamedTuple):
    """The forward pass normalised alpha * x + other."""

    mean: View
    rstd: View
    x: View
    other: View | Scalar = ZERO
    alpha: LateScalar | Scalar = ONE


@operator(
    "LayerNormBackward",
    "const aclTensor *gradOut, const aclTensor *input, const aclIntArray *normalizedShape, const aclTensor *mean, "
    "const aclTensor *rstd, const aclTensor *weightOptional, const aclTensor *biasOptional, "
    "const aclBoolArray *outputMask, aclTensor *gradInputOut, aclTensor *gradWeightOut, aclTensor *gradBiasOut",
    optional="gradInputOut gradWeightOut gradBiasOut",
    reads="gradOut",
)
def layer_norm_backward(
    dy: TensorArgument,
    x: TensorArgument,
    shape: Sequence[int],
    mean: TensorArgument,
    rstd: TensorArgument,
    weight: MaybeTensor,
    bias: MaybeTensor,
    mask: Sequence[bool],
    dx: MaybeTensor,
    dweight: MaybeTensor,
    dbias: MaybeTensor,
) -> list[Step]:
    """The gradients of LayerNorm for its input, weight and bias."""
    dx, dweight, dbias = asked_for(mask, gradInputOut=dx, gradWeightOut=dweight, gradBiasOut=dbias)
    require_shape_of(x, dy, dx)
    rows, dense = rows_of(dy, "normalizedShape", tuple(shape)), Reshaping()
    require_shape_of_row(rows, weight, bias)
    forward = _Forward(dense.read(mean, rows.kept), dense.read(rstd, rows.kept), x.view)
    return [*dense.before, *_of_affine(rows, forward, dweight, dbias), *_of_inputs(rows, forward, weight, dx)]


@operator(
    "AddLayerNormGrad",
    "const aclTensor *dy, const aclTensor *x1, const aclTensor *x2, const aclTensor *rstd, const aclTensor *mean, "
    "const aclTensor *gamma, const aclTensor *dsumOptional, const aclTensor *dxOut, const aclTensor *dgammaOut, "
    "const aclTensor *dbetaOut",
)
def add_layer_norm_grad(
    dy: TensorArgument,
    x1: TensorArgument,
    x2: TensorArgument,
    rstd: TensorArgument,
    mean: TensorArgument,
    gamma: TensorArgument,
    dsum: MaybeTensor,
    dx: TensorArgument,
    dgamma: TensorArgument,
    dbeta: TensorArgument,
) -> list[Step]:
    """The gradients of AddLayerNorm for either addend, gamma and beta.

    As on a card, a batch with no rows is refused.
    """
    suggest_dtype(F32, dgamma, dbeta)
    with found_in_tiling():
        require_shape_of(dy, x1, x2, dx, dsum)
        rows = rows_of(dy, "the shape of gamma", gamma.shape)
        forward = _Forward(per_row(rows, mean), per_row(rows, rstd), x1.view, x2.view)
        return [*_of_affine(rows, forward, dgamma, dbeta), *_of_inputs(rows, forward, gamma, dx, dsum=dsum)]


@operator(
    "DeepNormGrad",
    "const aclTensor *dy, const aclTensor *x, const aclTensor *gx, const aclTensor *gamma, const aclTensor *mean, "
    "const aclTensor *rstd, double alpha, const aclTensor *dxOut, const aclTensor *dgxOut, const aclTensor *dbetaOut, "
    "const aclTensor *dgammaOut",
)
def deep_norm_grad(
    dy: TensorArgument,
    x: TensorArgument,
    gx: TensorArgument,
    gamma: TensorArgument,
    mean: TensorArgument,
    rstd: TensorArgument,
    alpha: LateScalar,
    dx: TensorArgument,
    dgx: TensorArgument,
    dbeta: TensorArgument,
    dgamma: TensorArgument,
) -> list[Step]:
    """The gradients of DeepNorm for x, gx, beta and gamma.

    As on a card, a batch with no rows is refused.
    """
    suggest_dtype(F32, dgamma, dbeta)
    with found_in_tiling():
        require_shape_of(dy, x, gx, dx, dgx)
        rows = proper_rows_of(dy, gamma)
        forward = _Forward(per_row(rows, mean), per_row(rows, rstd), x.view, gx.view, alpha.to(F32))
        return [*_of_affine(rows, forward, dgamma, dbeta), *_of_inputs(rows, forward, gamma, dx, dgx)]


def _of_affine(rows: Slices, forward: _Forward, dweight: MaybeTensor, dbias: MaybeTensor) -> list[Step]:
    require_shape_of_row(rows, dweight, dbias)
    return columns_of(rows).reduce(_affine_gradients, [view_of(dweight), view_of(dbias)], *forward)


def _of_inputs(
    rows: Slices,
    forward: _Forward,
    weight: MaybeTensor,
    dx: MaybeTensor,
    dother: MaybeTensor = None,
    dsum: MaybeTensor = None,
) -> list[Step]:
    options = (view_of(weight) or ONE, view_of(dsum) or ZERO, rows.share)
    return rows.reduce(_input_gradients, [view_of(dx), view_of(dother)], *options, *forward)


def _normal(mean: Value, rstd: Value, x: Value, other: Value, alpha: Value) -> Value:
    return (x * alpha + other - mean) * rstd


def _affine_gradients(dy: Value, mean: Value, rstd: Value, x: Value, other: Value, alpha: Value) -> list[Value]:
    return affine_gradients(dy, _normal(mean, rstd, x, other, alpha))


def _input_gradients(
    dy: Value, weight: Value, dsum: Value, share: Value, mean: Value, rstd: Value, x: Value, other: Value, alpha: Value
) -> list[Value]:
    grad, normal = dy * weight, _normal(mean, rstd, x, other, alpha)
    dother = input_gradient(grad, normal, rstd, *(value * share for value in totals(grad * normal, grad)))
    return [dother * alpha + dsum, dother]
