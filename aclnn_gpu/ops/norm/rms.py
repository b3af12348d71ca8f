"""Normalisation by the root mean square."""

import math
from collections.abc import Callable

from ...core.dtypes import F32
from ...core.status import declined
from ...formula import Value, total
from ...steps import LateScalar, Step
from ..arguments import TensorArgument
from ..checks import (
    found_in_tiling,
    require_same_shape,
)
from ..declaration import operator
from ..formulas import sum_of
from ..optional import MaybeTensor, view_of
from ..slices import Slices
from .common import columns_of, copied_per_row, per_row, reciprocal_root, require_shape_of, rows_of, suggest_dtype

_PLAIN = "const aclTensor *x, const aclTensor *gamma, double epsilon, const aclTensor *yOut, const aclTensor *rstdOut"
ADDENDS = "const aclTensor *x1, const aclTensor *x2, const aclTensor *gamma"


@operator("RmsNorm", _PLAIN)
def rms_norm(
    x: TensorArgument, gamma: TensorArgument, epsilon: LateScalar, y: TensorArgument, rstd: TensorArgument
) -> list[Step]:
    """x over its root mean square along the dimensions of gamma, times gamma; and that factor.

    It is computed in f32. As in CANN, shapes that do not fit give the status 561002.

    The shape of `rstdOut` may lack the ones at its end, but it must have an element for each row. A card also takes an
    `rstdOut` that is too small, and writes past its end. Here that is refused.
    """
    return _plain(rms_normalised, x, gamma, epsilon, y, rstd)


@operator("GemmaRmsNorm", _PLAIN)
def gemma_rms_norm(
    x: TensorArgument, gamma: TensorArgument, epsilon: LateScalar, y: TensorArgument, rstd: TensorArgument
) -> list[Step]:
    """RmsNorm with the weights 1 + gamma.

    See aclnnRmsNorm.
    """
    return _plain(_gemma_rms_norm, x, gamma, epsilon, y, rstd)


def _plain(
    function: Callable[..., list[Value]],
    x: TensorArgument,
    gamma: TensorArgument,
    epsilon: LateScalar,
    y: TensorArgument,
    rstd: TensorArgument,
) -> list[Step]:
    rstd.suggest(F32)
    with found_in_tiling():
        rows = rows_of(x, "the shape of gamma", gamma.shape)
        require_same_shape(y, x)
        _require_room(rstd, rows)
        outs = [y.view, per_row(rows, rstd)]
    return rows.reduce(function, outs, gamma.view, rows.count, epsilon.to(F32))


def _require_room(rstd: TensorArgument, rows: Slices) -> None:
    """The tiling lets each size of rstd be that of x or 1, and the kernel writes an element for each row regardless."""
    rstd.suggest(shape=rows.kept)
    count = math.prod(rows.kept)
    if rstd.size != count and all(size in (1, whole) for size, whole in zip(rstd.shape, rows.x.shape, strict=False)):
        raise declined(
            f"{rstd.name} has shape {list(rstd.shape)}; it must be {list(rows.kept)}. "
            f"A card reports nothing, and writes {count} elements there"
        )


def rms_normalised(x: Value, gamma: Value, count: Value, epsilon: Value) -> list[Value]:
    rstd = reciprocal_root(total(x * x) / count, epsilon)
    return [x * rstd * gamma, rstd]


def _gemma_rms_norm(x: Value, gamma: Value, count: Value, epsilon: Value) -> list[Value]:
    return rms_normalised(x, 1 + gamma, count, epsilon)


@operator(
    "AddRmsNorm",
    f"{ADDENDS}, double epsilon, aclTensor *yOut, aclTensor *rstdOut, aclTensor *xOut",
    optional="rstdOut xOut",
)
def add_rms_norm(
    x1: TensorArgument,
    x2: TensorArgument,
    gamma: TensorArgument,
    epsilon: LateScalar,
    y: TensorArgument,
    rstd: MaybeTensor,
    x: MaybeTensor,
) -> list[Step]:
    """RmsNorm of x1 + x2, and that sum.

    The sum is normalised in f32, before it is rounded to the dtype in which it is stored.
    """
    suggest_dtype(F32, rstd)
    is_one_row = not rstd and len(gamma.shape) == 2 and gamma.shape[0] == 1
    with found_in_tiling():
        rows = rows_of(x1, "the shape of gamma", gamma.shape[is_one_row:])
    require_shape_of(x1, x2, y, x)
    outs = [view_of(x), None, y.view, copied_per_row(rows, rstd)]
    weights = gamma.view.selected(0, 0) if is_one_row else gamma.view
    return rows.reduce(_of_sum, outs, x2.view, weights, rows.count, epsilon.to(F32))


def _with_sum(
    x1: TensorArgument,
    x2: TensorArgument,
    gamma: TensorArgument,
    epsilon: LateScalar,
    y: TensorArgument,
    rstd: TensorArgument,
    x: TensorArgument,
    y_in_f32: MaybeTensor = None,
    beta: MaybeTensor = None,
) -> list[Step]:
    """Plans the forms of AddRmsNorm whose shapes only the tiling checks."""
    suggest_dtype(F32, rstd, y_in_f32)
    with found_in_tiling():
        rows = rows_of(x1, "the shape of gamma", gamma.shape)
        require_shape_of(x1, x2, y, x, y_in_f32)
        require_shape_of(gamma, beta)
        outs = [x.view, view_of(y_in_f32), y.view, per_row(rows, rstd)]
    return rows.reduce(_of_sum, outs, x2.view, gamma.view, rows.count, epsilon.to(F32), view_of(beta))


@operator(
    "InplaceAddRmsNorm",
    "aclTensor *x1Ref, aclTensor *x2Ref, const aclTensor *gamma, double epsilon, const aclTensor *rstdOut",
)
def add_rms_norm_in_place(
    x1: TensorArgument, x2: TensorArgument, gamma: TensorArgument, epsilon: LateScalar, rstd: TensorArgument
) -> list[Step]:
    """Replaces x1Ref with RmsNorm of the sum of the two, and x2Ref with that sum.

    See aclnnAddRmsNorm.
    """
    return _with_sum(x1, x2, gamma, epsilon, x1, rstd, x2)


@operator(
    "AddRmsNormCast",
    f"{ADDENDS}, double epsilon, const aclTensor *y1Out, const aclTensor *y2Out, const aclTensor *rstdOut, "
    "const aclTensor *xOut",
)
def add_rms_norm_cast(
    x1: TensorArgument,
    x2: TensorArgument,
    gamma: TensorArgument,
    epsilon: LateScalar,
    y_in_f32: TensorArgument,
    y: TensorArgument,
    rstd: TensorArgument,
    x: TensorArgument,
) -> list[Step]:
    """AddRmsNorm, with the result in f32 as well.

    See aclnnAddRmsNorm.
    """
    return _with_sum(x1, x2, gamma, epsilon, y, rstd, x, y_in_f32)


@operator(
    "AddRmsNormBias",
    f"{ADDENDS}, const aclTensor *betaOptional, double epsilon, const aclTensor *yOut, const aclTensor *rstdOut, "
    "const aclTensor *xOut",
)
def add_rms_norm_bias(
    x1: TensorArgument,
    x2: TensorArgument,
    gamma: TensorArgument,
    beta: MaybeTensor,
    epsilon: LateScalar,
    y: TensorArgument,
    rstd: TensorArgument,
    x: TensorArgument,
) -> list[Step]:
    """AddRmsNorm, with beta added to the result (vllm-ascend's).

    CANN does not have this operator. See aclnnAddRmsNorm.
    """
    return _with_sum(x1, x2, gamma, epsilon, y, rstd, x, beta=beta)


def _of_sum(x1: Value, x2: Value, gamma: Value, count: Value, epsilon: Value, beta: Value | None = None) -> list[Value]:
    y, rstd = rms_normalised(x1 + x2, gamma, count, epsilon)
    y = y if beta is None else y + beta
    return [x1 + x2, y, y, rstd]


@operator(
    "RmsNormGrad",
    "const aclTensor *dy, const aclTensor *x, const aclTensor *rstd, const aclTensor *gamma, const aclTensor *dxOut, "
    "const aclTensor *dgammaOut",
)
def rms_norm_grad(
    dy: TensorArgument,
    x: TensorArgument,
    rstd: TensorArgument,
    gamma: TensorArgument,
    dx: TensorArgument,
    dgamma: TensorArgument,
) -> list[Step]:
    """The gradients of RmsNorm for x and gamma.

    As on a card, a batch with no rows is refused.
    """
    dgamma.suggest(F32)
    with found_in_tiling():
        require_shape_of(x, dy, dx)
        require_same_shape(dgamma, gamma)
        rows = rows_of(dy, "the shape of gamma", gamma.shape)
        factors = per_row(rows, rstd)
    return [
        *columns_of(rows).reduce(_gamma_gradient, [dgamma.view], x.view, factors),
        *rows.reduce(_input_gradient, [dx.view], x.view, factors, gamma.view, rows.share),
    ]


def _gamma_gradient(dy: Value, x: Value, rstd: Value) -> Value:
    return sum_of(dy * (x * rstd))


def _input_gradient(dy: Value, x: Value, rstd: Value, gamma: Value, share: Value) -> Value:
    grad, normal = dy * gamma, x * rstd
    return (grad - normal * (total(grad * normal) * share)) * rstd
