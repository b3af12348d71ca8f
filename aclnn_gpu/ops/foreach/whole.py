"""Copies, zeros and norms of lists."""

from ...core.dtypes import U8
from ...core.scalars import Scalar
from ...steps import LateScalar, Step, copy, fill
from ..arguments import with_unit_dimensions
from ..checks import require_one_element, require_same_dtype, require_same_shape
from ..declaration import operator
from ..lists import Tensors, require_length, require_uniform
from ..reduction.vector_norms import Order, norms_of
from ..slices import Slices

_X = "const aclTensorList *x"


@operator("ForeachCopy", f"{_X}, const aclTensorList *out")
def copies(sources: Tensors, outs: Tensors) -> list[Step]:
    """Copies each tensor, perhaps from one floating dtype to another."""
    require_uniform("x", sources)
    require_length("out", outs, sources)
    require_uniform("out", outs)
    for out, source in zip(outs, sources, strict=True):
        require_same_shape(out, source)
    return [copy(out.view, source.view) for out, source in zip(outs, sources, strict=True)]


@operator("ForeachZeroInplace", _X, updates="x", overwrites=True)
def zeros(tensors: Tensors) -> list[Step]:
    """Fills each tensor with zeros."""
    require_uniform("x", tensors)
    return [fill(tensor.view, Scalar(U8, 0)) for tensor in tensors]


@operator("ForeachNorm", f"{_X}, const aclScalar *scalar, const aclTensorList *out")
def norms(tensors: Tensors, order: LateScalar, outs: Tensors) -> list[Step]:
    """Each tensor's norm of order 1 or 2.

    The list may have at most 256 tensors, because a card skips the rest.
    """
    require_uniform("x", tensors)
    require_length("out", outs, tensors)
    known = Order.of(order)
    steps: list[Step] = []
    for x, out in zip(tensors, outs, strict=True):
        require_same_dtype(out, x)
        norm = with_unit_dimensions(require_one_element(out), (1,) * len(x.shape))
        steps += norms_of(Slices.whole(x), norm, known)
    return steps
