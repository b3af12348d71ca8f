"""Choosing elements by a mask, which gives as many as the data decide."""

import math

from ..core.dtypes import BOOL, I32, I64, U8, DType
from ..core.layout import Shape
from ..core.status import AclError, invalid
from ..formula import Store, Value, total
from ..steps import Indexed, Step, View, cut_to_length, dense_input, scan, scatter
from .arguments import TensorArgument
from .checks import (
    require_common_shape,
    require_dtypes,
    require_rank_within_limit,
)
from .declaration import operator
from .support import BUT_310B, REAL

_OF_NONZERO = REAL.on(*BUT_310B)


@operator("MaskedSelect", "const aclTensor *self, const aclTensor *mask, aclTensor *out", REAL)
def masked_select(self: TensorArgument, mask: TensorArgument, out: TensorArgument) -> list[Step]:
    """The elements at which a broadcast mask is non-zero."""
    require_dtypes(REAL.here, self, out)
    require_dtypes([BOOL, U8], mask)
    require_rank_within_limit(self, mask)
    shape = require_common_shape(self, mask)
    out.suggest(shape=(room := (math.prod(shape),)))
    if out.shape != room:
        raise _no_room(out, room)
    source, target = (t.view.as_unsigned() if self.dtype is out.dtype else t.view for t in (self, out))
    return _gather_chosen(mask.view.broadcast_to(shape), [source], [target], out.view)


@operator("Nonzero", "const aclTensor *self, aclTensor *out", _OF_NONZERO)
def nonzero(self: TensorArgument, out: TensorArgument) -> list[Step]:
    """The indices of the non-zero elements, a row for each."""
    out.suggest(I64)
    require_dtypes(_OF_NONZERO.here, self)
    require_dtypes([I64], out)
    require_rank_within_limit(self)
    out.suggest(shape=(room := (self.size, len(self.shape))))
    if (not self.shape and out.shape == (0, 0)) or not self.size:  # in the first, the caller has looked for itself
        return []
    if out.shape[1:] != room[1:] or out.shape < room:
        raise _no_room(out, room)
    dims = range(len(self.shape))
    return _gather_chosen(
        self.view, [View.positions(self.shape, d) for d in dims], [out.view.selected(1, d) for d in dims], out.view
    )


def _no_room(out: TensorArgument, shape: Shape) -> AclError:
    return invalid(f"out has shape {list(out.shape)}; it must have room for every element, with shape {list(shape)}")


def _gather_chosen(choices: View, sources: list[View], outs: list[View], out: View) -> list[Step]:
    """Moves the sources' elements to the front of the outputs, where `choices` is non-zero."""
    if not (size := choices.layout.size):
        return []
    flags, steps = dense_input(choices, None if choices.layout.is_row_major else BOOL)
    counts = View.scratch(I32 if size < 2**31 else I64, (size,))
    steps.append(scan(_count, counts, 0, flags.reshaped(size), counts.dtype, compute=BOOL))
    steps.append(cut_to_length(counts.selected(0, size - 1), (out, 0)))
    if outs:
        targets = [Indexed(part, ("the count",)) for part in outs]
        steps.append(scatter(_if_chosen, targets, counts.reshaped(*choices.shape), flags, *sources))
    return steps


def _if_chosen(count: Value, flag: Value, *values: Value) -> Store:
    return Store(values, where=flag != 0, at=count - 1)


def _count(flag: Value, dtype: DType) -> Value:
    return total(flag.cast(dtype))
