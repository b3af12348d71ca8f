"""Putting the results of a max pool back in their places."""

import math
from collections.abc import Sequence

from ...core.dtypes import BF16, BOOL, F64
from ...core.layout import Shape
from ...core.status import invalid
from ...steps import Step, dense_input, dense_output, mapping, scatter
from ..arguments import TensorArgument
from ..checks import require_dtypes
from ..declaration import operator
from ..formulas import look_up
from ..support import A2_ON, BUT_310, INDICES, REAL, Support
from .images import by_place, channels_first, clear, require_images, require_shaped, require_sizes
from .max_pooling import stored_at

_FORWARD = REAL.without(BF16, BOOL).on(*A2_ON)
_IN_2D = "const aclTensor *self, const aclTensor *indices, const aclIntArray *outputSize"
_IN_3D = f"{_IN_2D}, const aclIntArray *stride, const aclIntArray *padding"
_BACKWARD_2D, _BACKWARD_3D = REAL.without(BF16, F64).on(*BUT_310), _FORWARD.on(*BUT_310)


@operator("MaxUnpool2d", f"{_IN_2D}, aclTensor *out", _FORWARD)
def max_unpool2d(
    self: TensorArgument, indices: TensorArgument, sizes: Sequence[int], out: TensorArgument
) -> list[Step]:
    """Planes of zeros, with each element of self at its index."""
    return _forward(out, self, indices, 2, _require_unpooling(_FORWARD, self, indices, 2, sizes))


@operator("MaxUnpool2dBackward", f"const aclTensor *gradOutput, {_IN_2D}, aclTensor *out", _BACKWARD_2D)
def max_unpool2d_backward(
    gradient: TensorArgument, self: TensorArgument, indices: TensorArgument, sizes: Sequence[int], out: TensorArgument
) -> list[Step]:
    """The element of gradOutput at each index."""
    return _backward(out, gradient, self, indices, 2, _require_unpooling(_BACKWARD_2D, self, indices, 2, sizes))


@operator("MaxUnpool3d", f"{_IN_3D}, aclTensor *outRef", _FORWARD, writes="outRef")
def max_unpool3d(
    self: TensorArgument,
    indices: TensorArgument,
    sizes: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    out: TensorArgument,
) -> list[Step]:
    """Planes of zeros, with each element of self at its index."""
    shape = _require_unpooling(_FORWARD, self, indices, 3, sizes)
    _require_window(stride, padding)
    return _forward(out, self, indices, 3, shape)


@operator("MaxUnpool3dBackward", f"const aclTensor *gradOutput, {_IN_3D}, aclTensor *out", _BACKWARD_3D)
def max_unpool3d_backward(
    gradient: TensorArgument,
    self: TensorArgument,
    indices: TensorArgument,
    sizes: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    out: TensorArgument,
) -> list[Step]:
    """The element of gradOutput at each index."""
    shape = _require_unpooling(_BACKWARD_3D, self, indices, 3, sizes)
    _require_window(stride, padding)
    return _backward(out, gradient, self, indices, 3, shape)


def _forward(out: TensorArgument, self: TensorArgument, indices: TensorArgument, rank: int, shape: Shape) -> list[Step]:
    x = channels_first(self)
    if math.prod(plane := shape[-rank:]) < (least := math.prod(x.shape[-rank:])):
        raise invalid(f"outputSize is {list(plane)}; it must hold a plane of self, which has {least} elements")
    dense, afterwards = dense_output(require_shaped(out, shape, self))
    table = by_place(dense.as_unsigned(), rank, indices.name)
    storing = scatter(stored_at, [table], x.as_unsigned(), channels_first(indices), may_collide=True)
    return [clear(dense), storing, *afterwards]


def _backward(
    out: TensorArgument,
    gradient: TensorArgument,
    self: TensorArgument,
    indices: TensorArgument,
    rank: int,
    shape: Shape,
) -> list[Step]:
    dense, steps = dense_input(require_shaped(gradient, shape, self))
    target = require_shaped(out, channels_first(self).shape, self).as_unsigned()
    table = by_place(dense.as_unsigned(), rank, indices.name)
    return [*steps, mapping(look_up, target, table, channels_first(indices))]


def _require_window(stride: Sequence[int], padding: Sequence[int]) -> None:
    """Only checks the stride and the padding, since outputSize alone decides the result."""
    require_sizes("stride", stride, 3)
    require_sizes("padding", padding, 3, least=0)


def _require_unpooling(
    support: Support, self: TensorArgument, indices: TensorArgument, rank: int, sizes: Sequence[int]
) -> Shape:
    """Checks the inputs, and returns the shape before pooling."""
    x = require_images(support, self, rank)
    require_dtypes(INDICES, indices)
    require_shaped(indices, x.shape)
    return x.shape[:-rank] + require_sizes("outputSize", sizes, rank)
