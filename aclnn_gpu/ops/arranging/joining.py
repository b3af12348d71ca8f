"""Joining a list of tensors."""

import math

from ...core import dtypes
from ...core.division import ceil_div
from ...core.dtypes import DType
from ...core.scalars import Scalar
from ...core.status import invalid
from ...steps import Step, View, copy, dense_input, fill
from ..arguments import TensorArgument
from ..checks import require_castable, require_dimension, require_promotion, require_same_shape
from ..declaration import operator
from ..results import is_left_alone, require_converted_result

_PARAMETERS = "const aclTensorList *tensors, int64_t dim, aclTensor *out"


@operator("Cat", _PARAMETERS)
def cat(tensors: list[TensorArgument], dim: int, out: TensorArgument) -> list[Step]:
    """Joins tensors along a dimension that they have.

    Each element is converted to the promoted type of all the tensors, and then to the dtype of `out`, to which that
    type must be castable. Tensors of shape [0] are ignored. Each tensor takes a launch.
    """
    if not (tensors := [tensor for tensor in tensors if tensor.shape != (0,)]):
        out.suggest(shape=(0,))
        return []
    first, common = tensors[0], _common_dtype(tensors, out)
    if common is dtypes.C128:
        raise invalid(f"tensors has members of {dtypes.C64} and {dtypes.F64}; they must not meet in {common}")
    dim = require_dimension("dim", dim, first)
    before, after = first.shape[:dim], first.shape[dim + 1 :]
    for tensor in tensors:
        if (len(tensor.shape), tensor.shape[:dim], tensor.shape[dim + 1 :]) != (len(first.shape), before, after):
            raise invalid(
                f"{tensor.name} has shape {list(tensor.shape)}; "
                f"but for dimension {dim} it must be that of {first.name}, {list(first.shape)}"
            )
    shape = (*before, sum(tensor.shape[dim] for tensor in tensors), *after)
    if is_left_alone(shape, out):
        return []

    whole, steps, start = require_converted_result(out, common, shape), [], 0
    for tensor in tensors:
        steps += _place(whole.narrowed(dim, start, tensor.shape[dim]), tensor, common)
        start += tensor.shape[dim]
    return steps


@operator("Stack", _PARAMETERS)
def stack(tensors: list[TensorArgument], dim: int, out: TensorArgument) -> list[Step]:
    """Joins tensors of one shape along a new dimension.

    Each element is converted to the promoted type of all the tensors, and then to the dtype of `out`, to which that
    type must be castable. Each tensor takes a launch.
    """
    first, common = tensors[0], _common_dtype(tensors, out)
    dim = require_dimension("dim", dim, first, len(first.shape) + 1)
    for tensor in tensors:
        require_same_shape(tensor, first)
    if is_left_alone(shape := (*first.shape[:dim], len(tensors), *first.shape[dim:]), out):
        return []

    whole = require_converted_result(out, common, shape)
    return [step for k, tensor in enumerate(tensors) for step in _place(whole.selected(dim, k), tensor, common)]


@operator("ChunkCat", "const aclTensorList *tensors, int64_t dim, int64_t numChunks, aclTensor *out")
def chunk_cat(tensors: list[TensorArgument], _dim: int, chunks: int, out: TensorArgument) -> list[Step]:
    """Cuts each tensor into equal chunks, padded with zeros, and joins the kth chunks of all in row k."""
    shapes = [(ceil_div(tensor.shape[0], chunks), *tensor.shape[1:]) for tensor in tensors]
    if is_left_alone(shape := (chunks, sum(map(math.prod, shapes))), out):
        return []
    target = require_converted_result(out, tensors[0].dtype, shape)

    triples: list[tuple[Step, Step, Step]] = []
    start, zero = 0, Scalar.of(0, out.dtype)
    for tensor, (rows, *rest) in zip(tensors, shapes, strict=True):
        if width := rows * math.prod(rest):
            part = target.narrowed(1, start, width).unflattened(1, (rows, *rest))
            whole, left = divmod(tensor.shape[0], rows)
            full = copy(part.narrowed(0, 0, whole), tensor.view.split(0, whole, rows))
            padding = fill(part.narrowed(0, whole, chunks - whole), zero)
            last = copy(part.selected(0, whole).narrowed(0, 0, left), tensor.view.narrowed(0, whole * rows, left))
            triples.append((full, padding, last))
        start += width
    return [step for alike in zip(*triples, strict=True) for step in alike]  # like steps in a row can share launches


def _common_dtype(tensors: list[TensorArgument], out: TensorArgument) -> DType:
    common = tensors[0].dtype
    for tensor in tensors:
        common = require_promotion(tensor, "the rest", common)
    out.suggest(common)
    require_castable("the common type of the tensors", common, out)
    return common


def _place(part: View, tensor: TensorArgument, common: DType) -> list[Step]:
    if not tensor.size:
        return []
    if common in (tensor.dtype, part.layout.dtype):
        return [copy(part, tensor.view)]
    source, before = dense_input(tensor.view, common)
    return [*before, copy(part, source)]
