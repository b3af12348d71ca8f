"""The singular value decomposition."""

import functools

import numpy as np

from ...core.dtypes import BOOL, F64
from ...core.layout import Shape
from ...formula import Element, Numeric, Value, is_finite, where
from ...formula.complex import conjugate
from ...steps import Step, View, check, mapping, reduction
from ...steps.routines import Svd
from ..arguments import TensorArgument
from ..checks import require_result
from ..declaration import operator
from .matrices import (
    constant,
    failures_of,
    fill_identity,
    require_matrices,
    scale_of,
    unless_failed,
    working_room,
)


@operator(
    "Svd",
    "const aclTensor *input, const bool fullMatrices, const bool computeUV, aclTensor *sigma, aclTensor *u, "
    "aclTensor *v",
    writes="sigma u v",
)
def svd(
    input: TensorArgument, is_full: bool, has_vectors: bool, sigma: TensorArgument, u: TensorArgument, v: TensorArgument
) -> list[Step]:
    """Each matrix as u diag(sigma) v*, with orthonormal columns in u and v, and sigma descending.

    If a matrix is not finite, or its decomposition does not converge, the stream's next synchronise fails. The signs of
    the singular vectors may differ between the CPU and a GPU.

    On a GPU, a batch of matrices up to order 32 takes one call of cuSOLVER, and larger ones take a call each. cuSOLVER
    may wait for the GPU inside that call.
    """
    order = require_matrices(input, is_square=False)
    *batch, rows, columns = input.shape
    require_result(sigma, input, (*batch, order))
    for out, size in ((u, rows), (v, columns)):
        if has_vectors:
            require_result(out, input, (*batch, size, size if is_full else order))
        else:
            out.suggest(input.dtype, (0,))
    if not input.size:
        return [fill_identity(out.view) for out in (u, v) if has_vectors]

    # A wide matrix is decomposed as its adjoint, which swaps the two sets of vectors.
    is_wide = rows < columns
    tall, left, right = (input.view.transposed(), v, u) if is_wide else (input.view, u, v)
    work, values = working_room(input, tall.shape), View.scratch(F64, (*batch, 1, order))
    scales, has_failed = (View.scratch(dtype, (*batch, 1, 1)) for dtype in (F64, BOOL))
    failures, vectors = failures_of(work), [working_room(input, out.shape) for out in (left, right) if has_vectors]
    steps = [
        reduction(_scaled_if_finite, [work, scales], [len(batch), len(batch) + 1], tall, is_wide, compute=work.dtype),
        Svd((failures, values, *vectors), (work,)),
        mapping(_has_failed, has_failed, failures, scales),
        mapping(_singular_value, sigma.view.repeated(len(batch)), values, scales, has_failed),
    ]
    if has_vectors:
        steps.append(mapping(unless_failed, left.view, vectors[0], has_failed))
        steps.append(mapping(_right_vector, right.view, vectors[1].transposed(), has_failed))
    return [*steps, check(has_failed, functools.partial(_explain, tuple(batch)))]


def _scaled_if_finite(x: Numeric, conjugates: bool) -> list[Element]:
    """A matrix that is not finite becomes zeros, as a library may print, refuse the whole call, or never return."""
    scale = scale_of(x)
    return [where(is_finite(scale), (conjugate(x) if conjugates else x) / scale, constant(0, x)), scale]


def _has_failed(failure: Value, scale: Value) -> Value:
    return (failure != 0) | ~is_finite(scale)


def _singular_value(x: Value, scale: Value, has_failed: Value) -> Value:
    return unless_failed(x * scale, has_failed)


def _right_vector(x: Numeric, has_failed: Value) -> Numeric:
    return unless_failed(conjugate(x), has_failed)


def _explain(batch: Shape, number: int) -> str:
    matrix = f"input{[int(k) for k in np.unravel_index(number, batch)]}" if batch else "input"
    return f"the decomposition of {matrix} did not converge; it holds a NaN or an infinity, or is ill-conditioned"
