"""Sorting."""

from ..core.dtypes import BF16, F16, F64, I64, U64
from ..core.status import invalid
from ..formula import Table, Value
from ..formula.ordering import rank
from ..steps import Indexed, Sort, Step, View, mapping
from .arguments import TensorArgument
from .checks import require_dimension, require_dtypes, require_same_shape
from .declaration import operator
from .support import BUT_310B, REAL

_OF_SORT = REAL.without(F64).on(*BUT_310B)
_LONGEST = 2**30
_ROUND_BITS = 32  # as many as fit above a position
_UNUSED_BITS = {F16: 13, BF16: 16}  # the lowest, once they are f32


@operator(
    "Sort",
    "const aclTensor *self, bool stable, int64_t dim, bool descending, aclTensor *valuesOut, aclTensor *indicesOut",
    _OF_SORT,
)
def sort(
    self: TensorArgument, _: bool, dim: int, descending: bool, values: TensorArgument, indices: TensorArgument
) -> list[Step]:
    """The elements in order along a dimension, and where each was."""
    indices.suggest(I64)
    require_dtypes(_OF_SORT.here, self)
    require_dtypes(REAL.here, values)
    require_dtypes([I64], indices)
    require_same_shape(values, self, any_rank=True)
    require_same_shape(indices, self, any_rank=True)
    dim, shape = require_dimension("dim", dim, self), self.shape or (1,)
    if shape[dim] > _LONGEST:
        raise invalid(f"self has shape {list(shape)}; dimension {dim} may have at most 2^30 elements")
    x, *outs = (tensor.view.broadcast_to(shape).moved_last(dim) for tensor in (self, values, indices))
    if self.dtype.bits <= _ROUND_BITS:
        return _round(x, None, outs, 0, descending)
    halfway = [View.scratch(dtype, x.shape) for dtype in (self.dtype, I64)]
    return _round(x, None, halfway, 0, descending) + _round(halfway[0], halfway[1], outs, _ROUND_BITS, descending)


def _round(x: View, origins: View | None, outs: list[View], first_bit: int, descending: bool) -> list[Step]:
    """A stable sort of rows by some of their bits. `origins` are the positions before an earlier round."""
    last = len(x.shape) - 1
    keys, in_order = (View.scratch(I64, x.shape) for _ in range(2))
    first_bit += _UNUSED_BITS.get(x.dtype, 0)
    bits = _ROUND_BITS - first_bit if x.dtype in _UNUSED_BITS else min(x.dtype.bits, _ROUND_BITS)
    keying = mapping(_key, keys, x, View.positions(x.shape, last), first_bit, bits, descending)
    if x.dtype is outs[0].dtype:
        x, outs = x.as_unsigned(), [outs[0].as_unsigned(), outs[1]]
    tables = [view and Indexed(view.repeated(last), ("the order",)) for view in (x, origins)]
    return [keying, Sort((in_order,), (keys,), bits, x.shape[-1]), mapping(_unpack, outs, in_order, *tables)]


def _key(x: Value, position: Value, first_bit: int, bits: int, descending: bool) -> Value:
    ranked = rank(x)
    unsigned = (ranked.cast(I64) - ranked.dtype.limits[0]).view(U64)
    return ((~unsigned if descending else unsigned) >> first_bit & (1 << bits) - 1).view(
        I64
    ) << Sort.POSITION_BITS | position


def _unpack(key: Value, values: Table, origins: Table | None) -> list[Value]:
    position = key & 2**Sort.POSITION_BITS - 1
    return [values[position], position if origins is None else origins[position]]
