"""Copies, zeros and norms of lists."""

from ...core.dtypes import I16, I32, U8, U16, U32
from ...core.scalars import Scalar
from ...core.status import invalid
from ...steps import LateScalar, Step, copy, fill
from ..arguments import with_unit_dimensions
from ..checks import require_dtype, require_dtypes, require_one_element, require_same_dtype, require_same_shape
from ..declaration import operator
from ..lists import Tensors, require_length, require_uniform
from ..reduction.vector_norms import Order, norms_of
from ..slices import Slices
from ..support import A2_ON, FLOATS, REAL, Support
from .declaring import floats_and

_COPIED, _ZEROED, _OF_NORM = Support((*REAL.dtypes, U16, U32), A2_ON), floats_and(I16, I32), floats_and()
_X = "const aclTensorList *x"


@operator("ForeachCopy", f"{_X}, aclTensorList *out", _COPIED)
def copies(sources: Tensors, outs: Tensors) -> list[Step]:
    """Copies each tensor, perhaps from one floating dtype to another."""
    require_uniform("x", sources, _COPIED)
    require_length("out", outs, sources)
    require_uniform("out", outs, _COPIED)
    require_dtypes(FLOATS.here if sources[0].dtype in FLOATS.here else [sources[0].dtype], outs[0])
    for out, source in zip(outs, sources, strict=True):
        require_same_shape(out, source)
    return [copy(out.view, source.view) for out, source in zip(outs, sources, strict=True)]


@operator("ForeachZeroInplace", _X, _ZEROED, updates="x", overwrites=True)
def zeros(tensors: Tensors) -> list[Step]:
    """Fills each tensor with zeros."""
    require_uniform("x", tensors, _ZEROED)
    return [fill(tensor.view, Scalar(U8, 0)) for tensor in tensors]


@operator("ForeachNorm", f"{_X}, const aclScalar *scalar, const aclTensorList *out", _OF_NORM)
def norms(tensors: Tensors, order: LateScalar, outs: Tensors) -> list[Step]:
    """Each tensor's norm of order 1 or 2."""
    require_uniform("x", tensors, _OF_NORM)
    require_length("out", outs, tensors)
    require_dtype("scalar", order.dtype, REAL.here)
    order.decide(_require_one_or_two)
    known = Order.of("scalar", order)
    steps: list[Step] = []
    for x, out in zip(tensors, outs, strict=True):
        require_same_dtype(out, x)
        norm = with_unit_dimensions(require_one_element(out), (1,) * len(x.shape))
        steps += norms_of(Slices.whole(x), norm, known)
    return steps


def _require_one_or_two(order: float) -> None:
    if order not in (1, 2):
        raise invalid(f"scalar is {order}; it must be 1 or 2")
