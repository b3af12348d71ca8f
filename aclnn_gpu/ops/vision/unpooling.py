"""Putting the results of a max pool back in their places."""

import math
from collections.abc import Sequence
from typing import Any

from ...core.dtypes import BF16, BOOL, F64
from ...core.layout import Shape
from ...core.status import invalid
from ...steps import Step, View, dense_input, dense_output, mapping, scatter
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


def _declare(rank: int, inputs: str, out: str, backward_support: Support) -> None:
    @operator(f"MaxUnpool{rank}d", f"{inputs}, aclTensor *{out}", _FORWARD, writes=out)
    def forward(self: TensorArgument, indices: TensorArgument, *rest: Any) -> list[Step]:
        """Planes of zeros, with each element of self at its index."""
        *sizes, out = rest
        x, shape = _require_unpooling(_FORWARD, self, indices, rank, *sizes)
        if math.prod(plane := shape[-rank:]) < (least := math.prod(x.shape[-rank:])):
            raise invalid(f"outputSize is {list(plane)}; it must hold a plane of self, which has {least} elements")
        dense, afterwards = dense_output(require_shaped(out, shape, self))
        table = by_place(dense.as_unsigned(), rank, indices.name)
        storing = scatter(stored_at, [table], x.as_unsigned(), channels_first(indices), may_collide=True)
        return [clear(dense), storing, *afterwards]

    @operator(f"MaxUnpool{rank}dBackward", f"const aclTensor *gradOutput, {inputs}, aclTensor *out", backward_support)
    def backward(gradient: TensorArgument, self: TensorArgument, indices: TensorArgument, *rest: Any) -> list[Step]:
        """The element of gradOutput at each index."""
        *sizes, out = rest
        x, shape = _require_unpooling(backward_support, self, indices, rank, *sizes)
        dense, steps = dense_input(require_shaped(gradient, shape, self))
        target = require_shaped(out, x.shape, self).as_unsigned()
        return [
            *steps,
            mapping(look_up, target, by_place(dense.as_unsigned(), rank, indices.name), channels_first(indices)),
        ]


_declare(2, _IN_2D, "out", REAL.without(BF16, F64).on(*BUT_310))
_declare(3, _IN_3D, "outRef", _FORWARD.on(*BUT_310))


def _require_unpooling(
    support: Support,
    self: TensorArgument,
    indices: TensorArgument,
    rank: int,
    sizes: Sequence[int],
    *unused: Sequence[int],
) -> tuple[View, Shape]:
    """The view of self, and the shape before pooling."""
    x = require_images(support, self, rank)
    require_dtypes(INDICES, indices)
    require_shaped(indices, x.shape)
    sizes = require_sizes("outputSize", sizes, rank)
    for name, values, least in zip(("stride", "padding"), unused, (1, 0), strict=False):
        require_sizes(name, values, rank, least=least)
    return x, x.shape[:-rank] + sizes
