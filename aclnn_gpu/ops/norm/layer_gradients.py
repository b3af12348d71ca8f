"""The gradients of the layer normalisations."""

from collections.abc import Sequence
from typing import NamedTuple

from ...core.dtypes import F32
from ...core.scalars import Scalar
from ...formula import Value
from ...formula.folds import totals
from ...steps import LateScalar, Step, View
from ..arguments import TensorArgument
from ..checks import require_dtypes, require_exact_dtype, require_like
from ..declaration import operator
from ..optional import MaybeTensor, asked_for, present, view_of
from ..slices import Slices
from .common import (
    OF_FUSED,
    OF_PLAIN,
    ONE,
    ZERO,
    affine_gradients,
    columns_of,
    input_gradient,
    per_row,
    require_as_wide,
    require_shape_of_row,
    rows_of,
)


class _Forward(NamedTuple):
    """The forward pass normalised alpha * x + other."""

    mean: View | None
    rstd: View | None
    x: View
    other: View | Scalar = ZERO
    alpha: LateScalar | Scalar = ONE


@operator(
    "LayerNormBackward",
    "const aclTensor *gradOut, const aclTensor *input, const aclIntArray *normalizedShape, const aclTensor *mean, "
    "const aclTensor *rstd, const aclTensor *weightOptional, const aclTensor *biasOptional, "
    "const aclBoolArray *outputMask, aclTensor *gradInputOut, aclTensor *gradWeightOut, aclTensor *gradBiasOut",
    OF_PLAIN,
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
    require_dtypes(OF_PLAIN.here, x)
    require_like(x, dy, *present(dx))
    require_as_wide(x, mean, rstd, weight, bias, dweight, dbias)
    rows = rows_of(dy, "normalizedShape", tuple(shape))
    require_shape_of_row(rows, weight, bias)
    forward = _Forward(per_row(rows, mean), per_row(rows, rstd), x.view)
    return [*_of_affine(rows, forward, dweight, dbias), *_of_inputs(rows, forward, weight, dx)]


@operator(
    "AddLayerNormGrad",
    "const aclTensor *dy, const aclTensor *x1, const aclTensor *x2, const aclTensor *rstd, const aclTensor *mean, "
    "const aclTensor *gamma, const aclTensor *dsumOptional, const aclTensor *dxOut, const aclTensor *dgammaOut, "
    "const aclTensor *dbetaOut",
    OF_FUSED,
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
    """The gradients of AddLayerNorm for either addend, gamma and beta."""
    rows = _fused_rows(dy, gamma, [x1, x2, dx, *present(dsum)], [rstd, mean, dgamma, dbeta])
    forward = _Forward(per_row(rows, mean), per_row(rows, rstd), x1.view, x2.view)
    return [*_of_affine(rows, forward, dgamma, dbeta), *_of_inputs(rows, forward, gamma, dx, dsum=dsum)]


@operator(
    "DeepNormGrad",
    "const aclTensor *dy, const aclTensor *x, const aclTensor *gx, const aclTensor *gamma, const aclTensor *mean, "
    "const aclTensor *rstd, double alpha, const aclTensor *dxOut, const aclTensor *dgxOut, const aclTensor *dbetaOut, "
    "const aclTensor *dgammaOut",
    OF_FUSED,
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
    """The gradients of DeepNorm for x, gx, beta and gamma."""
    rows = _fused_rows(dy, gamma, [x, gx, dx, dgx], [mean, rstd, dbeta, dgamma])
    forward = _Forward(per_row(rows, mean), per_row(rows, rstd), x.view, gx.view, alpha.to(F32))
    return [*_of_affine(rows, forward, dgamma, dbeta), *_of_inputs(rows, forward, gamma, dx, dgx)]


def _fused_rows(
    dy: TensorArgument, gamma: TensorArgument, alike: list[TensorArgument], in_f32: list[TensorArgument]
) -> Slices:
    require_dtypes(OF_FUSED.here, dy)
    require_like(dy, *alike)
    require_as_wide(dy, gamma)
    require_exact_dtype(F32, *in_f32)
    return rows_of(dy, "the shape of gamma", gamma.shape)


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
